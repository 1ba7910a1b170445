//! The Katib sink: gives Katib one report of a Trial's result, in which every row is stored once.
//!
//! Katib's rows can't be told apart by attempt, so nothing is sent until the attempt has ended
//! well. [`KatibUploader`] then picks the rows from the record as a `TrialReport`, and sends them
//! through the trait `KatibServices`. `grpc` implements that for a real Katib.

mod api;
#[cfg(test)]
pub mod fake;
mod grpc;
mod report;
mod services;
#[cfg(test)]
mod tests;
mod uploader;

use trialtap_core::finding::Destination;

use super::contract::SinkKind;
use grpc::GrpcServices;
use uploader::KatibUploader;

pub const KIND: SinkKind = SinkKind {
    name: "katib",
    destination: Destination::Katib,
    open: |setup, saved| {
        let services = GrpcServices::new(setup.spec.trial.clone()?);
        Some(Box::new(KatibUploader::open(setup, saved, services)?))
    },
};
