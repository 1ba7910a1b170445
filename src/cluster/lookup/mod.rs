//! Reads from a cluster the evidence that `health` needs for a report.
//!
//! A [`Lookup`] reads one namespace, and [`Lookup::report`] is its entry point. That gets the
//! object and its pods (`objects`), the summaries in their sidecars' logs (`logs`), and the
//! Events (`history`).

mod history;
mod logs;
mod objects;
mod reports;

pub use history::COMPONENT;
pub use objects::{LogReading, Lookup, cause, job_of, resource, resource_of};
