//! A small HTTP server with one page, `/metrics`. Its memory and its time for a client are bounded.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A client that says nothing gives up its place after this long.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type PageMaker = Arc<dyn Fn() -> String + Send + Sync>;

/// The server runs on a thread of its own, until this is dropped.
pub struct ScrapeEndpoint {
    _ends_when_dropped: oneshot::Sender<Infallible>,
}

impl ScrapeEndpoint {
    /// Listens on the first of `addresses` that can be had.
    pub fn serve(
        addresses: &[SocketAddr],
        make_page: impl Fn() -> String + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(addresses)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let (sender, dropped) = oneshot::channel();
        runtime.spawn(accept_all(listener, Arc::new(make_page)));
        std::thread::Builder::new().spawn(move || runtime.block_on(dropped))?;
        Ok(Self { _ends_when_dropped: sender })
    }
}

async fn accept_all(listener: TcpListener, make_page: PageMaker) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answered = tokio::time::timeout(CONNECTION_TIMEOUT, answer(stream, make_page.clone()));
        tokio::spawn(async move {
            let _ = answered.await;
            drop(place);
        });
    }
}

async fn answer(stream: TcpStream, make_page: PageMaker) -> hyper::Result<()> {
    let respond = service_fn(|request: Request<_>| {
        let response = response_to(request.uri().path(), &make_page);
        async move { Ok::<_, Infallible>(response) }
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    builder.serve_connection(TokioIo::new(stream), respond).await
}

fn response_to(path: &str, make_page: &PageMaker) -> Response<String> {
    if path != "/metrics" {
        let mut response = Response::new("the values are at /metrics\n".to_owned());
        *response.status_mut() = StatusCode::NOT_FOUND;
        return response;
    }
    let mut response = Response::new(make_page());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
    response
}
