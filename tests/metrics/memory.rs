//! The largest filters, the most names and the longest values fit in a sidecar together.

use std::fs::{self, File};
use std::process::Stdio;

use super::scan;
use crate::support::{Background, trialtap};

/// What reading may add to an idle run, of the 64 MiB that a sidecar has.
const MAX_EXTRA_KIB: usize = 40 << 10;
/// Every run has this filter for its long values, and 31 others.
const TEXT_FILTER: &str = r"^(m\d+_*)=(.+)";

/// 256 names of 255 bytes.
fn names() -> Vec<String> {
    (0..256).map(|index| format!("{:_<255}", format!("m{index}"))).collect()
}

/// The peak resident memory of `trialtap run` on this output, and what it said on stderr.
fn peak_kib(flags: &[String], output: &str) -> (usize, String) {
    let directory = tempfile::tempdir().unwrap();
    let [run_dir, stdin, stderr] = ["run", "in", "err"].map(|name| directory.path().join(name));
    fs::write(&stdin, output).unwrap();
    let mut command = trialtap(&["run", "--dir"]);
    // The pause makes even an idle run last long enough to be measured.
    command.arg(run_dir).args(flags).args(["--", "sh", "-c", "cat; sleep 0.5"]);
    command.stdin(File::open(stdin).unwrap()).stdout(Stdio::null());
    let mut child = Background::start(command.stderr(File::create(&stderr).unwrap()));

    // The figure only grows, and is gone once the process has ended.
    let status = format!("/proc/{}/status", child.0.id());
    let read_peak = || {
        let status = fs::read_to_string(&status).ok()?;
        let figure = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        figure.trim_end_matches("kB").trim().parse().ok()
    };
    let mut peak = 0;
    while let Some(kib) = read_peak() {
        peak = kib;
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert_eq!(child.wait(10), 0);
    (peak, fs::read_to_string(stderr).unwrap())
}

/// Runs 31 copies of `filter` on lines that begin with `>` and a listed name and end with one of
/// `tails`, and then reads a text of 8 KiB for each name.
#[track_caller]
fn assert_fits(filter: &str, tails: &[String]) {
    let names = names();
    let mut flags = vec![format!("--metrics={}", names.join(","))];
    flags.extend(vec![format!("--filter={filter}"); 31]);
    flags.push(format!("--filter={TEXT_FILTER}"));
    let mut output: String = tails.iter().map(|tail| format!(">{}={tail}\n", names[0])).collect();
    output.extend(names.iter().map(|name| format!("{name}={}\n", "x".repeat(8192))));

    let (idle, _) = peak_kib(&[], "loss=1\n");
    let (peak, stderr) = peak_kib(&flags, &output);
    println!("{idle} KiB when idle, {peak} KiB with `{filter}`");
    assert!(!stderr.contains("no value"), "{stderr}");
    assert!(idle > 0 && peak < idle + MAX_EXTRA_KIB, "{idle} KiB when idle, {peak} KiB at most");
}

/// The filter with the highest count that is accepted.
fn largest_accepted(filter: impl Fn(usize) -> String) -> String {
    let try_count = |count: usize| scan(&["-", "--filter", &filter(count)], "");
    let counts: Vec<usize> = (1..=1000).collect();
    let largest = counts.partition_point(|count| try_count(*count).code != 2);
    let refusal = try_count(largest + 1).stderr;
    assert!(refusal.contains("too complex"), "{refusal}");
    filter(largest)
}

#[test]
fn filters_of_the_largest_size_fit() {
    let filter = largest_accepted(|count| format!(r"^>(\w+)=(\pL{{1,{count}}})"));
    assert_fits(&filter, &["é".repeat(3000), "a".repeat(20)]);
}

#[test]
fn filters_with_the_most_states_fit() {
    let filter =
        largest_accepted(|count| format!(r"^>(\w+)=((?:a?bcdefghijklmnopqrstu){{{count}}}|a+)"));
    assert_fits(&filter, &["a".repeat(3000), "a".repeat(20)]);
}

#[test]
fn filters_that_fill_their_caches_fit() {
    // A DFA needs a state for each mix of the last 17 letters, whichever way it reads.
    let mut random = fastrand::Rng::with_seed(7);
    let mut letters = |count| (0..count).map(|_| random.choice(['a', 'b']).unwrap()).collect();
    let tails: Vec<String> = (0..3).map(|_| letters(2000)).collect();
    assert_fits(r"^>(\w+)=([ab]{16}a[ab]*a[ab]{16})", &tails);
}

#[test]
fn filters_that_backtrack_far_fit() {
    assert_fits(r"^>(\w+)=((?:a|ab|abc|)*)", &["a".repeat(50_000)]);
}
