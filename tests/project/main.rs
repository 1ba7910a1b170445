//! Keeps the docs, the manifests and the structure in step with the code.
#![allow(clippy::unwrap_used)]

#[path = "../support/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

mod imports;
mod manifests;
mod manual;
mod packaging;
mod reference;

use std::path::{Path, PathBuf};

/// Every file under a directory with this extension.
fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let all =
        entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// `--help`, the same in every terminal and environment.
fn help(command: &[&str]) -> String {
    support::run(support::trialtap(command).arg("--help").env_clear().env("COLUMNS", "100"))
        .success()
        .stdout
}

/// The first group of each match.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    regex::Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}
