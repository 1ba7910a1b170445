//! What a route tells the server while it reads a request's body.

use std::sync::Arc;

use super::pace::{Pace, Phase};
use super::seats::{Seat, Seats};

/// Past this size bodies take turns. That bounds the memory of all connections together.
pub const LARGE_BODY_BYTES: usize = 128 << 10;

/// An extension of every request.
#[derive(Clone)]
pub struct Upload {
    pub(super) connection: Arc<Pace>,
    pub(super) large_bodies: Arc<Seats>,
}

impl Upload {
    /// Waits for a turn to hold a large body, which lasts until it is dropped.
    pub async fn large_body_turn(&self) -> Seat {
        self.large_bodies.wait(&self.connection).await
    }

    /// The client has sent all, so its connection is not displaced until it has its answer.
    pub fn finish(&self) {
        self.connection.enter(Phase::Answer);
    }
}
