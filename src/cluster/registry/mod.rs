//! Reads an image's ENTRYPOINT and CMD from its registry.
//!
//! A [`RegistryClient`] parses the image's name into an `ImageReference`, reads the pod's `Logins`
//! for it, and caches the answers. For each login it opens a `RepositorySession`, from which
//! `manifest` follows the index and the manifests to the command. Every request goes through one
//! `Transport`, which holds each URL and address against the operator's `AllowList`.

mod allow_list;
mod client;
mod login;
mod manifest;
mod reference;
mod session;
mod transport;

pub use allow_list::AllowEntry;
pub use client::RegistryClient;
