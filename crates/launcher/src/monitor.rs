//! Measures the command while it runs: its usage, its stacks, and what a failure leaves behind.
//!
//! The [`Monitor`] is the supervisor's handle. Any read of /proc or call of a tool may hang, so
//! each kind has a thread of its own, which the supervisor waits for only a moment. `sampler` looks
//! at the `cgroup` or the process tree, takes the answers of `gpus`, and keeps them in the pure
//! `usage`. `stacks` reads where the processes stand.

mod cgroup;
mod gpus;
mod sampler;
mod stacks;
mod usage;

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use procfs_core::FromRead;
use procfs_core::process::{MountInfo, MountInfos};
use trialtap_core::failure::{SHM_PATH, Volume};
use trialtap_rundir::{Attempt, Entry};

use super::options::LaunchOptions;
use super::subreaper::Subreaper;
use cgroup::Cgroup;
use sampler::Sampler;
use stacks::StackReader;
use usage::Look;

/// The threads start after this long, so a short command has no usage and pays nothing for it.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// How long a rule's TERM waits for the stacks.
const STACKS_WAIT: Duration = Duration::from_secs(5);
/// How long the launcher waits for the last measurements. A network volume may never answer.
const END_WAIT: Duration = Duration::from_millis(500);

pub struct Monitor<'a> {
    options: &'a LaunchOptions,
    attempt: &'a Attempt,
    subreaper: Arc<Subreaper>,
    cgroup: Cgroup,
    start: Instant,
    /// The counters at the start, until the threads have taken them.
    baseline: Option<Look>,
    /// The kills for lack of memory before the start: in the container, or else on the machine.
    earlier_kills: Option<u64>,
    sampler: Option<Sampler>,
    stacks: Option<StackReader>,
    stacks_asked_at: Instant,
}

/// Whether the kernel has killed a process for lack of memory since the command started.
#[derive(Default)]
pub struct MemoryKills {
    pub in_container: bool,
    /// Only where there is no container to tell the command's processes from others.
    pub on_machine: bool,
}

impl<'a> Monitor<'a> {
    /// Call it just after the command has started, so that it does not delay that.
    pub fn new(options: &'a LaunchOptions, attempt: &'a Attempt, tree: Arc<Subreaper>) -> Self {
        // Outside a container, the cgroup is shared with whatever else the user runs.
        let cgroup = if options.started_from_shell { Cgroup::default() } else { Cgroup::find() };
        let (start, baseline) = (Instant::now(), cgroup.look());
        Self {
            options,
            attempt,
            subreaper: tree,
            cgroup,
            start,
            earlier_kills: baseline.memory_kills.or_else(machine_memory_kills),
            baseline: Some(baseline),
            sampler: None,
            stacks: None,
            stacks_asked_at: start,
        }
    }

    /// Starts the threads when it is time, and passes on the collector's request for stacks.
    pub fn step(&mut self) {
        let Self { options, attempt, subreaper, cgroup, start, .. } = self;
        if !options.skips_usage
            && let Some(baseline) = self.baseline.take_if(|_| start.elapsed() >= FIRST_LOOK)
        {
            self.sampler = Sampler::start(options, attempt, subreaper, cgroup, *start, baseline);
            self.stacks = StackReader::start(options, attempt, subreaper, cgroup);
        }
        let is_ready = options.skips_usage || self.baseline.is_none();
        if is_ready && attempt.has(Entry::StacksWanted) {
            self.stacks.iter().for_each(StackReader::ask);
            self.stacks_asked_at = Instant::now();
            let _ = attempt.remove(Entry::StacksWanted);
        }
    }

    pub fn is_taking_stacks(&self) -> bool {
        self.stacks.as_ref().is_some_and(StackReader::is_busy)
            && self.stacks_asked_at.elapsed() < STACKS_WAIT
    }

    /// What the processes do once they have had TERM says nothing of where they hung.
    pub fn stop_stacks(&mut self) {
        self.stacks = None;
    }

    /// Takes the last measurements, once the command has ended.
    pub fn finish(mut self, has_failed: bool) -> MemoryKills {
        self.stop_stacks();
        self.sampler.take().into_iter().for_each(|sampler| sampler.finish(END_WAIT));
        self.subreaper.end_tool();
        if has_failed {
            let (found, volumes) = channel();
            let _ = std::thread::Builder::new()
                .spawn(move || notable_volumes().try_for_each(|volume| found.send(volume)));
            let deadline = Instant::now() + END_WAIT;
            let next = || volumes.recv_timeout(deadline.duration_since(Instant::now())).ok();
            let volumes = Vec::from_iter(std::iter::from_fn(next));
            let _ = self.attempt.replace_json(Entry::Volumes, &volumes);
        }
        match self.cgroup.memory_kills() {
            kills @ Some(_) => {
                MemoryKills { in_container: kills > self.earlier_kills, on_machine: false }
            }
            None => {
                let on_machine = machine_memory_kills() > self.earlier_kills;
                MemoryKills { in_container: false, on_machine }
            }
        }
    }
}

fn machine_memory_kills() -> Option<u64> {
    cgroup::field(&std::fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

fn mounts() -> Vec<MountInfo> {
    MountInfos::from_file("/proc/self/mountinfo").map(|mounts| mounts.0).unwrap_or_default()
}

/// The size of the file system at this path, and the bytes of it that are free.
#[allow(clippy::useless_conversion, reason = "the counts have 32 bits on some platforms")]
fn size_and_room(path: &std::path::Path) -> Option<(u64, u64)> {
    let disk = statvfs(path).ok().filter(|disk| disk.blocks() > 0)?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(disk.fragment_size().into());
    Some((bytes(disk.blocks()), bytes(disk.blocks_available())))
}

/// /dev/shm, and each writable file system that is full.
fn notable_volumes() -> impl Iterator<Item = Volume> {
    // Asking about an automount would mount it.
    let may_hold_data =
        |it: &MountInfo| it.mount_options.contains_key("rw") && it.fs_type != "autofs";
    mounts().into_iter().filter(may_hold_data).filter_map(|MountInfo { mount_point, .. }| {
        let (size_bytes, room) = size_and_room(&mount_point)?;
        let is_full = room < (size_bytes / 20).min(16 << 20);
        let path = mount_point.to_string_lossy().into_owned();
        // The kubelet mounts files such as /etc/hosts from the node's disk.
        let is_notable = path == SHM_PATH || (is_full && mount_point.is_dir());
        is_notable.then_some(Volume { path, size_bytes, is_full })
    })
}
