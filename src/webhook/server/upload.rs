//! What a route tells the server while it reads a request's body.

use std::sync::Arc;

use super::slots::{Slot, SlotPool};
use super::timer::{ConnectionTimer, Phase};

/// A body past this size needs a slot. That bounds the memory of all connections together.
pub const LARGE_BODY_BYTES: usize = 128 << 10;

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
