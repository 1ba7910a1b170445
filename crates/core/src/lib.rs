//! What all parts of trialtap share. Nothing here does I/O or reads a clock.
//!
//! The webhook and `trialtap run` turn the user's settings into a [`spec`], which tells the collector
//! what to do. The collector answers with a [`summary`], which holds each [`finding`]. [`provenance`]
//! reads parameters and secrets from a command. [`usage`] is what the launcher measures, and
//! [`failure`] says why an attempt failed, with the [`stacks`] of one that hung.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_macros, clippy::disallowed_methods, clippy::disallowed_types)
)]

pub mod duration;
pub mod failure;
pub mod finding;
pub mod goal;
pub mod provenance;
pub mod series;
pub mod spec;
pub mod stacks;
pub mod storage_budget;
pub mod summary;
pub mod text;
pub mod usage;
