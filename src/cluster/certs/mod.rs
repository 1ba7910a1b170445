//! The server's certificate: from files that may change, or from a Secret that the replicas keep together.

mod directory;
mod pair;
mod secret;

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

pub use directory::Directory;
use pair::Pair;
pub use pair::{crypto, trust_anchors};
pub use secret::Keeper;

/// What the server presents in a handshake.
#[derive(Debug)]
pub enum Identity {
    Files(Mutex<Directory>),
    /// Empty until a [`Keeper`] has found a pair that API servers trust.
    Kept(Arc<Mutex<Option<Pair>>>),
}

impl Identity {
    fn current(&self) -> Option<Pair> {
        match self {
            Self::Files(directory) => {
                Some(directory.lock().unwrap_or_else(PoisonError::into_inner).current())
            }
            Self::Kept(pair) => pair.lock().unwrap_or_else(PoisonError::into_inner).clone(),
        }
    }

    /// When the certificate in use ends, if there is one yet.
    pub fn expiry(&self) -> Option<Timestamp> {
        self.current().map(|pair| pair.validity.end)
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|pair| pair.key)
    }
}
