//! What pods say about a run.
//!
//! A [`PodView`] is a pod with its collector's summary, and gives that pod's state and findings.
//! [`PodFacts`] is the small part of it that the verdict on the pod's siblings needs. `group`
//! makes one report from several pods.

mod containers;
mod facts;
mod findings;
mod group;
mod view;
mod what_ran;

pub(super) use containers::exited_with;
pub use facts::PodFacts;
pub(super) use group::{pending_or_running, report_on_group, report_on_one};
pub use view::PodView;
