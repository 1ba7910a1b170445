//! Reads from a cluster the evidence that `health` needs for a report.
//!
//! A [`Lookup`] reads one namespace, and [`Lookup::report`] is its entry point. That gets the
//! object and its pods (`objects`), the summaries in their sidecars' logs (`logs`), and the
//! Events (`history`). For `compare` and `export`, [`Lookup::select`] turns a label selector into
//! objects, and [`Lookup::runs`] splits an object into its runs.

mod history;
mod logs;
mod objects;
mod reports;
mod runs;
mod selection;

pub use history::COMPONENT;
pub use objects::{LogReading, Lookup, cause, job_of, resource, resource_of};
pub use reports::ClusterRun;
pub use runs::RunObject;
