//! Sends runs to an MLflow tracking server, for the MLflow sink and for `export --mlflow`.
//!
//! A [`RunUpload`] brings one MLflow run in line with one attempt, a call at a time. Any of its
//! calls may be repeated, which is how each value is stored once across outages and restarts. It
//! makes them through an [`MlflowClient`], whose address and credentials `access` reads from
//! [`MlflowVariables`]. `api` has the calls and their types, and `run` picks the one run that may
//! be written to. There is no call that deletes.
//!
//! Three files are pure. `names` maps the names that MLflow refuses, `timeline` gives each value a
//! step and a time, and `description` turns a summary into parameters, tags and a status.

mod access;
mod api;
mod batches;
mod client;
mod description;
mod error;
mod losses;
mod names;
mod queue;
mod run;
mod stored;
mod timeline;
mod upload;

pub use access::{MlflowVariables, ServerAccess};
pub use client::MlflowClient;
pub use error::{ErrorClass, MlflowError};
pub use queue::NumberedValue;
pub use upload::{RunUpload, UploadCheckpoint, UploadExtent};
