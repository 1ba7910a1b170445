//! The time that a connection may spend on each part of a request.
//!
//! hyper has one timer for both the wait for a request and its headers, and these need two. API
//! servers keep idle connections for long and must be the ones to close them, while headers should
//! come at once.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// The time allowed for the body, and again for the answer. No API server waits for more than 30 s.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(31);

/// How many connections one socket may have, and how long each may keep the server waiting.
#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    pub max_open: usize,
    /// For the TLS handshake, and again for each request's headers.
    pub header_timeout: Duration,
    /// For the pause between an answer and the next request.
    pub idle_timeout: Duration,
}

/// What a connection is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The TLS handshake, or the rest of a request's headers.
    Headers,
    /// The rest of a request's body.
    Body,
    /// The server's answer. This is the only phase in which the client waits for the server.
    Answer,
    /// The next request.
    Idle,
}

/// One connection's phase and when it began. Through it, a connection can also be ended early.
pub struct ConnectionTimer {
    limits: ConnectionLimits,
    current: Mutex<(Phase, Instant)>,
    displaced: CancellationToken,
}

impl ConnectionTimer {
    pub fn new(limits: ConnectionLimits) -> Self {
        Self {
            limits,
            current: Mutex::new((Phase::Headers, Instant::now())),
            displaced: CancellationToken::new(),
        }
    }

    pub fn enter(&self, phase: Phase) {
        *self.current.lock() = (phase, Instant::now());
    }

    /// Since when the server has waited for the client. `None` while the client awaits an answer.
    pub fn waiting_for_client_since(&self) -> Option<Instant> {
        let (phase, since) = *self.current.lock();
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

    /// Returns when a phase has taken too long, with that phase.
    ///
    /// This never sleeps for longer than the shortest phase may last. So [`Self::enter`], which
    /// runs several times a request, need not wake it.
    pub async fn overdue(&self) -> Phase {
        let ConnectionLimits { header_timeout, idle_timeout, .. } = self.limits;
        let shortest = header_timeout.min(idle_timeout).min(REQUEST_TIMEOUT);
        loop {
            let (phase, since) = *self.current.lock();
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

/// A stream that moves its timer from `Idle` to `Headers` at the first byte of a request.
pub struct TimedStream<'a, S> {
    pub stream: &'a mut S,
    pub timer: &'a ConnectionTimer,
}

impl<S: AsyncRead + Unpin> AsyncRead for TimedStream<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut *self.stream).poll_read(cx, buffer);
        if polled.is_ready() && self.timer.current.lock().0 == Phase::Idle {
            self.timer.enter(Phase::Headers);
        }
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TimedStream<'_, S> {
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
