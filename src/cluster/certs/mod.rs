//! The server's certificate: from files that may change, or from a Secret that the replicas share.
//!
//! Each TLS handshake asks a [`CertSource`] for the current `CertPair`, which is a certificate with
//! its key. That comes from a [`CertDirectory`], or from a [`CertRotator`] that renews the Secret.

mod directory;
mod issued;
mod pair;
mod rotator;
mod source;

pub use directory::CertDirectory;
pub use pair::{crypto, trust_anchors};
pub use rotator::CertRotator;
pub use source::CertSource;
