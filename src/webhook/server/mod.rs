//! The server's life: bind, serve, and drain on the first signal.

mod listener;
pub mod log;
mod ops;
mod pace;
mod seats;
mod upload;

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

use self::listener::{Drain, Listener, Metrics};
pub use self::seats::Seat;
pub use self::upload::{LARGE_BODY_BYTES, Upload};
use crate::cluster::certs::{Identity, crypto};

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
}

/// Socket addresses to try, in order.
#[derive(Clone)]
pub struct Address(pub Vec<SocketAddr>);

pub struct Server {
    pub listen: Address,
    pub ops_listen: Address,
    pub identity: Identity,
    pub client_cas: Option<RootCertStore>,
    pub limits: Limits,
    pub drain_delay: Duration,
}

impl Server {
    pub async fn run(self, router: Router, registry: Registry) -> Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let identity = Arc::new(self.identity);
        let tls = acceptor(identity.clone(), self.client_cas)?;
        let (socket, ops_socket) =
            (bind(&self.listen, "--listen").await?, bind(&self.ops_listen, "--ops-listen").await?);
        let (listen, ops_listen) = (socket.local_addr()?, ops_socket.local_addr()?);

        let (drain, metrics) = (Drain::default(), Metrics::default());
        let ops = ops::router(registry, metrics.clone(), identity, drain.clone());
        // The ops address has places of its own, and answers to the very end.
        let ops_limits = Limits { connections: 64, ..self.limits };
        tokio::spawn(
            Listener::new(ops, None, ops_limits, Drain::default(), Metrics::default())
                .serve(ops_socket),
        );
        let serving = tokio::spawn(
            Listener::new(router, Some(tls), self.limits, drain.clone(), metrics).serve(socket),
        );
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

async fn bind(address: &Address, flag: &str) -> Result<TcpListener> {
    let mut bound = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for candidate in &address.0 {
        bound = TcpListener::bind(candidate).await;
        // Only an address family that this machine lacks is a reason to try the next.
        if bound.as_ref().err().is_none_or(|error| error.kind() == std::io::ErrorKind::AddrInUse) {
            break;
        }
    }
    let tried: Vec<_> = address.0.iter().map(ToString::to_string).collect();
    bound.with_context(|| format!("can't listen on {}: choose another {flag}", tried.join(" or ")))
}

fn acceptor(identity: Arc<Identity>, client_cas: Option<RootCertStore>) -> Result<TlsAcceptor> {
    let clients = match client_cas {
        Some(roots) => {
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder =
        ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(clients).with_cert_resolver(identity);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // API servers resume no sessions, and a resumed one would outlive a change of certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
