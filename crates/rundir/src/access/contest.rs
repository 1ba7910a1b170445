//! Settles whose a file is, when the sources of several runs match it.
//!
//! No file says who wrote it, and trialtap may create nothing beside it. So runs talk through locks
//! on bytes far past the file's end, which also reach across NFS. A run that sees the file change
//! asks for a moment, and shows its [`Standing`]. Every run that watches the file answers with its
//! own. The highest has the file, and after a tie nobody has. The locks are brief, since a program
//! that locks the whole file has to wait for them.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};

/// How often a contest must be stepped, for its answers to come in time.
pub const TICK: Duration = Duration::from_millis(100);
const ASKING_TIME: Duration = Duration::from_millis(400);
/// The byte that a run locks while it asks. Those of the standings follow it.
const ASKING_BYTE: libc::off_t = 1 << 62;

/// What a run knows that makes a file likelier to be its own, the weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The file was there before this run.
    Latecomer = 1,
    /// The file appeared during this run, which had one already.
    Busy,
    /// The file appeared during this run, which had none.
    Witness,
    /// One of this run's processes was seen to have the file open for writing, or is in its name.
    Writer,
}

pub struct Contest {
    /// The file, opened for this alone: the locks must go when the launcher does.
    file: File,
    pub own: Standing,
    /// The highest standing that another run has ever shown. That run may have ended since.
    pub rival: Option<Standing>,
    asked_at: Instant,
    /// The first asking is over, so every rival has had its say.
    is_settled: bool,
    /// Whether the locks for asking and for the standing are held.
    held: (bool, bool),
}

impl Contest {
    pub fn begin(file: File, own: Standing) -> Self {
        let asked_at = Instant::now();
        Self { file, own, rival: None, asked_at, is_settled: false, held: (false, false) }
    }

    /// Goes on with the file that has replaced the first one.
    pub fn move_to(&mut self, file: File) {
        (self.file, self.held, self.asked_at) = (file, (false, false), Instant::now());
    }

    pub fn note_own_writer(&mut self) {
        if self.own != Standing::Writer {
            self.hold(false, false);
            (self.own, self.asked_at) = (Standing::Writer, Instant::now());
        }
    }

    /// Listens to the rivals, and if it `speaks`, asks or answers.
    pub fn step(&mut self, speaks: bool) {
        use Standing::*;
        let mut is_asked = false;
        if self.is_locked(0, Writer as libc::off_t + 1) {
            is_asked = self.is_locked(0, 1);
            let mut standings = [Writer, Witness, Busy, Latecomer].into_iter();
            self.rival = self.rival.max(standings.find(|&it| self.is_locked(it as libc::off_t, 1)));
        }
        let is_asking = self.asked_at.elapsed() < ASKING_TIME;
        self.is_settled |= !is_asking;
        self.hold(speaks && is_asking, speaks && (is_asking || is_asked));
    }

    /// True until the file can be given to this run or be refused. A writer need not wait.
    pub fn is_open(&self) -> bool {
        !self.is_settled && self.own != Standing::Writer
    }

    pub fn is_won(&self) -> bool {
        !self.is_open() && Some(self.own) > self.rival
    }

    /// The standing is shown before the question, so that whoever is asked knows by whom.
    fn hold(&mut self, asks: bool, shows: bool) {
        let (asked, showed) = std::mem::replace(&mut self.held, (asks, shows));
        for (byte, was, is) in [(self.own as libc::off_t, showed, shows), (0, asked, asks)] {
            if was != is {
                let lock = range(if is { libc::F_RDLCK } else { libc::F_UNLCK }, byte, 1);
                // A volume with no locks has no contests.
                let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock));
            }
        }
    }

    /// Whether another run has locked one of these bytes. A lock on the whole file is a program's.
    fn is_locked(&self, first: libc::off_t, count: libc::off_t) -> bool {
        let mut lock = range(libc::F_WRLCK, first, count);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && i32::from(lock.l_type) != libc::F_UNLCK
            && lock.l_start >= ASKING_BYTE
    }
}

fn range(kind: i32, first: libc::off_t, count: libc::off_t) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: ASKING_BYTE + first,
        l_len: count,
        l_pid: 0,
    }
}
