//! The collector.

pub mod source;
