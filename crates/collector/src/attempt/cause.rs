//! Reads the cause of a failure from the end of the output, and confirms it by what was measured.
//!
//! An error counts only if training made no progress after it, since programs catch errors and go
//! on. Of those that count, the cause is chosen by class first and by order second: the ranks that
//! lose a failed one print their own errors, and torchrun may name one of them as the root cause.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use regex::regex;
use trialtap_core::failure::{Cause, Diagnosis, SHM_PATH, Volume};
use trialtap_core::goal::Measure;
use trialtap_core::provenance::program_name;
use trialtap_core::spec::{Reading, Spec};
use trialtap_core::stacks::is_library;
use trialtap_core::summary::ENDED_BY_KILL;
use trialtap_core::text::clip;
use trialtap_metrics::{Observation, ProgressTracker, TextReader, TextReaderState};

/// The first row that has one of a line's words gives its cause. So the more specific come first.
const SIGNS: [(Cause, &[&str]); 6] = [
    (
        Cause::GpuMemory,
        &[
            "CUDA out of memory",
            "CUDA error: out of memory",
            "Cuda failure 2 'out of memory'",
            "HIP out of memory",
            "CUBLAS_STATUS_ALLOC_FAILED",
            "RESOURCE_EXHAUSTED: Out of memory",
            "OOM when allocating tensor",
        ],
    ),
    (
        Cause::SharedMemory,
        &[
            "unable to allocate shared memory",
            "unable to write to file </torch_",
            "is killed by signal: Bus error",
            "bus error encountered in worker",
            "shared memory segment /dev/shm/nccl-",
            "failed to extend /dev/shm/nccl-",
        ],
    ),
    (
        Cause::DiskFull,
        &[
            "No space left on device",
            "Disk quota exceeded",
            "iostream error",
            "unexpected pos ",
            "PytorchStreamWriter failed writing",
        ],
    ),
    (
        Cause::Hardware,
        &[
            "uncorrectable ECC error",
            "uncorrectable NVLink error",
            "fallen off the bus",
            "GPU is lost",
        ],
    ),
    (
        Cause::Timeout,
        &[
            "Watchdog caught collective operation timeout",
            "ms for recv operation to complete",
            "ms for send operation to complete",
            "failed to pass monitoredBarrier",
            "seconds waiting for clients",
            "wait timeout after",
            "RendezvousTimeoutError",
        ],
    ),
    (
        Cause::LostPeer,
        &[
            "Connection closed by peer",
            "Connection reset by peer",
            "remote process exited or there was a network error",
            "Failed to recv, got 0 bytes",
            "RendezvousConnectionError",
        ],
    ),
];
/// Exceptions with these names say only that another process has failed, or was told to end.
const WRAPPERS: [&str; 5] = [
    "ChildFailedError",
    "CalledProcessError",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SignalException",
];
/// A pipe, a bar's last frame or a library's closing summary may repeat a metric so often after an
/// exception that has ended the program.
const LATE_REPORTS: u32 = 3;
/// The other ranks may report so often after one has died, until they next need it.
const REPORTS_OF_OTHER_RANKS: u32 = 32;
const SHOWN_LINES: usize = 12;
const SHOWN_LINE_BYTES: usize = 400;
/// A process gets this when it touches shared memory for which /dev/shm has no room.
const SIGBUS: u8 = libc::SIGBUS as u8;
const SIGNALS_OF_TEARDOWN: [u8; 3] = [libc::SIGINT as u8, libc::SIGTERM as u8, libc::SIGABRT as u8];

/// What is known of a failure beside its output.
#[derive(Default)]
pub struct Measurements {
    /// None while the command runs.
    pub exit_code: Option<u8>,
    /// The kernel has killed a process of the container, and training did not go on after that.
    pub has_run_out_of_memory: bool,
    /// It has killed a process that may not have mattered, or may not have been the command's.
    pub may_have_run_out_of_memory: bool,
    pub volumes: Vec<Volume>,
    /// Other pods have ranks too.
    pub is_distributed: bool,
}

