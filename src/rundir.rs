//! The files that launcher and collector share. They share nothing else.
//!
//! Each start of the launcher makes a numbered folder in the run directory, holding:
//!
//! | File | Writer | Holds |
//! | --- | --- | --- |
//! | `started` | launcher | the format's version; locked for as long as the launcher lives |
//! | `spool.N` | launcher | both streams as whole lines; the collector deletes a segment once it has read it |
//! | `exit` | launcher | an [`Exit`], written after the last segment |
//! | `state`, `rows` | collector | what a restarted collector needs to neither lose nor repeat |
//! | `summary` | collector | the latest [`Summary`] |
//! | `log.jsonl` | collector | under `trialtap run`, what the sidecar would log |
//! | `stop` | collector | nothing: the request to stop early |
//! | `undelivered` | collector | why Katib does not have the result yet |
//! | `stored` | collector | nothing: Katib has the rows, though perhaps not yet the news of an early stop |
//! | `done` | collector | nothing: the attempt is read and its result delivered |
//!
//! Files appear by rename, and their modes ignore the umask, since the two may run as different users.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::summary::{Finding, FindingCode, Outcome, Summary};

const VERSION: u32 = 1;
/// The longest line that is read. The launcher spools one byte more, so that the collector knows it was longer.
pub const MAX_LINE_BYTES: usize = 1 << 20;
const WORLD_WRITABLE: u32 = 0o002;
const STICKY: u32 = 0o1000;

#[derive(Debug, Clone)]
pub struct RunDir(PathBuf);

#[derive(Debug, Clone)]
pub struct Attempt {
    pub number: u32,
    path: PathBuf,
}

#[derive(Debug, Clone, Copy)]
pub enum Entry {
    Started,
    Spool(u64),
    Exit,
    State,
    Rows,
    Summary,
    Log,
    Stop,
    Undelivered,
    Stored,
    Done,
}

#[derive(Serialize, Deserialize)]
struct Started {
    version: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub outcome: Outcome,
    /// The command's status, or 128 plus the signal that ended it.
    pub code: u8,
    /// The bytes of whole lines that the spool was given, over all segments.
    pub spooled_bytes: u64,
    /// The bytes of output that never reached the spool.
    pub dropped_bytes: u64,
}

/// The launcher's hold on its attempt. While it exists, the launcher counts as alive.
pub struct Claim {
    pub attempt: Attempt,
    _lock: File,
    /// Space taken at the start, so that the exit can be recorded on a full disk.
    reserved_exit: File,
}

impl RunDir {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Creates the directory if it is missing. It is open to other users only where its parent is, as in an emptyDir.
    pub fn create(&self) -> io::Result<()> {
        let parent = self.0.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(parent)?;
        let shared = mode_of(parent)? & (WORLD_WRITABLE | STICKY) == WORLD_WRITABLE;
        match create_directory(&self.0, shared) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.0.is_dir() => Ok(()),
            result => result,
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Starts the next attempt.
    pub fn claim(&self) -> io::Result<Claim> {
        self.create()?;
        let shared = mode_of(&self.0)? & WORLD_WRITABLE != 0;
        let mut number = self.numbers()?.max().unwrap_or(0);
        let attempt = loop {
            number = number.checked_add(1).ok_or(ErrorKind::StorageFull)?;
            let attempt = self.attempt(number);
            match create_directory(&attempt.path, shared) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                result => break result.map(|()| attempt)?,
            }
        };
        let mut reserved_exit = create_file(&attempt.draft(Entry::Exit))?;
        reserved_exit.write_all(&[b' '; 256])?;
        let mut lock = create_file(&attempt.draft(Entry::Started))?;
        lock.lock()?;
        lock.write_all(&serde_json::to_vec(&Started { version: VERSION })?)?;
        attempt.publish(Entry::Started)?;
        Ok(Claim { attempt, _lock: lock, reserved_exit })
    }

    pub fn attempt(&self, number: u32) -> Attempt {
        Attempt { number, path: self.0.join(number.to_string()) }
    }

    /// The attempts that have started, oldest first.
    pub fn attempts(&self) -> io::Result<Vec<Attempt>> {
        let mut attempts: Vec<_> = self.numbers()?.map(|number| self.attempt(number)).collect();
        attempts.retain(|attempt| attempt.has(Entry::Started));
        attempts.sort_by_key(|attempt| attempt.number);
        Ok(attempts)
    }

    /// How the latest attempt stands, also when its processes are gone. With no attempt yet it is pending.
    pub fn report(&self) -> io::Result<Summary> {
        match self.attempts()?.last() {
            Some(attempt) => attempt.report(),
            None => Ok(Summary::new(0, Outcome::Pending)),
        }
    }

    /// For a path with no attempts: the run directory that it is an attempt of, or one that it holds.
    pub fn nearby(&self) -> Option<PathBuf> {
        let above = self.0.join("started").exists().then(|| self.0.parent().map(Path::to_owned)).flatten();
        let below = fs::read_dir(&self.0).ok()?.flatten().map(|entry| entry.path());
        above.or_else(|| below.take(100).find(|path| Self::at(path).attempt(1).has(Entry::Started)))
    }

