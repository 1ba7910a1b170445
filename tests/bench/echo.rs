//! The benchmark's floor for admissions: answers each request with its own body, over the server's
//! own stack of axum, hyper and rustls, and with as many threads.
//!
//! usage: echo HOST:PORT CERT_DIR

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use axum::Router;
use axum::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let [_, address, certs] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: echo HOST:PORT CERT_DIR");
    };
    let certificate = CertificateDer::from_pem_file(Path::new(certs).join("tls.crt"))?;
    let key = PrivateKeyDer::from_pem_file(Path::new(certs).join("tls.key"))?;
    #[allow(deprecated, reason = "the server uses ring too")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let router = Router::new().fallback(async |body: Bytes| body);
    let listener = TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, acceptor.clone(), router.clone()));
    }
}

async fn serve(stream: TcpStream, acceptor: TlsAcceptor, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    let service = service_fn(|request| router.clone().oneshot(request));
    Ok(http1::Builder::new().serve_connection(stream, service).await?)
}