impl Measurements {
    fn shm(&self) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.path == SHM_PATH)
    }
}

/// An error in the output.
#[derive(Clone, Default)]
struct PrintedError {
    /// The number of its line.
    at: usize,
    rank: Option<u32>,
    cause: Option<Cause>,
    signal: Option<u8>,
    exit_code: Option<u8>,
    place: Option<String>,
    /// Its traceback reaches up to the program's top level.
    is_uncaught: bool,
    /// Its traceback follows a logger's `ERROR`, so the program has probably caught it.
    is_logged: bool,
    /// Libraries raise its class for any failure below them, so an earlier line may say more.
    is_vague: bool,
}

/// What one rank's lines so far say of its next exception.
#[derive(Default)]
struct Traceback {
    is_open: bool,
    is_uncaught: bool,
    /// It is of a thread, a destructor or an exit handler, and ends no program.
    is_ignored: bool,
    /// It was raised while the previous one was handled.
    is_chained: bool,
    follows_log_of_error: bool,
    is_logged: bool,
    /// Its innermost frame makes one of Python's locks, which live in /dev/shm.
    is_in_lock: bool,
    place: Option<String>,
}

/// All that the lines show.
#[derive(Default)]
struct Reader {
    errors: Vec<PrintedError>,
    tracebacks: HashMap<Option<u32>, Traceback>,
    /// The ranks in torchrun's closing report. The last is the one that its next lines are about.
    reported_ranks: Vec<u32>,
    /// The numbers of the lines that may show progress.
    others: Vec<usize>,
    /// The process that `torch.multiprocessing.spawn` tells of. On one node, that is its rank.
    spawned: Option<u32>,
    is_distributed: bool,
}

/// The diagnosis, and the lines to show with it. With no known cause, those are the last ones.
pub fn diagnose(lines: &[&str], measured: &Measurements) -> (Diagnosis, Vec<String>) {
    let mut reader = Reader { is_distributed: measured.is_distributed, ..Reader::default() };
    lines.iter().enumerate().for_each(|(at, line)| reader.read(at, line));
    let errors = reader.fatal_errors(lines);
    let is_kill = |error: &&PrintedError| error.signal == Some(libc::SIGKILL as u8);
    let kill = errors.iter().find(is_kill);
    let shows_kill = kill.is_some() || measured.exit_code == Some(ENDED_BY_KILL as u8);
    if measured.has_run_out_of_memory || (measured.may_have_run_out_of_memory && shows_kill) {
        let line = kill.map(|kill| quoted(&lines[kill.at..]));
        let (rank, cause) = (kill.and_then(|kill| kill.rank), Some(Cause::HostMemory));
        return (Diagnosis { cause, rank, line, ..Diagnosis::default() }, last_lines(lines));
    }

    // Python exits 1 after an exception, so a signal has ended one that had caught it.
    let signal = measured.exit_code.and_then(|code| code.checked_sub(128));
    let has_crashed = signal.is_some_and(|it| it < 32 && !SIGNALS_OF_TEARDOWN.contains(&it));
    let counts = |it: &&PrintedError| {
        if it.cause != Some(Cause::Exception) || (it.rank.is_some() && !it.is_logged) {
            return true;
        }
        let Some(code) = measured.exit_code else { return !it.is_logged };
        let may_be_caught = it.is_logged || (2..128).contains(&code);
        !has_crashed && (!may_be_caught || is_last_word(&lines[it.at..]))
    };
    let all = errors.iter().filter(counts).map(|error| (error.diagnosis(lines, measured), error));
    let Some((mut diagnosis, error)) = all.min_by_key(|(diagnosis, _)| diagnosis.class()) else {
        let volume = measured.shm().filter(|shm| shm.is_full && signal == Some(SIGBUS)).cloned();
        let cause = volume.as_ref().map(|_| Cause::SharedMemory);
        return (Diagnosis { cause, volume, ..Diagnosis::default() }, last_lines(lines));
    };
    if diagnosis.cause == Some(Cause::Timeout) && !measured.is_distributed {
        // A rank that hangs prints nothing, so if only one has printed nothing, it is that one.
        let has_spoken =
            |rank: &u32| errors.iter().any(|it| it.rank == Some(*rank) && it.cause.is_some());
        let silent = BTreeSet::from_iter(reader.reported_ranks.iter().filter(|it| !has_spoken(it)));
        diagnosis.rank =
            silent.first().map(|rank| **rank).filter(|_| silent.len() == 1 && error.rank.is_some());
    }
    let end = error.at + message_of(&lines[error.at..]).len();
    let is_near_end = lines.len() - end < SHOWN_LINES / 4;
    (diagnosis, last_lines(if is_near_end { lines } else { &lines[..end] }))
}

