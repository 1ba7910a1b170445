//! `status`, `wait` and `doctor` with real local runs, and with a scripted API server for faults of the cluster.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod api;
mod directory;
mod doctor;