    fn numbers(&self) -> io::Result<impl Iterator<Item = u32>> {
        Ok(fs::read_dir(&self.0)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
    }
}

impl Claim {
    pub fn record_exit(&self, exit: &Exit) -> io::Result<()> {
        self.reserved_exit.write_all_at(&serde_json::to_vec(exit)?, 0)?;
        self.attempt.publish(Entry::Exit)
    }
}

impl Attempt {
    /// The attempt after this one, which may not have started.
    pub fn next(&self) -> Self {
        let number = self.number.saturating_add(1);
        Self { number, path: self.path.with_file_name(number.to_string()) }
    }

    pub fn started_at(&self) -> SystemTime {
        fs::metadata(self.path(Entry::Started))
            .and_then(|metadata| metadata.modified())
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn directory(&self) -> &Path {
        &self.path
    }

    pub fn path(&self, entry: Entry) -> PathBuf {
        self.path.join(match entry {
            Entry::Started => "started",
            Entry::Spool(segment) => return self.path.join(format!("spool.{segment}")),
            Entry::Exit => "exit",
            Entry::State => "state",
            Entry::Rows => "rows",
            Entry::Summary => "summary",
            Entry::Log => "log.jsonl",
            Entry::Stop => "stop",
            Entry::Undelivered => "undelivered",
            Entry::Stored => "stored",
            Entry::Done => "done",
        })
    }

    pub fn has(&self, entry: Entry) -> bool {
        self.path(entry).exists()
    }

    /// Creates a file under its final name: for one that is empty or only grows.
    pub fn create(&self, entry: Entry) -> io::Result<File> {
        create_file(&self.path(entry))
    }

    /// Opens a file that only grows, keeping what it holds.
    pub fn reopen(&self, entry: Entry) -> io::Result<File> {
        if self.has(entry) { writing().open(self.path(entry)) } else { self.create(entry) }
    }

    pub fn replace(&self, entry: Entry, contents: &[u8]) -> io::Result<()> {
        create_file(&self.draft(entry))?.write_all(contents)?;
        self.publish(entry)
    }

    pub fn read_json<T: DeserializeOwned>(&self, entry: Entry) -> io::Result<Option<T>> {
        let path = self.path(entry);
        let named = |error: &dyn std::fmt::Display| io::Error::other(format!("{}: {error}", path.display()));
        match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| named(&error)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(named(&error)),
        }
    }

    /// The numbers of the spool's segments that have not been deleted, in no order.
    pub fn segments(&self) -> io::Result<impl Iterator<Item = u64>> {
        let number =
            |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.strip_prefix("spool.")?.parse().ok();
        Ok(fs::read_dir(&self.path)?.filter_map(number))
    }

    /// The lock works across containers and users, where a process id would not.
    pub fn launcher_is_alive(&self) -> bool {
        let probe = File::open(self.path(Entry::Started)).map(|file| file.try_lock_shared());
        matches!(probe, Ok(Err(_)))
    }

    fn report(&self) -> io::Result<Summary> {
        if let Some(Started { version }) =
            self.read_json(Entry::Started)?.filter(|started: &Started| started.version > VERSION)
        {
            let path = self.path.display();
            return Err(io::Error::other(format!(
                "{path} has format version {version}: read it with a newer trialtap"
            )));
        }
        // In this order, a launcher that ends in between is not taken for lost.
        let alive = self.launcher_is_alive();
        let exit: Option<Exit> = self.read_json(Entry::Exit)?;
        let mut summary =
            self.read_json(Entry::Summary)?.unwrap_or_else(|| Summary::new(self.number, Outcome::Running));
        if alive && !self.has(Entry::Done) {
            summary.outcome = Outcome::Running;
        } else if summary.outcome == Outcome::Running && !alive {
            summary.outcome = exit.map_or(Outcome::Lost, |exit| exit.outcome);
            summary.exit_code = exit.map(|exit| exit.code);
            let unfinished = "the collector has not read all the output, so metrics may be missing";
            summary.findings.push(match exit {
                Some(_) => Finding::new(FindingCode::CollectorFailed, unfinished),
                None => Finding::launcher_lost(),
            });
        }
        Ok(summary)
    }

    fn draft(&self, entry: Entry) -> PathBuf {
        self.path(entry).with_added_extension("draft")
    }

    fn publish(&self, entry: Entry) -> io::Result<()> {
        fs::rename(self.draft(entry), self.path(entry))
    }
}

/// The bytes up to and including the last line end.
pub fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1)]
}

fn mode_of(path: &Path) -> io::Result<u32> {
    Ok(fs::metadata(path)?.permissions().mode())
}

fn create_directory(path: &Path, shared: bool) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(if shared { 0o777 } else { 0o755 }))
}

fn writing() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(libc::O_NOFOLLOW);
    options
}

fn create_file(path: &Path) -> io::Result<File> {
    let file = writing().create(true).truncate(true).open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}