/// Whether the program itself has printed nothing after the error in the first line.
fn is_last_word(lines: &[&str]) -> bool {
    let next = lines[message_of(lines).len()..].iter().find(|line| !line.trim().is_empty());
    let at_exit = regex!(r"^wandb: |Warning: |\[W[0-9]+ |Traceback \(most recent call");
    next.is_none_or(|line| is_from_torchrun(line) || at_exit.is_match(line))
}

fn is_from_torchrun(line: &str) -> bool {
    regex!(r"^[WE][0-9]{4} [0-9:.]+ ").is_match(line)
}

/// The first line, and if that only introduces its error, the paragraph that follows.
fn message_of<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let is_blank = |line: &&&str| untagged(line).1.trim().is_empty();
    if !lines[0].trim_end().ends_with(':') && !lines[0].contains("Exception encountered when") {
        return &lines[..1];
    }
    let start = 1 + lines[1..].iter().take_while(is_blank).count();
    let text = lines[start..].iter().take_while(|line| !is_blank(line) && !is_from_torchrun(line));
    &lines[..start + text.take(SHOWN_LINES / 4).count()]
}

pub fn last_lines(lines: &[&str]) -> Vec<String> {
    let last = lines.iter().rev().filter(|line| !line.trim().is_empty()).take(SHOWN_LINES);
    let mut last = Vec::from_iter(last.map(|line| shown(line)));
    last.reverse();
    last
}

/// A line as plain text of a bounded length.
pub fn shown(line: &str) -> String {
    let line = &line[..line.floor_char_boundary(16 << 10)];
    let plain = console::strip_ansi_codes(line).replace('\t', " ").replace(char::is_control, "");
    clip(plain.trim_end(), SHOWN_LINE_BYTES).into_owned()
}

/// The error in the first line, without its tags and without the path of a library's own source.
fn quoted(lines: &[&str]) -> String {
    let parts = message_of(lines).iter().map(|line| untagged(line).1.trim());
    let text = Vec::from_iter(parts.filter(|part| !part.is_empty())).join(" ");
    let text = regex!(r"\[[^\]]*\.(?:cc|cpp):\d+\] ").replace(&text, "");
    clip(&shown(text.trim()), 240).into_owned()
}

/// A line's rank, if a tag such as `[rank1]:` or mpirun's `[1,0]<stderr>:` tells it, and its text.
fn untagged(line: &str) -> (Option<u32>, &str) {
    // Python draws a margin beside an exception group's traceback.
    let tags = regex!(r"^(?:\[[0-9A-Za-z_,]+\](?:<[a-z]+>)?: ?|  \| )+").find(line);
    let Some(tags) = tags else { return (None, line) };
    let rank = regex!(r"\[(?:rank|[0-9]+,)([0-9]+)\]").captures(tags.as_str());
    (rank.and_then(|rank| rank[1].parse().ok()), &line[tags.end()..])
}

pub fn is_wrapper(name: &str) -> bool {
    WRAPPERS.iter().any(|wrapper| name.ends_with(wrapper))
}

/// The exception's name, if this is the last line of a Python traceback.
pub fn exception_name(line: &str) -> Option<&str> {
    let name = regex!(r"^([0-9A-Za-z_.]+Error|[0-9A-Za-z_.]*Exception)(?::(?: |$)|$)");
    Some(name.captures(untagged(line).1)?.get(1)?.as_str())
}

