//! `trialtap serve` as a process: certificates, limits, the log and draining.
#![allow(clippy::unwrap_used)]

#[path = "../support/connection.rs"]
mod connection;
#[path = "../support/lookup.rs"]
mod lookup;
#[path = "../support/pki.rs"]
mod pki;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

mod certificates;
mod life;
mod limits;
mod registry;
