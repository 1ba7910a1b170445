//! The collector: source → observations → series and stop rules → sinks.
//!
//! It never gives up on bad input or a dead sink, since a sidecar's restarts count toward a Job's backoff limit.

mod collection;
mod exceptions;
mod last_output;
mod pace;
pub mod sink;
pub mod source;
mod spool;
mod watch;

use std::time::{Duration, SystemTime};

pub use pace::{Pace, Wake};

use crate::finding::{Finding, FindingCode};
use crate::rundir::{Attempt, Entry, RunDir};
use crate::spec::Spec;
use crate::summary::{Outcome, Summary};
use collection::Collection;
use pace::Traffic;
use sink::Sinks;
use source::Feed;
use watch::Watch;

/// An unwrapped container starts beside the collector, and may have written its first lines already.
const UNWRAPPED_HEAD_START: Duration = Duration::from_secs(2);

/// Collects every attempt in turn, until it is told to end.
pub fn follow_directory(run_dir: &RunDir, spec: &Spec, sinks: &mut Sinks, pace: &mut Pace) {
    if !spec.wrapped {
        return follow_unwrapped(run_dir, spec, sinks, pace);
    }
    let now = SystemTime::now();
    let mut early_feed =
        run_dir.attempts().unwrap_or_default().is_empty().then(|| feed_since(spec, now));
    let mut previous: Option<Attempt> = None;
    loop {
        let ending = pace.is_ending();
        let seen = previous.as_ref().map_or(0, |attempt| attempt.number);
        let Some(attempt) = run_dir
            .attempts()
            .unwrap_or_default()
            .into_iter()
            .find(|attempt| attempt.number > seen)
        else {
            if ending {
                break;
            }
            pace.rest(Traffic::Quiet);
            continue;
        };
        match attempt.read_json(Entry::Summary) {
            // A restarted container has a new log and a new termination message.
            Ok(Some(summary)) if attempt.has(Entry::Done) => sinks.announce(&summary),
            _ => {
                let first_feed =
                    || early_feed.take().unwrap_or_else(|| feed_since(spec, attempt.started_at()));
                let collection = Collection::resume(spec, &attempt, previous.as_ref(), first_feed);
                follow(collection, &attempt, sinks, pace);
            }
        }
        previous = Some(attempt);
    }
    if previous.is_none() {
        sinks.announce(&Summary::new(0, Outcome::Pending));
    }
}

/// Collects one attempt, from a feed that was opened before it started.
pub fn follow_attempt(
    attempt: &Attempt,
    spec: &Spec,
    feed: Feed,
    sinks: &mut Sinks,
    pace: &mut Pace,
) -> Summary {
    follow(Collection::resume(spec, attempt, None, || feed), attempt, sinks, pace)
}

/// A feed that passes over what earlier runs left in its files.
pub fn feed_since(spec: &Spec, start: SystemTime) -> Feed {
    let mut feed = Feed::for_spec(spec, None);
    feed.skip_older_than(start);
    feed
}

fn follow(
    mut collection: Collection,
    attempt: &Attempt,
    sinks: &mut Sinks,
    pace: &mut Pace,
) -> Summary {
    let mut watch = Watch::new(attempt);
    let exit = loop {
        // Looked at before the pass, so that the pass sees all that the launcher wrote.
        let ending = pace.is_ending();
        let (gone, exit) = (watch.launcher_is_gone(ending), watch.exit());
        if exit.is_some() || gone {
            break exit;
        }
        let traffic = collection.pass(sinks);
        if ending && traffic != Traffic::Backlog {
            // Training goes on, so this is a restart: the next collector takes over from here.
            return collection.publish(sinks);
        }
        pace.rest(traffic);
    };
    collection.finish(exit, sinks);
    collection.deliver(&mut watch, sinks, pace);
    let summary = collection.publish(sinks);
    if let Err(error) = attempt.create(Entry::Done) {
        sinks.note(&format!("the launcher can't be told that all is collected: {error}"));
    }
    summary
}

fn follow_unwrapped(run_dir: &RunDir, spec: &Spec, sinks: &mut Sinks, pace: &mut Pace) {
    let attempt = run_dir.attempt(1);
    if let Err(error) = run_dir.create().and_then(|()| std::fs::create_dir_all(attempt.directory()))
    {
        sinks.note(&format!(
            "a restarted collector would start afresh: {}: {error}",
            run_dir.path().display()
        ));
    }
    let first_feed = || feed_since(spec, SystemTime::now() - UNWRAPPED_HEAD_START);
    let mut collection = Collection::resume(spec, &attempt, None, first_feed);
    while !pace.is_ending() {
        pace.rest(collection.pass(sinks));
    }
    collection.finish_unwrapped(sinks);
    collection.publish(sinks);
}

/// Says why nothing is collected, and then keeps out of training's way until it is told to end.
pub fn stand_aside(cause: &str, sinks: &mut Sinks, pace: &mut Pace) {
    let mut summary = Summary::new(0, Outcome::Unknown);
    summary.findings.push(Finding::new(FindingCode::CollectorFailed, cause));
    sinks.announce(&summary);
    while !pace.is_ending() {
        pace.rest(Traffic::Quiet);
    }
}
