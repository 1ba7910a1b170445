//! The thread that looks at the counters, and writes the files `usage` and `samples`.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use trialtap_core::failure::SHM_PATH;
use trialtap_core::usage::UsageReport;
use trialtap_rundir::{Attempt, Entry, SampleWriter};

use super::cgroup::{Cgroup, field};
use super::usage::{GpuLook, Look, Moment, UsageWatch};
use super::{gpus, size_and_room};
use crate::options::LaunchOptions;
use crate::subreaper::{KnownTree, Subreaper, cpu_and_pages_of};

/// The time between looks is half of the command's age, within these bounds.
const LOOK_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(2500));
/// For memory that is about to reach its limit. On cgroup v2 the kill takes the launcher too, and
/// only the last look can tell of it.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// Work is paid for by a rest of so many times its CPU time.
const REST_FACTOR: u32 = 2000;
/// Adding up a tree's memory may run so far ahead of its rest, since memory grows at the start.
const MEMORY_CREDIT: Duration = Duration::from_secs(600);

/// Holds one kind of work to a share of a core, and still allows a burst of it.
pub struct CpuBudget {
    paid_at: Instant,
}

impl CpuBudget {
    pub fn new() -> Self {
        Self { paid_at: Instant::now() }
    }

    pub fn spend(&mut self, cpu_time: Duration) {
        self.paid_at = self.paid_at.max(Instant::now()) + cpu_time * REST_FACTOR;
    }

    /// The rest that is owed for the work so far.
    pub fn debt(&self) -> Duration {
        self.paid_at.duration_since(Instant::now())
    }
}

enum News {
    Gpus(GpuLook),
    /// The command has ended. The thread drops the sender when it has written all.
    End(Sender<()>),
}

/// The supervisor's end of the thread.
pub struct Sampler(Sender<News>);

struct SamplerThread {
    attempt: Attempt,
    tree: KnownTree,
    cgroup: Cgroup,
    is_in_container: bool,
    start: Instant,
    watch: UsageWatch,
    /// The most CPU time that the tree has shown. A process that ends during a look may be missed.
    tree_cpu_seconds: f64,
    /// The tree's resident pages when its memory was last added up, and that sum.
    tree_memory: Option<(u64, u64)>,
    memory_budget: CpuBudget,
    /// The CPU time that has gone into those sums.
    adding_time: Duration,
    samples: Option<SampleWriter>,
    sample_bytes: usize,
    /// The latest report, and when the span of its `latest` began.
    reported: Option<(UsageReport, Instant)>,
}

impl Sampler {
    pub fn start(
        options: &LaunchOptions,
        attempt: &Attempt,
        subreaper: &Arc<Subreaper>,
        cgroup: &Cgroup,
        start: Instant,
        mut baseline: Look,
    ) -> Option<Self> {
        baseline.cpu_seconds.get_or_insert(0.0);
        let is_in_container = !options.started_from_shell;
        // CUDA's images set this to `all`, and a node's device plugin replaces that.
        let shows_all = std::env::var("NVIDIA_VISIBLE_DEVICES").is_ok_and(|it| it == "all");
        let thread = SamplerThread {
            attempt: attempt.clone(),
            tree: KnownTree::new(subreaper),
            cgroup: cgroup.clone(),
            is_in_container,
            start,
            watch: UsageWatch::new(baseline, is_in_container && !shows_all),
            tree_cpu_seconds: 0.0,
            tree_memory: None,
            memory_budget: CpuBudget::new(),
            adding_time: Duration::ZERO,
            samples: None,
            sample_bytes: 0,
            reported: None,
        };
        let (sender, news) = channel();
        std::thread::Builder::new().spawn(move || thread.run(&news)).ok()?;
        let (to_sampler, subreaper) = (sender.clone(), subreaper.clone());
        let watch_gpus =
            move || gpus::watch(&subreaper, |look| to_sampler.send(News::Gpus(look)).is_ok());
        let _ = std::thread::Builder::new().spawn(watch_gpus);
        Some(Self(sender))
    }

    pub fn finish(self, timeout: Duration) {
        let (done, is_done) = channel();
        let _ = self.0.send(News::End(done));
        let _ = is_done.recv_timeout(timeout);
    }
}

impl SamplerThread {
    fn run(mut self, news: &Receiver<News>) {
        let mut held_before = None;
        loop {
            let cpu_time = thread_cpu_time() - self.adding_time;
            let look = self.look();
            let interval = (self.start.elapsed() / 2).clamp(LOOK_INTERVALS.0, LOOK_INTERVALS.1);
            let rest =
                interval.max((thread_cpu_time() - self.adding_time - cpu_time) * REST_FACTOR);
            self.watch.note(look, self.now());
            if self.watch.is_sample_due(self.sample_bytes) {
                self.write_sample();
            }
            self.write_report(false);
            let next_look = Instant::now()
                + rest.min(time_to_limit(&look, &mut held_before) / 2).max(SHORTEST_INTERVAL);
            while let Some(left) = next_look.checked_duration_since(Instant::now()) {
                match news.recv_timeout(left) {
                    Ok(News::Gpus(look)) => {
                        let printed_at = self.attempt.marked_at(Entry::Printed);
                        self.watch.note_gpus(look, printed_at, self.now());
                        self.write_report(true);
                    }
                    Ok(News::End(_done)) => return self.finish(),
                    Err(_) => break,
                }
            }
        }
    }

