//! Real Jobs through trialtap on a real cluster. `make e2e` starts the cluster and runs these inside it.

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod doctor;
mod failures;
mod harness;
mod katib;
mod launcher;
mod operating;
mod sources;
