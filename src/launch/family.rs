//! The command's processes. The launcher adopts their orphans, so all of them stay its descendants.

use std::fs;

use nix::sys::prctl;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

pub struct Family {
    /// Children that this process had before the command, such as the `tee` of a shell's `> >(tee log)`.
    strangers: Vec<Pid>,
}

impl Family {
    pub fn adopt() -> Self {
        // A sandbox may refuse this. Orphans then go to its init, and the command still runs.
        let _ = prctl::set_child_subreaper(true);
        let mut family = Self { strangers: Vec::new() };
        if waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).is_ok() {
            family.strangers = family.children();
        }
        family
    }

    pub fn children(&self) -> Vec<Pid> {
        self.children_among(&parents())
    }

    /// Parents come before their children.
    pub fn descendants(&self) -> Vec<Pid> {
        let parents = parents();
        let mut found = self.children_among(&parents);
        let mut next = 0;
        while let Some(&ancestor) = found.get(next).filter(|_| next < parents.len()) {
            found.extend(parents.iter().filter(|(_, parent)| *parent == ancestor).map(|(pid, _)| *pid));
            next += 1;
        }
        found
    }

    fn children_among(&self, parents: &[(Pid, Pid)]) -> Vec<Pid> {
        let own = getpid();
        parents
            .iter()
            .filter(|(pid, parent)| *parent == own && !self.strangers.contains(pid))
            .map(|(pid, _)| *pid)
            .collect()
    }
}

/// Each process in sight, with its parent.
fn parents() -> Vec<(Pid, Pid)> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before the last bracket may hold any byte.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?;
        Some((Pid::from_raw(pid), Pid::from_raw(parent)))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect()
}

/// Takes a raw number, since nix has no name for real-time signals. A process that has gone needs none.
pub fn send(pid: Pid, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Reaps the children that have ended, each with its status as a shell gives it.
pub fn reap() -> impl Iterator<Item = (Pid, u8)> {
    std::iter::from_fn(|| {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's `waitpid` loses a child that a real-time signal ended.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
        let code = if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
        (pid > 0).then_some((Pid::from_raw(pid), code as u8))
    })
}
