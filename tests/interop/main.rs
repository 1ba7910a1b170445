//! trialtap against real libraries and servers that `make test` must do without. `make interop` runs these.

#[path = "../support/mod.rs"]
mod support;

mod katib;
mod libraries;
mod registry;
