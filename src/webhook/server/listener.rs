//! One listening socket and its connections: limits, handshakes and draining.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::slots::{LARGE_BODY_BYTES, SlotPool, UploadHandle};
use super::timer::{ConnectionLimits, ConnectionTimer, Phase, REQUEST_TIMEOUT, TimedStream};

const MAX_HEADER_BYTES: usize = 16 << 10;
const LARGE_BODIES_AT_ONCE: usize = 4;
/// How long a large body may take while another waits. An API server needs a fraction of that.
const DISPLACE_LARGE_BODY_AFTER: Duration = Duration::from_millis(500);
/// How long a connection may stall or idle before a new one can displace it. It is short because no
/// further connection is accepted while the new one waits.
const DISPLACE_CONNECTION_AFTER: Duration = Duration::from_millis(100);
/// How long a new connection waits for a slot while the others are all in use.
const SLOT_WAIT: Duration = Duration::from_secs(1);
/// How many connections past the limit are told why they are refused. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 32;
/// How long a client gets to read its last answer. Closing a socket with unread bytes would reset
/// the connection, and the answer might be lost.
const LINGER: Duration = Duration::from_secs(1);

/// The Prometheus metrics of one listener.
#[derive(Clone, Default)]
pub struct ConnectionMetrics {
    pub open: Gauge,
    pub refused: Family<[(&'static str, &'static str); 1], Counter>,
}

/// The two steps of shutting down, in order. Each token is cancelled when its step begins.
#[derive(Clone, Default)]
pub struct DrainSignals {
    /// Answers close their connections, so that clients move to other replicas.
    pub begun: CancellationToken,
    /// No connection is accepted and idle ones are closed.
    pub closing: CancellationToken,
}

/// Serves a router on one socket, over TLS or without.
pub struct Listener {
    router: Router,
    tls: Option<TlsAcceptor>,
    limits: ConnectionLimits,
    drain: DrainSignals,
    metrics: ConnectionMetrics,
    large_bodies: Arc<SlotPool>,
}

impl Listener {
    pub fn new(
        router: Router,
        tls: Option<TlsAcceptor>,
        limits: ConnectionLimits,
        drain: DrainSignals,
        metrics: ConnectionMetrics,
    ) -> Self {
        // Without this, axum builds each handler's service anew for every request.
        let router = router.with_state(());
        Self {
            router,
            tls,
            limits,
            drain,
            metrics,
            large_bodies: SlotPool::new(LARGE_BODIES_AT_ONCE, DISPLACE_LARGE_BODY_AFTER),
        }
    }

    /// Accepts connections. Returns once the drain is closing and the last request has its answer.
    pub async fn serve(self, socket: TcpListener) {
        let this = Arc::new(self);
        let connections = TaskTracker::new();
        let slots = SlotPool::new(this.limits.max_open, DISPLACE_CONNECTION_AFTER);
        while let Some(accepted) = this.drain.closing.run_until_cancelled(socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let timer = Arc::new(ConnectionTimer::new(this.limits));
            let slot = timeout(SLOT_WAIT, slots.acquire_unless_busy(&timer)).await.ok().flatten();
            if slot.is_none() {
                this.count_refusal("too-many-connections");
                if connections.len() >= this.limits.max_open + REFUSALS_AT_ONCE {
                    continue;
                }
            }
            let this = this.clone();
            connections.spawn(async move {
                this.metrics.open.inc();
                let has_slot = slot.is_some();
                let served = timer.unless_displaced(this.serve_tcp(stream, &timer, has_slot)).await;
                if served.is_none() {
                    this.count_refusal("displaced");
                }
                this.metrics.open.dec();
            });
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }

    fn count_refusal(&self, reason: &'static str) {
        self.metrics.refused.get_or_create(&[("reason", reason)]).inc();
    }

    /// Serves one connection, from its TLS handshake if this listener has TLS.
    async fn serve_tcp(&self, stream: TcpStream, timer: &Arc<ConnectionTimer>, has_slot: bool) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return self.serve_http(stream, timer, has_slot).await };
        let peer = stream.peer_addr().ok().map(|peer| peer.to_string());
        let handshake = timeout(self.limits.header_timeout, tls.accept(stream));
        let Some(handshake) = self.drain.closing.run_until_cancelled(handshake).await else {
            return;
        };
        match handshake {
            Ok(Ok(stream)) => self.serve_http(stream, timer, has_slot).await,
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                self.count_refusal("handshake");
                tracing::warn!(peer, %error, "TLS handshake failed");
            }
            // The client has gone: it was a port check, or no longer needs the connection.
            Ok(Err(_)) => {}
            Err(_elapsed) => self.count_refusal("timeout"),
        }
    }

    /// Answers a connection's requests, or tells it that it has no slot or was too slow.
    async fn serve_http(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        timer: &Arc<ConnectionTimer>,
        has_slot: bool,
    ) {
        timer.enter(Phase::Headers);
        if !has_slot {
            let limit = self.limits.max_open;
            let cause = format!("{limit} connections are open already: see --max-connections\n");
            return refuse(stream, "503 Service Unavailable", &cause).await;
        }
        let overdue = self.answer_requests(&mut stream, timer).await;
        let (part, allowed) = match overdue {
            Some(Phase::Headers) => ("the headers", self.limits.header_timeout),
            Some(Phase::Body | Phase::Answer) => ("the request", REQUEST_TIMEOUT),
            Some(Phase::Idle) | None => return close_with(stream, "").await,
        };
        self.count_refusal("timeout");
        let cause = format!("{part} took more than {allowed:?}\n");
        refuse(stream, "408 Request Timeout", &cause).await;
    }

    /// Answers requests until the connection ends. If a phase takes too long, returns that phase.
    async fn answer_requests(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        timer: &Arc<ConnectionTimer>,
    ) -> Option<Phase> {
        let answer = service_fn(|mut request: hyper::Request<Incoming>| async move {
            timer.enter(Phase::Body);
            request.extensions_mut().insert(UploadHandle {
                timer: timer.clone(),
                large_bodies: self.large_bodies.clone(),
            });
            let mut response = self.router.clone().oneshot(request).await?;
            if self.drain.begun.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            timer.enter(Phase::Idle);
            Ok::<_, Infallible>(response)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .header_read_timeout(None)
                .max_header_size(MAX_HEADER_BYTES)
                .max_buf_size(LARGE_BODY_BYTES)
                .serve_connection(TokioIo::new(TimedStream { stream, timer }), answer)
        );
        let mut overdue = pin!(timer.overdue());
        tokio::select! {
            biased;
            _ = &mut connection => return None,
            phase = &mut overdue => return Some(phase),
            () = self.drain.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        // The server is closing, and a request that is under way may still finish.
        tokio::select! {
            _ = connection => None,
            phase = overdue => Some(phase),
        }
    }
}

/// Sends an error as a whole HTTP response, where hyper doesn't have the connection, and closes it.
async fn refuse(stream: impl AsyncRead + AsyncWrite + Unpin, status: &str, cause: &str) {
    let length = cause.len();
    let response = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: text/plain\r\n\
         content-length: {length}\r\n\r\n{cause}"
    );
    close_with(stream, &response).await;
}

/// Sends `last_words`, and discards what the client sends until it closes or [`LINGER`] is over.
async fn close_with(mut stream: impl AsyncRead + AsyncWrite + Unpin, last_words: &str) {
    let close = async {
        stream.write_all(last_words.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, close).await;
}
