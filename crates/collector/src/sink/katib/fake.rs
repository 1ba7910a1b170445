//! A Katib in memory, which can be told to fail. Like the real one, it stores a repeated row twice.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use super::KatibUploader;
use super::api::{self, KatibServices};
use crate::sink::SinkKind;

/// The Katib sink, with the fake of its Trial's name in place of gRPC.
pub const KIND: SinkKind = SinkKind {
    open: |setup, saved| {
        let katib = FakeKatib::of_trial(&setup.spec.trial.as_ref()?.name);
        Some(Box::new(KatibUploader::open(setup, saved, katib)?))
    },
    ..super::KIND
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallFate {
    Succeeds,
    Refused,
    /// The call takes effect, and then fails.
    ReplyLost,
}

#[derive(Clone, Default)]
pub struct FakeKatib(Arc<Mutex<FakeDatabase>>);

#[derive(Default)]
pub struct FakeDatabase {
    pub rows: Vec<api::MetricLog>,
    /// The calls that took effect, but for reads.
    pub changes: Vec<&'static str>,
    /// What becomes of the next calls. After these, all succeed.
    pub fates: VecDeque<CallFate>,
}

impl FakeKatib {
    pub fn of_trial(name: &str) -> Self {
        static TRIALS: Mutex<BTreeMap<String, FakeKatib>> = Mutex::new(BTreeMap::new());
        TRIALS.lock().unwrap().entry(name.to_owned()).or_default().clone()
    }

    pub fn lock(&self) -> MutexGuard<'_, FakeDatabase> {
        self.0.lock().unwrap()
    }

    /// A metric's values in the order of their times, as Katib gives them.
    pub fn values(&self, metric: &str) -> Vec<String> {
        let mut rows = self.lock().rows.clone();
        rows.sort_by_cached_key(|row| row.time.parse::<jiff::Timestamp>().unwrap());
        let readings = rows.into_iter().filter_map(|row| row.reading);
        readings.filter(|reading| reading.name == metric).map(|reading| reading.value).collect()
    }

    fn call<T>(&self, effect: impl FnOnce(&mut FakeDatabase) -> T) -> Result<T, String> {
        let mut database = self.lock();
        match database.fates.pop_front().unwrap_or(CallFate::Succeeds) {
            CallFate::Succeeds => Ok(effect(&mut database)),
            CallFate::Refused => Err("the fake: refused".to_owned()),
            CallFate::ReplyLost => {
                effect(&mut database);
                Err("the fake: connection reset".to_owned())
            }
        }
    }
}

impl KatibServices for FakeKatib {
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<api::ObservationLog, String> {
        let is_wanted = |row: &&api::MetricLog| {
            metric.is_none_or(|metric| row.reading.as_ref().unwrap().name == metric)
        };
        self.call(|db| api::ObservationLog {
            rows: db.rows.iter().filter(is_wanted).cloned().collect(),
        })
    }

    fn store_rows(&mut self, rows: api::ObservationLog) -> Result<(), String> {
        self.call(|database| {
            database.changes.push("store");
            database.rows.extend(rows.rows);
        })
    }

    fn delete_rows(&mut self) -> Result<(), String> {
        self.call(|database| {
            database.changes.push("delete");
            database.rows.clear();
        })
    }

    fn mark_early_stopped(&mut self) -> Result<(), String> {
        self.call(|database| database.changes.push("mark"))
    }
}
