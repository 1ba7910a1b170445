//! Limited things that clients hold, such as the places for connections.
//!
//! The server can't tell the API server from other clients. So when all seats are taken, the client that has kept the
//! server waiting for longest loses its connection, and one that stalls or idles can't shut the API server out.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::pace::Pace;

pub struct Seats {
    capacity: usize,
    /// How long a holder may keep the server waiting while another client wants a seat.
    patience: Duration,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Each holder's ticket and connection, and when it got its seat.
    holders: Vec<(u64, Arc<Pace>, Instant)>,
    waiting: BTreeSet<u64>,
    tickets_given: u64,
}

/// A seat, or a place in the queue for one, until it is dropped.
pub struct Seat {
    seats: Arc<Seats>,
    ticket: u64,
}

enum Refusal {
    /// A holder may have run out of patience after this time.
    NotYet(Duration),
    /// The server itself is at work for every holder.
    AllBusy,
}

impl Seats {
    pub fn new(capacity: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self { capacity, patience, state: Mutex::default(), changed: Notify::new() })
    }

    /// Waits while a holder may yet be displaced. `None` if the server itself is at work for all of them.
    pub async fn take(self: &Arc<Self>, client: &Arc<Pace>) -> Option<Seat> {
        let seat = self.enqueue();
        self.claim(&seat, client).await.then_some(seat)
    }

    /// Waits for as long as it takes.
    pub async fn wait(self: &Arc<Self>, client: &Arc<Pace>) -> Seat {
        let seat = self.enqueue();
        while !self.claim(&seat, client).await {
            let _ = timeout(self.patience, self.changed.notified()).await;
        }
        seat
    }

    fn enqueue(self: &Arc<Self>) -> Seat {
        let mut state = self.state();
        state.tickets_given += 1;
        let ticket = state.tickets_given;
        state.waiting.insert(ticket);
        Seat { seats: self.clone(), ticket }
    }

    async fn claim(&self, seat: &Seat, client: &Arc<Pace>) -> bool {
        loop {
            let changed = self.changed.notified();
            match self.try_seat(seat.ticket, client) {
                Ok(()) => return true,
                Err(Refusal::AllBusy) => return false,
                Err(Refusal::NotYet(pause)) => drop(timeout(pause, changed).await),
            }
        }
    }

    fn try_seat(&self, ticket: u64, client: &Arc<Pace>) -> Result<(), Refusal> {
        let mut state = self.state();
        // The newest client goes first, since those before it may all have stalled.
        if state.waiting.last() != Some(&ticket) {
            return Err(Refusal::NotYet(self.patience));
        }
        if state.holders.len() >= self.capacity {
            let waits =
                state.holders.iter().enumerate().filter_map(|(index, (_, holder, seated))| {
                    Some((holder.waiting_since()?.max(*seated).elapsed(), index))
                });
            let (longest, index) = waits.max().ok_or(Refusal::AllBusy)?;
            if longest < self.patience {
                return Err(Refusal::NotYet(self.patience - longest));
            }
            let (_, displaced, _) = state.holders.swap_remove(index);
            displaced.displace();
        }
        state.waiting.remove(&ticket);
        state.holders.push((ticket, client.clone(), Instant::now()));
        self.changed.notify_waiters();
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.seats.state();
        state.waiting.remove(&self.ticket);
        state.holders.retain(|(ticket, ..)| *ticket != self.ticket);
        self.seats.changed.notify_waiters();
    }
}
