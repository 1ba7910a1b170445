//! What the server reads from and writes to the cluster and image registries.

pub mod certs;
pub mod events;
pub mod limit_ranges;
pub mod lookup;
pub mod owners;
pub mod registry;
