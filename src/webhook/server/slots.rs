//! A bounded pool of slots that connections hold: one to be open at all, one to send a large body.
//!
//! The server can't tell the API server from other clients. So when every slot is taken, the client
//! that has kept the server waiting for longest is *displaced*: it loses its connection. A client
//! that stalls or idles therefore can't shut the API server out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::timer::{ConnectionTimer, Phase};

/// A body past this size needs a slot. That bounds the memory of all connections together.
pub const LARGE_BODY_BYTES: usize = 128 << 10;

/// Like a semaphore, but one whose holders can be displaced.
pub struct SlotPool {
    capacity: usize,
    /// How long a holder may keep the server waiting while another client wants a slot.
    displace_after: Duration,
    state: Mutex<PoolState>,
    /// Wakes the queue when a slot is taken or given back.
    changed: Notify,
}

/// Who holds a slot, and who waits for one. Each request for a slot has an id, in rising order.
#[derive(Default)]
struct PoolState {
    holders: Vec<SlotHolder>,
    waiting: BTreeSet<u64>,
    last_id: u64,
}

/// A connection that has a slot.
struct SlotHolder {
    id: u64,
    connection: Arc<ConnectionTimer>,
    acquired_at: Instant,
}

/// A slot, or a place in the queue for one. Dropping it gives up either.
pub struct Slot {
    pool: Arc<SlotPool>,
    id: u64,
}

/// Why a client can't have a slot now.
enum NoSlot {
    /// A holder may be displaced after this time.
    RetryAfter(Duration),
    /// Every holder is waiting for the server's answer, so none can be displaced.
    AllBusy,
}

impl SlotPool {
    pub fn new(capacity: usize, displace_after: Duration) -> Arc<Self> {
        Arc::new(Self { capacity, displace_after, state: Mutex::default(), changed: Notify::new() })
    }

    /// Waits for a slot while a holder may yet be displaced. `None` if all of them await answers.
    pub async fn acquire_unless_busy(
        self: &Arc<Self>,
        connection: &Arc<ConnectionTimer>,
    ) -> Option<Slot> {
        let slot = self.enqueue();
        self.claim(&slot, connection).await.then_some(slot)
    }

    /// Waits for a slot for as long as it takes.
    pub async fn acquire(self: &Arc<Self>, connection: &Arc<ConnectionTimer>) -> Slot {
        let slot = self.enqueue();
        while !self.claim(&slot, connection).await {
            let _ = timeout(self.displace_after, self.changed.notified()).await;
        }
        slot
    }

    fn enqueue(self: &Arc<Self>) -> Slot {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.waiting.insert(id);
        Slot { pool: self.clone(), id }
    }

    /// Turns a place in the queue into a slot. False if every holder awaits an answer.
    async fn claim(&self, slot: &Slot, connection: &Arc<ConnectionTimer>) -> bool {
        loop {
            // This is made before the attempt, so that no change after it is missed.
            let changed = self.changed.notified();
            match self.try_claim(slot.id, connection) {
                Ok(()) => return true,
                Err(NoSlot::AllBusy) => return false,
                Err(NoSlot::RetryAfter(pause)) => drop(timeout(pause, changed).await),
            }
        }
    }

    fn try_claim(&self, id: u64, connection: &Arc<ConnectionTimer>) -> Result<(), NoSlot> {
        let mut state = self.state.lock();
        // The newest client goes first, since those before it may all have stalled.
        if state.waiting.last() != Some(&id) {
            return Err(NoSlot::RetryAfter(self.displace_after));
        }
        if state.holders.len() >= self.capacity {
            let (stalled_for, index) = state.longest_stall().ok_or(NoSlot::AllBusy)?;
            if stalled_for < self.displace_after {
                return Err(NoSlot::RetryAfter(self.displace_after - stalled_for));
            }
            state.holders.swap_remove(index).connection.displace();
        }
        state.waiting.remove(&id);
        let holder = SlotHolder { id, connection: connection.clone(), acquired_at: Instant::now() };
        state.holders.push(holder);
        self.changed.notify_waiters();
        Ok(())
    }
}

impl PoolState {
    /// The longest time that a holder has kept the server waiting, and that holder's index.
    fn longest_stall(&self) -> Option<(Duration, usize)> {
        let holders = self.holders.iter().enumerate();
        holders.filter_map(|(index, holder)| Some((holder.stalled_for()?, index))).max()
    }
}

impl SlotHolder {
    /// How long the server has waited for this client. Its time in the queue doesn't count.
    fn stalled_for(&self) -> Option<Duration> {
        let since = self.connection.waiting_for_client_since()?;
        Some(since.max(self.acquired_at).elapsed())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.waiting.remove(&self.id);
        state.holders.retain(|holder| holder.id != self.id);
        self.pool.changed.notify_waiters();
    }
}

/// A route's handle on the connection that sends it a body. It is in every request's extensions.
#[derive(Clone)]
pub struct UploadHandle {
    pub(super) timer: Arc<ConnectionTimer>,
    pub(super) large_bodies: Arc<SlotPool>,
}

impl UploadHandle {
    /// Waits for the right to hold a large body, which lasts until the slot is dropped.
    pub async fn large_body_slot(&self) -> Slot {
        self.large_bodies.acquire(&self.timer).await
    }

    /// Notes that the whole body has come. The connection isn't displaced until it has its answer.
    pub fn finish(&self) {
        self.timer.enter(Phase::Answer);
    }
}
