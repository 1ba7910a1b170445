//! The server's certificate: from files that may change, or from a Secret that the replicas share.
//!
//! Each TLS handshake asks a [`CertSource`] for the current `CertPair`, which is a certificate with
//! its key. That comes from a [`CertDirectory`], or from a [`CertRotator`] that renews the Secret.

mod directory;
mod issued;
mod pair;
mod rotator;

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

pub use self::directory::CertDirectory;
use self::pair::CertPair;
pub use self::pair::{crypto, trust_anchors};
pub use self::rotator::CertRotator;

/// Where the certificate that the server presents comes from.
#[derive(Debug)]
pub enum CertSource {
    Files(Mutex<CertDirectory>),
    /// Filled in by a `CertRotator`. It is empty until that has a pair that API servers trust.
    Secret(Arc<Mutex<Option<CertPair>>>),
}

impl CertSource {
    fn current(&self) -> Option<CertPair> {
        match self {
            Self::Files(directory) => Some(directory.lock().current()),
            Self::Secret(pair) => pair.lock().clone(),
        }
    }

    /// When the certificate in use ends, if there is one yet.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.current().map(|pair| pair.validity.end)
    }
}

impl ResolvesServerCert for CertSource {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|pair| pair.key)
    }
}
