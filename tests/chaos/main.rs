//! Seeded faults round real training commands, on the node and in pods. `make chaos` runs this in
//! the test cluster.
//!
//! Every command must keep its output and status, and every result must be exact or say what is
//! missing. CHAOS_SEED chooses the commands and moments, and CHAOS_RUNS how many there are of each
//! fault.
#![allow(clippy::unwrap_used)]

#[path = "../support/connection.rs"]
mod connection;
#[path = "../e2e/harness/mod.rs"]
mod harness;
#[path = "../katib/mod.rs"]
mod katib_services;
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

mod crowds;
mod local;
mod pods;
mod training;
mod trials;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Pid;
use training::{Training, Verdict};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

/// Runs one fault against a number of commands, `lanes` at a time, and prints how the results came
/// out.
fn series(fault: &str, runs: u64, lanes: u64, run: impl Fn(&Training) -> Verdict + Sync) {
    let seed = setting("CHAOS_SEED", 1) * 1000;
    let lane = |lane| {
        (0..runs)
            .filter(|n| n % lanes == lane)
            .map(|n| run(&Training::new(seed + n)))
            .collect::<Vec<_>>()
    };
    let verdicts: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..lanes).map(|number| scope.spawn(move || lane(number))).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("every run holds")).collect()
    });
    tell(fault, &verdicts);
}

fn tell(fault: &str, verdicts: &[Verdict]) {
    let exact = verdicts.iter().filter(|verdict| **verdict != Verdict::SaysWhatIsMissing).count();
    println!(
        "chaos | {fault} | {} runs | {exact} exact | {} say what is missing",
        verdicts.len(),
        verdicts.len() - exact
    );
}

/// The test cluster's processes that pass a test on their folder in /proc, which shows no others
/// here.
fn processes(test: impl Fn(&Path) -> bool) -> Vec<Pid> {
    let found = fs::read_dir("/proc").unwrap().flatten().filter(|entry| test(&entry.path()));
    found.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

fn holds(folder: &Path, file: &str, text: &str) -> bool {
    fs::read_to_string(folder.join(file)).is_ok_and(|contents| contents.contains(text))
}

/// A small file system in the cluster's own mount namespace.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: &Path, bytes: u64) -> Self {
        assert!(
            std::env::var_os("CLUSTER_DIR").is_some(),
            "this runs only in the test cluster: use `make chaos`"
        );
        let options = format!("size={bytes},mode=0777");
        support::run(
            Command::new("mount").args(["-t", "tmpfs", "-o", &options, "small"]).arg(path),
        )
        .success();
        Self(path.to_owned())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        support::run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
