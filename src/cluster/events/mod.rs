//! Warning Events: from admission, and from watching the injected pods.
//!
//! A [`Recorder`] writes each `Warning` as an Event, once. [`watch`] follows the injected pods and
//! passes the changes that matter to `pod_warnings`, which has `health` judge the pod beside its
//! siblings. Those come from a `PodIndex`, so no other pod is ever listed, whatever the size of the
//! job. `StuckTrials` and `LiveWarnings` cover what no change of a pod shows: a Trial that Katib
//! waits for in vain, and training that has diverged or stalled.

mod live_warnings;
mod pod_index;
mod pod_place;
mod pod_warnings;
mod recent;
mod recorder;
mod running_pods;
mod stuck_trials;
mod warning;
mod watch;

pub use recorder::Recorder;
pub use watch::watch;
