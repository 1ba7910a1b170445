//! A certificate and key in files: made here if there are none, and read again when they change.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::pair::{self, CA_FILE, CERT_FILE, CertPair, KEY_FILE};

/// A directory with `tls.crt` and `tls.key`, and the last valid pair that was read from it.
#[derive(Debug)]
pub struct CertDirectory {
    path: PathBuf,
    /// A digest of the files as last read, valid or not, so that a broken pair is reported once.
    last_digest: Vec<u8>,
    pair: CertPair,
}

impl CertDirectory {
    /// Reads the pair. A directory that has none first gets one for localhost, of this `lifetime`.
    pub fn open(path: &Path, lifetime: Duration) -> Result<Self> {
        fs::create_dir_all(path)?;
        // The lock keeps servers that start together from each writing some of the files. On a
        // volume that has no locks, the server goes on without one.
        let lock = File::open(path)?;
        let _ = lock.lock();
        if [CA_FILE, CERT_FILE, KEY_FILE].iter().all(|name| !path.join(name).exists()) {
            write_localhost_pair(path, lifetime)?;
        }
        let last_digest = digest(path);
        let pair = read_pair(path).with_context(|| {
            format!(
                "mend the pair, or delete {CA_FILE}, {CERT_FILE} and {KEY_FILE} to have one made \
                 for localhost"
            )
        })?;
        Ok(Self { path: path.to_owned(), last_digest, pair })
    }

    /// The pair in the files, or the last valid one if they are broken.
    ///
    /// The files are read at every call. That costs little beside a handshake, and unlike a watch
    /// it sees every way of replacing them.
    pub(super) fn current(&mut self) -> CertPair {
        let digest = digest(&self.path);
        if digest != self.last_digest {
            self.last_digest = digest;
            match read_pair(&self.path) {
                Ok(pair) => {
                    tracing::info!(expires = %pair.validity.end, "loaded a new certificate");
                    self.pair = pair;
                }
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the old certificate")
                }
            }
        }
        self.pair.clone()
    }
}

fn write_localhost_pair(path: &Path, lifetime: Duration) -> Result<()> {
    let files = pair::issue(&["localhost", "127.0.0.1", "::1"], Timestamp::now(), lifetime)?;
    for (name, text) in files {
        let mode = if name == KEY_FILE { 0o600 } else { 0o644 };
        let file = File::options().write(true).create_new(true).mode(mode).open(path.join(name));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("can't write {name}"))?;
    }
    tracing::info!(directory = %path.display(), "made a certificate for localhost");
    Ok(())
}

/// One digest of the certificate and the key. A file that can't be read counts as empty.
fn digest(path: &Path) -> Vec<u8> {
    let files = [CERT_FILE, KEY_FILE].map(|name| fs::read(path.join(name)).unwrap_or_default());
    ring::digest::digest(&ring::digest::SHA256, &files.concat()).as_ref().to_vec()
}

/// Reads the pair, and refuses one that has expired.
fn read_pair(path: &Path) -> Result<CertPair> {
    let file =
        |name| pair::read_file(&path.join(name)).with_context(|| format!("can't read {name}"));
    let pair = CertPair::parse(&file(CERT_FILE)?, &file(KEY_FILE)?)?;
    ensure!(Timestamp::now() < pair.validity.end, "{CERT_FILE} expired at {}", pair.validity.end);
    Ok(pair)
}
