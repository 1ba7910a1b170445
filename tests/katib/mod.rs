//! Drives services.py, which stands in for Katib's DB manager and early-stopping service.
#![allow(dead_code, reason = "each test binary uses a part")]

use serde::Deserialize;

use crate::support::PythonServer;

pub struct Katib {
    pub address: String,
    services: PythonServer,
}

#[derive(Deserialize)]
pub struct Stored {
    /// Names and values, in the order of their times.
    pub rows: Vec<(String, String)>,
    /// The size of the reply that holds them all.
    pub bytes: usize,
    pub calls: Vec<Call>,
}

#[derive(Deserialize)]
pub struct Call {
    /// `report`, `delete` or `status`
    pub call: String,
    /// Unix seconds.
    pub time: f64,
}

impl Katib {
    pub fn start(host: &str, port: u16) -> Self {
        let (services, port) =
            PythonServer::start("tests/katib/services.py", &[host, &port.to_string()], &[]);
        Self { address: format!("{host}:{port}"), services }
    }

    pub fn ask(&self, command: &str) -> String {
        self.services.ask(command)
    }

    pub fn stored(&self, trial: &str) -> Stored {
        serde_json::from_str(&self.ask(&format!("read {trial}"))).expect("the answer is JSON")
    }
}

impl Stored {
    pub fn values(&self, metric: &str) -> Vec<&str> {
        self.rows
            .iter()
            .filter(|(name, _)| name == metric)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn call_names(&self) -> Vec<&str> {
        self.calls.iter().map(|call| call.call.as_str()).collect()
    }
}

/// Prints `loss=N.5` for N from 1 to `count`, except for a minimum of -7 and a maximum of 9e9 at
/// odd places.
pub fn long_series(count: u32) -> String {
    format!(
        "awk 'BEGIN {{ for (n = 1; n <= {count}; n++) print \"loss=\" (n == 20011 ? -7 : n == 30013 ? \"9e9\" : n \".5\") }}'"
    )
}

/// Asserts what must survive the thinning of a [`long_series`].
#[track_caller]
pub fn assert_thinned(stored: &Stored, count: u32) {
    let values = stored.values("loss");
    assert!(
        stored.bytes < 4 << 20 && values.len() > 20_000,
        "{} rows in {} bytes",
        values.len(),
        stored.bytes
    );
    assert_eq!(values[..1000], (1..=1000).map(|n| format!("{n}.5")).collect::<Vec<_>>());
    assert!(values.contains(&"-7") && values.contains(&"9e9"));
    assert_eq!(values.last(), Some(&&*format!("{count}.5")));
    let ordinary: Vec<u32> =
        values.iter().filter_map(|value| value.strip_suffix(".5")?.parse().ok()).collect();
    assert!(
        ordinary.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] < count / 2000),
        "in order, once, evenly"
    );
}
