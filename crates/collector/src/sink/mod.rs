//! Sinks: the places that an attempt's values go to.
//!
//! Each implements [`Sink`], whose contract is in `contract`. A [`SinkSet`] opens those in
//! [`SINKS`] for one attempt, and is all that the collector sees of them. It gives each a `worker`
//! thread, which reads the record from that sink's `cursor` and hears from the collector through
//! a `mailbox`.

mod contract;
mod cursor;
mod katib;
mod log;
mod mailbox;
mod mlflow;
mod prometheus;
mod save;
mod set;
mod trainer;
mod worker;

pub use contract::{AttemptEnd, Delivery, SinkKind, SinkSetup, Update};
pub use cursor::Cursor;
pub use set::{RunningSink, SinkSet};
#[cfg(test)]
pub use {
    contract::{Batch, Obstacle, Sink},
    katib::fake as fake_katib,
};

/// Every sink. A new one needs its module and a line here. At the end of an attempt they are waited
/// for in this order, so the one that may take longest is last.
pub const SINKS: &[SinkKind] =
    &[log::KIND, katib::KIND, save::KIND, prometheus::KIND, trainer::KIND, mlflow::KIND];