    /// The processes that held memory have gone, but the kernel knows the largest one's peak.
    fn finish(&mut self) {
        let peak_of = |who| u64::try_from(getrusage(who).ok()?.max_rss() << 10).ok();
        // A child's peak begins at the launcher's own.
        let known = self.watch.report(false).total.memory_peak_bytes;
        let known = known.max(peak_of(UsageWho::RUSAGE_SELF));
        let memory_bytes = peak_of(UsageWho::RUSAGE_CHILDREN)
            .filter(|peak| !self.is_in_container && Some(*peak) > known);
        let look = Look { memory_bytes, unreclaimable_bytes: None, ..self.look() };
        self.watch.note(look, self.now());
        if self.watch.deserves_last_sample() {
            self.write_sample();
        }
        self.write_report(true);
    }

    fn now(&self) -> Moment {
        let millis = Timestamp::now().as_millisecond();
        Moment {
            age: self.start.elapsed(),
            time: Timestamp::from_millisecond(millis).unwrap_or_default(),
        }
    }

    /// What the cgroup does not tell is summed over the command's processes.
    fn look(&mut self) -> Look {
        let mut look = self.cgroup.look();
        if let Some((size, room)) =
            size_and_room(SHM_PATH.as_ref()).filter(|_| self.is_in_container)
        {
            (look.shm_bytes, look.shm_limit_bytes) = (Some(size.saturating_sub(room)), Some(size));
        }
        if look.cpu_seconds.is_some() && look.memory_bytes.is_some() {
            return look;
        }
        // What has been reaped is read first, so that no process counts twice.
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0.0, |usage| {
            (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
        });
        let tree = self.tree.get();
        let add = |sum: (f64, u64), own: (f64, u64)| (sum.0 + own.0, sum.1 + own.1);
        let (living, pages) = tree.pids().map(cpu_and_pages_of).fold((0.0, 0), add);
        self.tree_cpu_seconds = self.tree_cpu_seconds.max(reaped + living);
        look.cpu_seconds.get_or_insert(self.tree_cpu_seconds);
        if look.memory_bytes.is_none() {
            // The kernel walks all of a process's pages for this, so it waits until those change.
            self.tree_memory.take_if(|(then, _)| then.abs_diff(pages) > *then / 50);
            if self.tree_memory.is_none() && self.memory_budget.debt() < MEMORY_CREDIT {
                let before = thread_cpu_time();
                let sum = tree.pids().filter_map(memory_of).reduce(u64::saturating_add);
                self.tree_memory = sum.map(|bytes| (pages, bytes));
                let cost = thread_cpu_time() - before;
                self.memory_budget.spend(cost);
                self.adding_time += cost;
            }
            look.memory_bytes = self.tree_memory.map(|(_, bytes)| bytes);
        }
        look
    }

    /// On a full disk, the history only lacks the sample.
    fn write_sample(&mut self) {
        let cpu_count = std::thread::available_parallelism().ok().map(NonZero::get);
        let sample = self.watch.take_sample(self.now().time, cpu_count);
        self.samples = self.samples.take().or_else(|| SampleWriter::create(&self.attempt).ok());
        if let Some(Ok(bytes)) = self.samples.as_mut().map(|file| file.append(&sample)) {
            self.sample_bytes = bytes;
        }
    }

    /// Each report makes the collector write its summary, so one waits unless it has news.
    fn write_report(&mut self, is_urgent: bool) {
        let span_start = self.reported.as_ref().map(|(_, at)| *at);
        let span_start = span_start.filter(|at| at.elapsed() < REPORT_INTERVAL);
        let report = self.watch.report(span_start.is_none());
        let standing = |it: &UsageReport| {
            (it.findings.len(), it.memory_near_limit_bytes.is_some(), it.memory_killed_at)
        };
        let has_news =
            self.reported.as_ref().is_none_or(|(it, _)| standing(it) != standing(&report));
        if is_urgent || has_news || span_start.is_none() {
            let _ = self.attempt.replace_json(Entry::Usage, &report);
            self.reported = Some((report, span_start.unwrap_or_else(Instant::now)));
        }
    }
}

/// Forked workers share most of their pages, which the proportional set size counts once.
fn memory_of(pid: Pid) -> Option<u64> {
    let sums = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    Some(field(&sums, "Pss:")? << 10)
}

/// When the memory will reach its limit, at its pace since the look `before`.
fn time_to_limit(look: &Look, before: &mut Option<(u64, Instant)>) -> Duration {
    let mut estimate = || {
        let held = look.unreclaimable_bytes?;
        let (earlier, then) = before.replace((held, Instant::now()))?;
        let (room, growth) =
            (look.memory_limit_bytes?.saturating_sub(held), held.checked_sub(earlier)?);
        Duration::try_from_secs_f64(then.elapsed().as_secs_f64() * room as f64 / growth as f64).ok()
    };
    estimate().unwrap_or(Duration::MAX)
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
