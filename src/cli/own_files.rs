//! Notices that `scan` was given what trialtap wrote itself, and names the command for that.

use std::path::Path;

use anyhow::bail;
use trialtap_core::spec::Spec;
use trialtap_core::summary::LOG_MARK;
use trialtap_rundir::RunDir;

use super::warn;
use crate::runs::is_logged_value;

/// More than the line of one value can take.
const MAX_FIRST_LINE_BYTES: usize = 64 << 10;

/// Fails for a run directory, an attempt's folder, or a directory of runs.
pub fn refuse_runs(path: &Path) -> anyhow::Result<()> {
    let directory = RunDir::at(path);
    if !directory.has_run() && directory.nearby().is_none() {
        return Ok(());
    }
    let path = path.display();
    bail!(
        "{path} holds trialtap's own runs, whose values are collected already: use \
         `trialtap compare {path}` or `trialtap export {path}`, or `trialtap status` for one run"
    )
}

/// Tells a collector's log from a program's.
pub struct OwnLogCheck {
    advice: String,
    /// The start of the first line, until that has been judged.
    first_line: Option<Vec<u8>>,
}

impl OwnLogCheck {
    pub fn new(path: &Path, spec: &Spec) -> Self {
        let file = if path == "-" { "FILE".into() } else { path.to_string_lossy() };
        let advice = format!(
            "this is the log of trialtap's own collector, whose values are collected already: use \
             `trialtap export pod/NAME` while the pod exists, or `trialtap export {file}`"
        );
        // These settings read such lines on purpose, and a program's own may look the same.
        let names = spec.reading.metrics().as_slice();
        let is_meant = !spec.reading.filters().is_empty() || names.iter().any(|it| it == "value");
        Self { advice, first_line: (!is_meant).then(Vec::new) }
    }

    /// Takes each piece of the input. Fails if its first line is a value that a collector logged.
    pub fn refuse_by_start(&mut self, piece: &[u8]) -> anyhow::Result<()> {
        let Some(mut start) = self.first_line.take() else { return Ok(()) };
        start.extend_from_slice(&piece[..piece.len().min(MAX_FIRST_LINE_BYTES)]);
        let text = start.trim_ascii_start();
        match memchr::memchr(b'\n', text) {
            Some(end) if is_logged_value(&text[..end]) => bail!("{}", self.advice),
            None if start.len() < MAX_FIRST_LINE_BYTES => self.first_line = Some(start),
            _ => {}
        }
        Ok(())
    }

    /// A Trial's sidecar logs the command's output, which is worth a scan. It ends in a summary.
    pub fn warn_by_end(&self, last_piece: &[u8]) {
        if memchr::memmem::find(last_piece, LOG_MARK.as_bytes()).is_some() {
            warn(&self.advice);
        }
    }
}