/// Whether the traceback that follows this line ends no program.
pub fn begins_ignored_traceback(line: &str) -> bool {
    ["Exception ignored", "Exception in thread", "Error in atexit"]
        .iter()
        .any(|it| line.contains(it))
}

/// Whether this line shows that a traceback reaches the program's top level.
pub fn shows_top_level(line: &str) -> bool {
    // The last is Hydra's, which shortens the traceback.
    [" in <module>", " in _bootstrap", "Error executing job"].iter().any(|it| line.contains(it))
}

impl PrintedError {
    /// For an uncaught error: whether it shows that the program had caught the `earlier` one.
    fn shows_survival_of(&self, earlier: &Self) -> bool {
        // Only an exception that ends a rank gets that rank's tag.
        let seems_final = earlier.is_uncaught && !earlier.is_logged;
        let may_be_same = earlier.rank.is_none() || (earlier.rank == self.rank && !seems_final);
        let says_more = match (earlier.cause, self.cause.is_some_and(Cause::is_effect)) {
            (Some(Cause::Exception), is_effect) => !(is_effect && earlier.is_uncaught),
            (Some(cause), false) => !cause.is_effect() && !self.is_vague,
            _ => false,
        };
        let is_later = self.at > earlier.at && !self.is_logged;
        is_later && may_be_same && says_more && earlier.signal.is_none()
    }

    fn diagnosis(&self, lines: &[&str], measured: &Measurements) -> Diagnosis {
        let shm = measured.shm();
        let full_disk = measured.volumes.iter().rfind(|volume| volume.path != SHM_PATH);
        let is_shm_full = shm.is_some_and(|shm| shm.is_full);
        let (cause, volume) = match self.cause {
            Some(Cause::SharedMemory) => (self.cause, shm),
            Some(Cause::DiskFull) if full_disk.is_none() && is_shm_full => {
                (Some(Cause::SharedMemory), shm)
            }
            Some(Cause::DiskFull) => (self.cause, full_disk),
            _ if self.signal == Some(SIGBUS) && is_shm_full => (Some(Cause::SharedMemory), shm),
            cause => (cause, None),
        };
        let is_victim = cause.is_some_and(Cause::is_effect);
        Diagnosis {
            cause,
            rank: self.rank.filter(|_| !is_victim),
            victim: self.rank.filter(|_| is_victim),
            line: Some(quoted(&lines[self.at..])),
            place: self.place.clone(),
            signal: self.signal.filter(|_| cause.is_none()),
            exit_code: self.exit_code,
            volume: volume.cloned(),
            ..Diagnosis::default()
        }
    }
}

