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

use super::Limits;
use super::pace::{Pace, Paced, Phase, REQUEST_TIMEOUT};
use super::seats::Seats;
use super::upload::{LARGE_BODY_BYTES, Upload};

const MAX_HEADER_BYTES: usize = 16 << 10;
const LARGE_BODIES_AT_ONCE: usize = 4;
/// How long a large body may take while another waits. An API server sends its largest in a fraction of that.
const LARGE_BODY_PATIENCE: Duration = Duration::from_millis(500);
/// How long a connection is safe from being displaced by a new one. No connection is accepted meanwhile.
const CONNECTION_PATIENCE: Duration = Duration::from_millis(100);
/// How long a new connection waits for a place while the others are all in use.
const PLACE_WAIT: Duration = Duration::from_secs(1);
/// Connections past the limit that are told why. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 32;
/// How long a refused client gets to read the answer: closing on bytes that it has sent would reset the connection.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Metrics {
    pub open: Gauge,
    pub refused: Family<[(&'static str, &'static str); 1], Counter>,
}

/// The steps of stopping, in order.
#[derive(Clone, Default)]
pub struct Drain {
    /// Answers close their connections, so that clients move to other replicas.
    pub begun: CancellationToken,
    /// No connection is accepted and idle ones are closed.
    pub closing: CancellationToken,
}

pub struct Listener {
    router: Router,
    tls: Option<TlsAcceptor>,
    limits: Limits,
    drain: Drain,
    metrics: Metrics,
    large_bodies: Arc<Seats>,
}

impl Listener {
    pub fn new(
        router: Router,
        tls: Option<TlsAcceptor>,
        limits: Limits,
        drain: Drain,
        metrics: Metrics,
    ) -> Self {
        // Without this, axum builds each handler's service anew for every request.
        let router = router.with_state(());
        Self {
            router,
            tls,
            limits,
            drain,
            metrics,
            large_bodies: Seats::new(LARGE_BODIES_AT_ONCE, LARGE_BODY_PATIENCE),
        }
    }

    /// Ends once the drain is closing and the last request has its answer.
    pub async fn serve(self, socket: TcpListener) {
        let (this, connections) = (Arc::new(self), TaskTracker::new());
        let places = Seats::new(this.limits.connections, CONNECTION_PATIENCE);
        while let Some(accepted) = this.drain.closing.run_until_cancelled(socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let pace = Arc::new(Pace::new(this.limits));
            let place = timeout(PLACE_WAIT, places.take(&pace)).await.ok().flatten();
            if place.is_none() {
                this.count_refusal("too-many-connections");
                if connections.len() >= this.limits.connections + REFUSALS_AT_ONCE {
                    continue;
                }
            }
            let this = this.clone();
            connections.spawn(async move {
                this.metrics.open.inc();
                if pace
                    .unless_displaced(this.connection(stream, &pace, place.is_some()))
                    .await
                    .is_none()
                {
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

    async fn connection(&self, stream: TcpStream, pace: &Arc<Pace>, has_place: bool) {
        let _ = stream.set_nodelay(true);
        let Some(tls) = &self.tls else { return self.requests(stream, pace, has_place).await };
        let peer = stream.peer_addr().ok().map(|peer| peer.to_string());
        let handshake = timeout(self.limits.header_timeout, tls.accept(stream));
        match self.drain.closing.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.requests(stream, pace, has_place).await,
            Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                self.count_refusal("handshake");
                tracing::warn!(peer, %error, "TLS handshake failed");
            }
            Some(Err(_)) => self.count_refusal("timeout"),
            // A port check, or a client that no longer needs the connection.
            Some(Ok(Err(_))) | None => {}
        }
    }

    async fn requests(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        pace: &Arc<Pace>,
        has_place: bool,
    ) {
        pace.enter(Phase::Headers);
        let (status, cause) = if has_place {
            let overdue = self.until_overdue(&mut stream, pace).await;
            let (part, allowed) = match overdue {
                Some(Phase::Headers) => ("the headers", self.limits.header_timeout),
                Some(Phase::Body | Phase::Answer) => ("the request", REQUEST_TIMEOUT),
                Some(Phase::Idle) | None => return linger(stream, "").await,
            };
            self.count_refusal("timeout");
            ("408 Request Timeout", format!("{part} took more than {allowed:?}\n"))
        } else {
            let limit = self.limits.connections;
            (
                "503 Service Unavailable",
                format!("{limit} connections are open already: see --max-connections\n"),
            )
        };
        let headers = format!(
            "connection: close\r\ncontent-type: text/plain\r\ncontent-length: {}",
            cause.len()
        );
        linger(stream, &format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{cause}")).await;
    }

    /// Answers requests until the connection ends, or gives the phase that took too long.
    async fn until_overdue(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        pace: &Arc<Pace>,
    ) -> Option<Phase> {
        let answer = service_fn(|mut request: hyper::Request<Incoming>| async move {
            pace.enter(Phase::Body);
            request.extensions_mut().insert(Upload {
                connection: pace.clone(),
                large_bodies: self.large_bodies.clone(),
            });
            let mut response = self.router.clone().oneshot(request).await?;
            if self.drain.begun.is_cancelled() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            pace.enter(Phase::Idle);
            Ok::<_, Infallible>(response)
        });
        let mut connection = pin!(
            http1::Builder::new()
                .header_read_timeout(None)
                .max_header_size(MAX_HEADER_BYTES)
                .max_buf_size(LARGE_BODY_BYTES)
                .serve_connection(TokioIo::new(Paced { stream, pace }), answer)
        );
        let mut overdue = pin!(pace.overdue());
        tokio::select! {
            biased;
            _ = &mut connection => return None,
            phase = &mut overdue => return Some(phase),
            () = self.drain.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        tokio::select! {
            _ = connection => None,
            phase = overdue => Some(phase),
        }
    }
}

async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin, last_words: &str) {
    let close = async {
        stream.write_all(last_words.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, close).await;
}
