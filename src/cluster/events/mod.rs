//! Warning Events: from admission, and from watching the injected pods.
//!
//! A [`Recorder`] writes each `Warning` as an Event, once. [`watch`] follows the injected pods and
//! passes the changes that matter to `pod_warnings`, which has `health` judge the pod beside its
//! siblings. Those come from a `PodIndex`, so no other pod is ever listed, whatever the size of the
//! job. `StuckTrials` covers the one failure that no change of a pod shows.

mod pod_index;
mod pod_warnings;
mod recent;
mod recorder;
mod stuck_trials;
mod warning;
mod watch;

pub use recorder::Recorder;
pub use watch::watch;
