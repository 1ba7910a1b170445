//! The time that a connection may spend on each part of a request.
//!
//! hyper has one timer for both the wait for a request and its headers. API servers keep idle connections for long,
//! and must be the ones to close them, while headers should come at once.

use std::io;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Limits;

/// For the body, and again for the answer. No API server waits for more than 30 s.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(31);

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Headers,
    Body,
    Answer,
    Idle,
}

pub struct Pace {
    limits: Limits,
    current: Mutex<(Phase, Instant)>,
    displaced: CancellationToken,
}

impl Pace {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            current: Mutex::new((Phase::Headers, Instant::now())),
            displaced: CancellationToken::new(),
        }
    }

    fn current(&self) -> MutexGuard<'_, (Phase, Instant)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self, phase: Phase) {
        *self.current() = (phase, Instant::now());
    }

    /// Since when the server has been waiting for the client. `None` while it is the other way round.
    pub fn waiting_since(&self) -> Option<Instant> {
        let (phase, since) = *self.current();
        (phase != Phase::Answer).then_some(since)
    }

    /// Ends the connection, to make room for another.
    pub fn displace(&self) {
        self.displaced.cancel();
    }

    /// Runs the connection. `None` if it was displaced.
    pub async fn unless_displaced<T>(&self, connection: impl Future<Output = T>) -> Option<T> {
        self.displaced.run_until_cancelled(connection).await
    }

    /// Ends when a phase has taken too long. A change of phase needn't touch the timer, which never sleeps for
    /// longer than the shortest phase may last.
    pub async fn overdue(&self) -> Phase {
        let Limits { header_timeout, idle_timeout, .. } = self.limits;
        let shortest = header_timeout.min(idle_timeout).min(REQUEST_TIMEOUT);
        loop {
            let (phase, since) = *self.current();
            let allowed = match phase {
                Phase::Headers => header_timeout,
                Phase::Body | Phase::Answer => REQUEST_TIMEOUT,
                Phase::Idle => idle_timeout,
            };
            let left = allowed.saturating_sub(since.elapsed());
            if left.is_zero() {
                return phase;
            }
            sleep_until(Instant::now() + left.min(shortest)).await;
        }
    }
}

/// A stream whose first byte after a pause starts the time for headers.
pub struct Paced<'a, S> {
    pub stream: &'a mut S,
    pub pace: &'a Pace,
}

impl<S: AsyncRead + Unpin> AsyncRead for Paced<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut *self.stream).poll_read(cx, buffer);
        if polled.is_ready() && self.pace.current().0 == Phase::Idle {
            self.pace.enter(Phase::Headers);
        }
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Paced<'_, S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(cx)
    }
}
