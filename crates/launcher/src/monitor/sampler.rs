//! The thread that looks at the counters, and writes the files `usage` and `samples`.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::{ClockId, clock_gettime};
use trialtap_core::failure::SHM_PATH;
use trialtap_core::usage::UsageReport;
use trialtap_rundir::{Attempt, Entry, SampleWriter};

use super::cgroup::{Cgroup, field};
use super::usage::{GpuLook, Look, Moment, UsageWatch};
use super::{gpus, size_and_room};
use crate::options::LaunchOptions;
use crate::subreaper::{Subreaper, cpu_seconds_of};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// For memory that is about to reach its limit. On cgroup v2 the kill takes the launcher too, and
/// only the last look can tell of it.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// After a look, the thread rests for so many times the CPU time that the look took. That matters
/// for a tree of large processes, on a machine that has many others.
const REST_FACTOR: u32 = 1500;

enum News {
    Gpus(GpuLook),
    /// The command has ended. The thread drops the sender when it has written all.
    End(Sender<()>),
}

/// The supervisor's end of the thread.
pub struct Sampler(Sender<News>);

struct SamplerThread {
    attempt: Attempt,
    subreaper: Arc<Subreaper>,
    cgroup: Cgroup,
    is_in_container: bool,
    start: Instant,
    watch: UsageWatch,
    /// The most CPU time that the tree has shown. A process that ends during a look may be missed.
    tree_cpu_seconds: f64,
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
            subreaper: subreaper.clone(),
            cgroup: cgroup.clone(),
            is_in_container,
            start,
            watch: UsageWatch::new(baseline, is_in_container && !shows_all),
            tree_cpu_seconds: 0.0,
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
            let cpu_time = thread_cpu_time();
            let look = self.look();
            let rest = LOOK_INTERVAL.max((thread_cpu_time() - cpu_time) * REST_FACTOR);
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

    /// The memory is left out, since the processes that held it have gone.
    fn finish(&mut self) {
        let look = Look { memory_bytes: None, unreclaimable_bytes: None, ..self.look() };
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
        let tree = self.subreaper.tree(None);
        let living: f64 = tree.pids().map(cpu_seconds_of).sum();
        self.tree_cpu_seconds = self.tree_cpu_seconds.max(reaped + living);
        look.cpu_seconds.get_or_insert(self.tree_cpu_seconds);
        // Forked workers share most of their pages, which the proportional size counts once.
        let kib_of = |pid| {
            field(&std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?, "Pss:")
        };
        let sum =
            || tree.pids().filter_map(kib_of).map(|kib| kib << 10).reduce(u64::saturating_add);
        look.memory_bytes = look.memory_bytes.or_else(sum);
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
