//! The launcher with real child processes, against the same commands run alone.
#![allow(clippy::unwrap_used)]

#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod as_written;
mod endings;
mod interruptions;
mod output_errors;
mod process_trees;
mod signals;
mod terminals;

/// A rig whose collector runs, so that the launcher does not wait for one.
fn collecting() -> (rig::Rig, support::Background) {
    let rig = rig::Rig::new(serde_json::json!({}));
    let collector = rig.start_collector();
    (rig, collector)
}
