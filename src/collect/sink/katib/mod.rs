//! Gives Katib one report of a Trial's result, in which every row is stored once.

mod courier;
mod journal;
mod report;

#[allow(clippy::all, reason = "generated from katib.proto")]
mod api {
    tonic::include_proto!("api.v1.beta1");
}

pub use courier::{Courier, Progress, Step, unmarked};
pub use journal::Journal;
pub use report::unavailable;
