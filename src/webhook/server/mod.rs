//! The server's life: bind, serve, and drain on the first signal.
//!
//! A [`WebhookServer`] runs two [`Listener`]s: one for reviews over HTTPS, and one for health
//! checks and metrics (`ops`). A listener gives each connection a `ConnectionTimer`, which ends it
//! if it is too slow, and a [`Slot`], which bounds how many are open. A route that reads a body
//! reaches both through the request's [`UploadHandle`].

mod listener;
pub mod log;
mod ops;
mod slots;
mod timer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use prometheus_client::registry::Registry;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use self::listener::{ConnectionMetrics, DrainSignals, Listener};
pub use self::slots::{LARGE_BODY_BYTES, Slot, UploadHandle};
pub use self::timer::ConnectionLimits;
use crate::cluster::certs::{CertSource, crypto};

/// How many connections the address for health checks and metrics takes.
const MAX_OPS_CONNECTIONS: usize = 64;

/// The socket addresses that one flag's value stands for, in the order in which they are tried.
#[derive(Clone)]
pub struct ListenAddress(pub Vec<SocketAddr>);

/// A server that is ready to run. Nothing is bound yet.
pub struct WebhookServer {
    pub listen: ListenAddress,
    pub ops_listen: ListenAddress,
    pub certificate: CertSource,
    pub client_cas: Option<RootCertStore>,
    pub limits: ConnectionLimits,
    /// How long to go on accepting connections after the first signal.
    pub drain_delay: Duration,
}

impl WebhookServer {
    /// Serves `router`, and the metrics in `registry`, until TERM or INT and the drain after it.
    /// A second signal ends the drain with an error.
    pub async fn run(self, router: Router, registry: Registry) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut signalled = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let certificate = Arc::new(self.certificate);
        let tls = tls_acceptor(certificate.clone(), self.client_cas)?;
        let socket = bind(&self.listen, "--listen").await?;
        let ops_socket = bind(&self.ops_listen, "--ops-listen").await?;
        let listen = socket.local_addr()?;
        let ops_listen = ops_socket.local_addr()?;

        let drain = DrainSignals::default();
        let metrics = ConnectionMetrics::default();
        // Health checks have slots of their own, so that a full webhook doesn't fail them. Their
        // listener never drains, and its connections are not counted.
        let ops_listener = Listener::new(
            ops::router(registry, metrics.clone(), certificate, drain.clone()),
            None,
            ConnectionLimits { max_open: MAX_OPS_CONNECTIONS, ..self.limits },
            DrainSignals::default(),
            ConnectionMetrics::default(),
        );
        tokio::spawn(ops_listener.serve(ops_socket));
        let listener = Listener::new(router, Some(tls), self.limits, drain.clone(), metrics);
        let serving = tokio::spawn(listener.serve(socket));
        tracing::info!(%listen, %ops_listen, version = env!("CARGO_PKG_VERSION"), "listening");

        signalled().await;
        drain.begun.cancel();
        tracing::info!(delay_seconds = self.drain_delay.as_secs_f64(), "draining");
        let drained = async {
            // API servers go on calling until they learn that this replica is leaving.
            tokio::time::sleep(self.drain_delay).await;
            drain.closing.cancel();
            serving.await
        };
        tokio::select! {
            ended = drained => ended?,
            () = signalled() => bail!("a second signal ended the server before it had drained"),
        }
        tracing::info!("stopped");
        Ok(())
    }
}

/// Binds the first candidate that this machine has. `flag` is for the error message.
async fn bind(address: &ListenAddress, flag: &str) -> Result<TcpListener> {
    let mut bound = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for candidate in &address.0 {
        bound = TcpListener::bind(candidate).await;
        // Only an address family that this machine lacks is a reason to try the next.
        match &bound {
            Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {}
            _ => break,
        }
    }
    let tried: Vec<_> = address.0.iter().map(ToString::to_string).collect();
    bound.with_context(|| format!("can't listen on {}: choose another {flag}", tried.join(" or ")))
}

/// The TLS settings. With `client_cas`, a client must show a certificate from one of them.
fn tls_acceptor(
    certificate: Arc<CertSource>,
    client_cas: Option<RootCertStore>,
) -> Result<TlsAcceptor> {
    let clients = match client_cas {
        Some(roots) => {
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder =
        ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(clients).with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // API servers resume no sessions, and a resumed one would outlive a change of certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
