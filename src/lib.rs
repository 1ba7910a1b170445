//! trialtap gets the metrics out of a Kubernetes training pod without changing what the pod runs.
//!
//! This crate holds the webhook and the command. The commands are the product's interface, so the
//! library exports only their entry point. The launcher and the collector are in `crates/`.

#![forbid(unsafe_code)]

mod cli;
mod cluster;
mod runs;
mod webhook;

// These modules are pure: they do no I/O and read no clock.
#[deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
mod documents;
#[deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
mod health;
#[deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
mod inject;
#[deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
mod ranking;
#[deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)]
mod workload;

pub use cli::main;