impl Reader {
    fn read(&mut self, at: usize, line: &str) {
        let (rank, text) = untagged(line);
        let spawned = regex!(r"(?:^-- Process|ExitedException: process) ([0-9]+) terminated with");
        if let Some(process) = spawned.captures(text).filter(|_| !self.is_distributed) {
            self.spawned = process[1].parse().ok();
        }
        let rank = rank.or(self.spawned);
        let traceback = self.tracebacks.entry(rank).or_default();
        // PyTorch's word of a worker's crash comes from no logger.
        let logs_error = regex!(r"(?:^|\W)ERROR\W").is_match(text) && !text.contains(" in worker");
        let is_logged = std::mem::replace(&mut traceback.follows_log_of_error, logs_error);
        traceback.is_ignored |= begins_ignored_traceback(text);
        traceback.is_uncaught |= shows_top_level(text);
        traceback.is_chained |=
            regex!("^(?:During handling of the|The above exception was)").is_match(text);
        if text.contains("Traceback (most recent call last)") {
            (traceback.is_open, traceback.is_logged) = (true, is_logged);
        } else if let Some(frame) =
            regex!(r#"^ +File "([^"]+)", line ([0-9]+)(?:, in (.+))?"#).captures(text)
        {
            traceback.is_in_lock = frame[1].ends_with("multiprocessing/synchronize.py");
            if !is_library(&frame[1]) {
                // A syntax error is in no function.
                let function = frame.get(3).map_or("<module>", |it| it.as_str());
                let place = format!("{function}, {}:{}", program_name(&frame[1]), &frame[2]);
                traceback.place = Some(clip(&place, 160).into_owned());
            }
        } else if traceback.is_open && text.starts_with(' ') {
            // A line of source code may quote any error.
        } else if !self.read_error(at, rank, text) && !self.read_death(at, rank, text) {
            self.others.push(at);
        }
    }

    fn read_error(&mut self, at: usize, rank: Option<u32>, text: &str) -> bool {
        let traceback = self.tracebacks.entry(rank).or_default();
        // Any class can be raised, such as `queue.Empty`.
        let any_name = regex!(r"^((?:[0-9A-Za-z_<>]+\.)*[A-Z_][0-9A-Za-z_]+)(?:: |:?$)");
        let any_name =
            || Some(any_name.captures(text)?.get(1)?.as_str()).filter(|_| traceback.is_open);
        let of_hydra = text.starts_with("Error in call to target ").then_some("");
        let name = exception_name(text).or_else(any_name).or(of_hydra);
        let has_sign = |(_, signs): &(Cause, &[&str])| signs.iter().any(|sign| text.contains(sign));
        let mut cause = SIGNS.into_iter().find(has_sign).map(|(cause, _)| cause);
        // A download's connection can be reset too.
        let is_of_ranks = rank.is_some() || !text.contains("Errno 104");
        cause.take_if(|cause| {
            *cause == Cause::LostPeer && (!is_of_ranks || text.contains("ConnectionResetError"))
        });
        let Some(name) = name else {
            self.errors.extend(cause.map(|_| PrintedError {
                at,
                rank,
                cause,
                ..Default::default()
            }));
            return cause.is_some();
        };
        let Traceback { is_uncaught, is_ignored, is_chained, is_logged, is_in_lock, place, .. } =
            std::mem::take(traceback);
        if is_in_lock && cause == Some(Cause::DiskFull) {
            cause = Some(Cause::SharedMemory);
        }
        let was_told_to_end = name == "KeyboardInterrupt" || text.contains("signal: Terminated");
        if is_ignored || was_told_to_end || is_wrapper(name) {
            self.read_death(at, rank, text);
            return true;
        }
        let signal = text.contains("killed by signal: Killed").then_some(libc::SIGKILL as u8);
        let is_vague = regex!(
            "(?:Runtime|OS|EOF|Backend|Internal|Unknown|Pipe|Reset|Refused|Accelerator)Error$|Empty$"
        )
        .is_match(name);
        let mut error = PrintedError {
            at,
            rank,
            cause,
            signal,
            exit_code: None,
            place,
            is_uncaught,
            is_logged,
            is_vague,
        };
        // A handler that fails, or a library that wraps an error, says less than the first of the chain.
        let previous = self.errors.iter_mut().rfind(|it| it.rank == rank && it.cause.is_some());
        match previous {
            Some(first)
                if is_chained
                    && (first.cause != Some(Cause::Exception)
                        || text.contains("exited unexpectedly")) =>
            {
                first.is_uncaught |= is_uncaught;
                first.place = first.place.take().or(error.place);
            }
            previous => {
                // A data loader tells of its worker's exception in two parts.
                if let Some(earlier) =
                    previous.filter(|it| it.cause == Some(Cause::Exception) && !is_uncaught)
                {
                    error.is_uncaught = earlier.is_uncaught && at - earlier.at < 100;
                    error.place =
                        error.place.or(earlier.place.clone().filter(|_| error.is_uncaught));
                }
                error.cause.get_or_insert(Cause::Exception);
                self.errors.push(error);
            }
        }
        true
    }

    /// Takes a line in which torchrun, a shell or their like tell of a process that a signal ended.
    fn read_death(&mut self, at: usize, rank: Option<u32>, text: &str) -> bool {
        if let Some(reported) = regex!(r"^ +rank +: ([0-9]+) ").captures(text) {
            self.reported_ranks.extend(reported[1].parse::<u32>());
            return true;
        }
        let (rank, status) =
            if let Some(status) = regex!(r"^ +exitcode +: (-?[0-9]+) ").captures(text) {
                (self.reported_ranks.last().copied(), status[1].parse().unwrap_or(0))
            } else if regex!(r"(?:^|: line [0-9]+: +[0-9]+ )Killed(?:$|  )|with signal SIGKILL")
                .is_match(text)
            {
                (rank, -libc::SIGKILL)
            } else {
                return false;
            };
        let signal = u8::try_from(-status).ok().filter(|it| *it > 0);
        let signal = signal.filter(|it| !SIGNALS_OF_TEARDOWN.contains(it));
        // A victim exits 1 too, and its error may have no tag.
        let exit_code = u8::try_from(status).ok().filter(|code| *code > 1);
        // A rank that has printed an error may have been killed only for being slow to exit.
        let has_spoken = rank.is_some() && self.errors.iter().any(|error| error.rank == rank);
        if !has_spoken && signal.or(exit_code).is_some() {
            self.errors.push(PrintedError { at, rank, signal, exit_code, ..Default::default() });
        }
        true
    }

    /// The errors that training did not survive, in order.
    fn fatal_errors(&self, lines: &[&str]) -> Vec<PrintedError> {
        let later_reports = self.reports_after_each_line(lines);
        let uncaught = Vec::from_iter(self.errors.iter().filter(|it| it.is_uncaught));
        let is_superseded =
            |error: &PrintedError| uncaught.iter().rev().any(|it| it.shows_survival_of(error));
        let fatal = |late_reports: u32| {
            let is_fatal = |error: &&PrintedError| {
                let allowed = match (error.is_uncaught, error.rank) {
                    (true, Some(_)) => REPORTS_OF_OTHER_RANKS,
                    (true, None) => late_reports,
                    (false, _) => 0,
                };
                later_reports[error.at] <= allowed && !is_superseded(error)
            };
            Vec::from_iter(self.errors.iter().filter(is_fatal).cloned())
        };
        let sure = fatal(0);
        let has_own_fault = sure.iter().any(|it| it.cause.is_some_and(|cause| !cause.is_effect()));
        if has_own_fault { sure } else { fatal(LATE_REPORTS) }
    }

    /// For each line, how often any one metric or counter has moved on after it.
    fn reports_after_each_line(&self, lines: &[&str]) -> Vec<u32> {
        let Some(first_error) = self.errors.first() else { return Vec::new() };
        let spec = Spec::new(Reading::default());
        let mut values = TextReader::new(&spec, TextReaderState::default());
        let mut counters = ProgressTracker::default();
        let mut reports: Vec<(usize, String)> = Vec::new();
        // The lines just before the first error tell the readers what usual lines are.
        for &at in self.others.iter().filter(|&&at| at + 50 > first_error.at) {
            let line = [lines[at], "\n"].concat();
            let mut note = |value: &Observation| {
                if Measure::of(value.name).is_some() {
                    reports.push((at, value.name.to_owned()));
                }
            };
            values.push(line.as_bytes(), &mut note);
            values.release_all(&mut note);
            let before = counters.clone();
            counters.read(line.as_bytes(), Timestamp::UNIX_EPOCH);
            let is_step =
                regex!(r"(?i)^\W*(?:epoch|step|iter|iteration)\W{1,2}[0-9]").is_match(&line);
            reports.extend((is_step || counters != before).then(|| (at, String::new())));
        }
        let (mut counts, mut most) = (HashMap::<String, u32>::new(), 0);
        let mut after_each = vec![0; lines.len()];
        for at in (0..lines.len()).rev() {
            after_each[at] = most;
            while let Some((_, name)) = reports.pop_if(|(own, _)| *own == at) {
                most = most.max(*counts.entry(name).and_modify(|count| *count += 1).or_insert(1));
            }
        }
        after_each
    }
}

#[cfg(test)]
mod tests;
