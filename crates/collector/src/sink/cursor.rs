//! The file `cursor.NAME`: how far one sink has come.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trialtap_rundir::{Attempt, Entry};

use super::contract::Delivery;

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    version: u32,
    /// The sink has taken the record up to here.
    pub position: u64,
    pub delivery: Delivery,
    /// The sink's own saved state.
    pub state: Value,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { version: VERSION, position: 0, delivery: Delivery::Unfinished, state: Value::Null }
    }
}

impl Cursor {
    /// With no readable cursor, a sink starts from the beginning: a repeat is better than a loss.
    pub fn load(attempt: &Attempt, sink: &'static str) -> Self {
        let saved: Option<Self> = attempt.read_json(Entry::Cursor(sink)).ok().flatten();
        saved.filter(|cursor| cursor.version == VERSION).unwrap_or_default()
    }

    /// On a full disk the sink goes on all the same, and a restart repeats more.
    pub fn save(&self, attempt: &Attempt, sink: &'static str) {
        let _ = attempt.replace_json(Entry::Cursor(sink), self);
    }
}
