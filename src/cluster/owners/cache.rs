//! A small cache in which many callers that want the same thing share one read.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");

/// Keeps the most recently used values, each for at most `lifetime`.
pub struct Cache<K, V> {
    entries: Mutex<CacheSlots<K, V>>,
    lifetime: Duration,
}

/// Each key's time of expiry, and a cell that the first caller fills while the others wait.
type CacheSlots<K, V> = LruCache<K, (Instant, Arc<OnceCell<V>>)>;

impl<K: Hash + Eq + Clone, V: Clone> Cache<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::new(LruCache::new(CAPACITY)), lifetime }
    }

    /// The cached value, or else the one from `read`, which also says whether to cache it.
    pub async fn get(&self, key: K, read: impl Future<Output = (V, bool)>) -> V {
        let cell = {
            let mut entries = self.entries.lock();
            let now = Instant::now();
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
                self.entries.lock().pop(&key);
            }
            value
        };
        cell.get_or_init(read_once).await.clone()
    }
}
