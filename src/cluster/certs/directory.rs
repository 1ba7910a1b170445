//! A pair in files: made here if there is none, and read again when the files change.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::pair::{self, CA_FILE, CERT_FILE, KEY_FILE, Pair};

#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// A digest of the files as they were last read, good or not, so that a broken pair is reported once.
    seen: Vec<u8>,
    pair: Pair,
}

impl Directory {
    pub fn open(path: &Path, lifetime: Duration) -> Result<Self> {
        fs::create_dir_all(path)?;
        // Servers that start together must not each write a part. A volume that has no locks is used without.
        let lock = File::open(path)?;
        let _ = lock.lock();
        if [CA_FILE, CERT_FILE, KEY_FILE].iter().all(|name| !path.join(name).exists()) {
            for (name, text) in
                pair::issue(&["localhost", "127.0.0.1", "::1"], Timestamp::now(), lifetime)?
            {
                let mode = if name == KEY_FILE { 0o600 } else { 0o644 };
                let file =
                    File::options().write(true).create_new(true).mode(mode).open(path.join(name));
                file.and_then(|mut file| file.write_all(text.as_bytes()))
                    .with_context(|| format!("can't write {name}"))?;
            }
            tracing::info!(directory = %path.display(), "made a certificate for localhost");
        }
        let (seen, pair) = (digest(path), read(path));
        let pair = pair.with_context(|| {
            format!("mend the pair, or delete {CA_FILE}, {CERT_FILE} and {KEY_FILE} to have one made for localhost")
        })?;
        Ok(Self { path: path.to_owned(), seen, pair })
    }

    /// Looks at the files each time: that costs little beside a handshake, and sees every way of replacing them.
    pub(super) fn current(&mut self) -> Pair {
        let now = digest(&self.path);
        if now != self.seen {
            self.seen = now;
            match read(&self.path) {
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

fn digest(path: &Path) -> Vec<u8> {
    let both =
        [CERT_FILE, KEY_FILE].map(|name| fs::read(path.join(name)).unwrap_or_default()).concat();
    ring::digest::digest(&ring::digest::SHA256, &both).as_ref().to_vec()
}

fn read(path: &Path) -> Result<Pair> {
    let file = |name| fs::read(path.join(name)).with_context(|| format!("can't read {name}"));
    let pair = Pair::parse(&file(CERT_FILE)?, &file(KEY_FILE)?)?;
    ensure!(Timestamp::now() < pair.validity.end, "{CERT_FILE} expired at {}", pair.validity.end);
    Ok(pair)
}
