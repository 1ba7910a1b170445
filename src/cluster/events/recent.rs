//! Remembers which Events were recorded lately, to hold back repeats and floods.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;

/// How long an Event counts as recorded. The API server keeps one for an hour by default.
pub const WINDOW: Duration = Duration::from_secs(30 * 60);
const MAX_OBJECTS: NonZeroUsize = NonZeroUsize::new(2048).expect("not zero");
const MAX_EVENTS_PER_OBJECT: usize = 20;

/// The Events within the window, by the id of the object that they are on.
pub struct RecentEvents(LruCache<u64, Vec<RecordedEvent>>);

/// An Event's id, and when it was let through.
struct RecordedEvent {
    id: u64,
    at: Instant,
}

impl Default for RecentEvents {
    fn default() -> Self {
        Self(LruCache::new(MAX_OBJECTS))
    }
}

impl RecentEvents {
    /// Whether the object has all the Events that it may get within the window.
    pub fn is_at_limit(&mut self, object: u64, now: Instant) -> bool {
        self.within_window(object, now).len() >= MAX_EVENTS_PER_OBJECT
    }

    /// Remembers an Event and returns true, unless it is a repeat or its object is at the limit.
    pub fn insert(&mut self, object: u64, id: u64, now: Instant) -> bool {
        let events = self.within_window(object, now);
        if events.len() >= MAX_EVENTS_PER_OBJECT || events.iter().any(|event| event.id == id) {
            return false;
        }
        events.push(RecordedEvent { id, at: now });
        true
    }

    /// Forgets an Event that was never stored, so that its next repeat is let through.
    pub fn forget(&mut self, object: u64, id: u64) {
        if let Some(events) = self.0.get_mut(&object) {
            events.retain(|event| event.id != id);
        }
    }

    fn within_window(&mut self, object: u64, now: Instant) -> &mut Vec<RecordedEvent> {
        let events = self.0.get_or_insert_mut(object, Vec::new);
        events.retain(|event| now.duration_since(event.at) < WINDOW);
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_for_the_window() {
        let mut recent = RecentEvents::default();
        let now = Instant::now();
        assert!(recent.insert(1, 0, now));
        assert!(!recent.insert(1, 0, now));
        let let_through = (1..100).filter(|id| recent.insert(1, *id, now)).count();
        assert_eq!(let_through, MAX_EVENTS_PER_OBJECT - 1);
        assert!(recent.is_at_limit(1, now) && !recent.is_at_limit(2, now));
        assert!(recent.insert(2, 0, now));
        recent.forget(2, 0);
        assert!(recent.insert(2, 0, now));
        assert!(recent.insert(1, 0, now + WINDOW));
    }
}
