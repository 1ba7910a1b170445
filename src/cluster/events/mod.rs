//! Warning Events: from admission, and from watching the injected pods.
//!
//! The work for a pod that changes is the same whatever the size of its job: no other pod is ever listed.

mod ledger;
mod pods;
mod recorder;
mod stuck_trials;

pub use pods::watch;
pub use recorder::Recorder;

pub use crate::health::code::{INJECTION_DENIED, INJECTION_WARNING};
