//! What pods say about a run.
//!
//! A [`PodView`] is a pod with its collector's summary, and gives that pod's state and findings.
//! [`PodFacts`] is the small part of it that the verdict on the pod's siblings needs. `group`
//! makes one report from several pods, and `ranks` knows what pods that train together mean for
//! each other.

mod containers;
mod facts;
mod findings;
mod group;
mod ranks;
mod view;
mod what_ran;

pub use facts::PodFacts;
pub(super) use group::{pending_or_running, report_on_group, report_on_one};
pub use ranks::excuse_silent_ranks;
pub use view::PodView;
