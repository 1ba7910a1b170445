//! What the reading thread and one sink's thread tell each other.
//!
//! Each side only replaces what it last said, so nothing piles up when a sink hangs. Neither holds
//! the lock during any I/O, so neither can hold the other up.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use trialtap_core::finding::Finding;

use super::contract::{AttemptEnd, Delivery, Update};
use crate::record::RecordEnd;

/// From the collector to a sink.
#[derive(Clone, Default)]
pub struct News {
    /// Rises with each change.
    pub edition: u64,
    pub record_end: RecordEnd,
    pub update: Option<Update>,
    pub ending: Option<Arc<AttemptEnd>>,
    /// The sink is to make no further call.
    pub is_closed: bool,
}

/// From a sink to the collector.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SinkProgress {
    /// The latest edition of the news that left the sink nothing more to do.
    pub handled_edition: u64,
    /// How many calls have succeeded. It shows that a slow sink still advances.
    pub calls: u64,
    /// When the call that is under way began.
    pub busy_since: Option<Instant>,
    pub delivery: Delivery,
    /// Why the latest call failed, if it did.
    pub obstacle: Option<String>,
    pub findings: Vec<Finding>,
}

#[derive(Default)]
pub struct Mailbox {
    news: Mutex<News>,
    has_news: Condvar,
    progress: Mutex<SinkProgress>,
    has_progress: Condvar,
}

impl Mailbox {
    pub fn news(&self) -> News {
        lock(&self.news).clone()
    }

    pub fn post_news(&self, change: impl FnOnce(&mut News)) {
        let mut news = lock(&self.news);
        change(&mut news);
        news.edition += 1;
        drop(news);
        self.has_news.notify_one();
    }

    /// Returns when `is_enough` holds, or after the timeout if there is one.
    pub fn await_news(&self, timeout: Option<Duration>, is_enough: impl Fn(&News) -> bool) {
        let news = lock(&self.news);
        match timeout {
            Some(timeout) => {
                drop(self.has_news.wait_timeout_while(news, timeout, |n| !is_enough(n)))
            }
            None => drop(self.has_news.wait_while(news, |news| !is_enough(news))),
        }
    }

    pub fn progress(&self) -> SinkProgress {
        lock(&self.progress).clone()
    }

    pub fn post_progress(&self, change: impl FnOnce(&mut SinkProgress)) {
        change(&mut lock(&self.progress));
        self.has_progress.notify_one();
    }

    /// Wakes nobody, since it is no progress.
    pub fn note_call_begun(&self, now: Instant) {
        lock(&self.progress).busy_since = Some(now);
    }

    /// Returns when the progress is no longer as `known`, or after the timeout.
    pub fn await_progress(&self, known: &SinkProgress, timeout: Duration) {
        let progress = lock(&self.progress);
        drop(self.has_progress.wait_timeout_while(progress, timeout, |now| now == known));
    }
}

/// Locks a value that is valid after any part of a change, as the news and the progress are. A
/// panic on another thread is then no reason to stop.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
