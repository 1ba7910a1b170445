//! Starts the servers through which the collector reaches the command's files.

use std::io;

use jiff::Timestamp;
use trialtap_rundir::Attempt;
use trialtap_rundir::access::{Connection, FileWatch, SaveServer, SourcePattern, SourceServer};

use super::options::{LaunchOptions, WatchedSource};

/// Serves the source to a sidecar. If that fails, the command still runs, and the sidecar says so.
pub fn serve_source(options: &LaunchOptions, attempt: &Attempt) -> Option<SourceServer> {
    options.source.as_ref()?;
    let server = SourceServer::listen(watch(options), options.secrets.values(), attempt);
    server.ok()
}

/// Serves the source to a collector in this process.
pub fn serve_own_collector(
    options: &LaunchOptions,
    attempt: &Attempt,
) -> io::Result<Option<(SourceServer, Connection)>> {
    let serve = |_| SourceServer::pair(watch(options), options.secrets.values(), attempt);
    options.source.as_ref().map(serve).transpose()
}

/// As `serve_source`, for the folder of the saved copy.
pub fn serve_save(options: &LaunchOptions, attempt: &Attempt) -> Option<SaveServer> {
    SaveServer::listen(options.save.clone()?, attempt).ok()
}

/// The command must not have started, since all that is there now counts as an earlier run's.
fn watch(options: &LaunchOptions) -> Option<FileWatch> {
    let Some(WatchedSource::Path { text, holds_events }) = &options.source else { return None };
    let mut watch = FileWatch::new(SourcePattern::new(text, *holds_events), options.neighbours);
    watch.is_worker = options.is_worker;
    watch.note_earlier_files(Timestamp::MAX);
    Some(watch)
}
