//! A small cache in which many callers that want the same thing share one read.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lru::LruCache;
use tokio::sync::OnceCell;
use tokio::time::Instant;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");

pub struct Cache<K, V> {
    entries: Mutex<Entries<K, V>>,
    lifetime: Duration,
}

type Entries<K, V> = LruCache<K, (Instant, Arc<OnceCell<V>>)>;

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::new(LruCache::new(CAPACITY)), lifetime }
    }

    fn lock(&self) -> MutexGuard<'_, Entries<K, V>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `read` gives the value, and whether it may also serve callers that come later.
    pub async fn get(&self, key: K, read: impl Future<Output = (V, bool)>) -> V {
        let cell = {
            let (mut entries, now) = (self.lock(), Instant::now());
            let fresh = entries
                .get(&key)
                .filter(|(expiry, _)| now < *expiry)
                .map(|(_, cell)| Arc::clone(cell));
            fresh.unwrap_or_else(|| {
                let cell = Arc::default();
                entries.put(key.clone(), (now + self.lifetime, Arc::clone(&cell)));
                cell
            })
        };
        let read_once = || async {
            let (value, keep) = read.await;
            if !keep {
                self.lock().pop(&key);
            }
            value
        };
        cell.get_or_init(read_once).await.clone()
    }
}
