//! A Prometheus endpoint on localhost.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, CONTENT_ENCODING, TRANSFER_ENCODING};
use reqwest::{Client, StatusCode, redirect};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::metrics::prometheus::Samples;
use crate::metrics::{Intake, Observation, quote};

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 5;

pub struct Scraper {
    port: u16,
    path: String,
    http: Option<(Runtime, Client)>,
    next_scrape: Instant,
    pub scraped: Scraped,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scraped {
    samples: Samples,
    answered: bool,
}

enum ScrapeError {
    /// Before training starts and after it ends nothing listens, which is no problem.
    NobodyListens,
    /// The server went away in the middle of a scrape, or speaks no HTTP.
    Broken(String),
    /// The server's answer can't be used.
    Unusable(String),
}

impl From<reqwest::Error> for ScrapeError {
    fn from(error: reqwest::Error) -> Self {
        let cause = anyhow::Chain::new(&error).last().map(ToString::to_string).unwrap_or_default();
        if error.is_connect() {
            Self::NobodyListens
        } else if error.is_timeout() {
            Self::Unusable(format!("its answer takes over {} s", TIMEOUT.as_secs()))
        } else if error.is_redirect() || error.is_builder() {
            Self::Unusable(cause)
        } else {
            Self::Broken(cause)
        }
    }
}

impl Scraper {
    pub fn new(port: u16, path: String, scraped: Scraped) -> Self {
        Self { port, path, http: None, next_scrape: Instant::now(), scraped, problem: None }
    }

    pub fn poll(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        if Instant::now() >= self.next_scrape {
            self.scrape(intake, emit);
        }
    }

    pub fn scrape(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        let start = Instant::now();
        let unreadable =
            |cause| format!("{} can't be read: {cause}", local_url(self.port, &self.path));
        let result = started(&mut self.http, self.port).and_then(|(runtime, client)| {
            runtime.block_on(fetch(
                client,
                &local_url(self.port, &self.path),
                &mut self.scraped.samples,
                intake,
                emit,
            ))
        });
        match result {
            Ok(()) => (self.scraped.answered, self.problem) = (true, None),
            Err(ScrapeError::NobodyListens) => {}
            Err(ScrapeError::Broken(cause)) => {
                self.problem = (!self.scraped.answered).then(|| unreadable(cause))
            }
            Err(ScrapeError::Unusable(cause)) => self.problem = Some(unreadable(cause)),
        }
        // A slow server is left alone for longer, so that it doesn't hold up the collector all the time.
        self.next_scrape = Instant::now() + INTERVAL.max(start.elapsed() * 4);
    }

    pub fn why_nothing(&self) -> String {
        if self.scraped.answered {
            format!(
                "{} served none of the program's own: check the path, and that it is in text format",
                self.url()
            )
        } else {
            format!(
                "nothing ever answered at {}: check the port that the program listens on",
                self.url()
            )
        }
    }

    fn url(&self) -> String {
        local_url(self.port, &self.path)
    }
}

fn local_url(port: u16, path: &str) -> String {
    format!("http://localhost:{port}{path}")
}

/// The runtime and the client, which the first scrape makes.
fn started(
    http: &mut Option<(Runtime, Client)>,
    port: u16,
) -> Result<&(Runtime, Client), ScrapeError> {
    let ready = match http.take() {
        Some(ready) => ready,
        None => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            (runtime.map_err(|error| ScrapeError::Unusable(error.to_string()))?, client(port)?)
        }
    };
    Ok(http.insert(ready))
}

fn client(port: u16) -> reqwest::Result<Client> {
    let same_port = redirect::Policy::custom(move |redirect| {
        let url = redirect.url();
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if !is_local || url.scheme() != "http" || url.port_or_known_default() != Some(port) {
            let target = quote(url.as_str().as_bytes(), 0);
            redirect.error(format!(
                "it redirects to {target}; only plain HTTP on the same port is followed"
            ))
        } else if redirect.previous().len() > MAX_REDIRECTS {
            redirect.error(format!("it redirects more than {MAX_REDIRECTS} times"))
        } else {
            redirect.follow()
        }
    });
    Client::builder()
        // The image has no CA files, and no TLS is spoken.
        .tls_certs_only([])
        .resolve_to_addrs(
            "localhost",
            &[(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        )
        .no_proxy()
        .redirect(same_port)
        // A server of one thread could serve nobody else while a connection is kept open.
        .pool_max_idle_per_host(0)
        .timeout(TIMEOUT)
        .build()
}

async fn fetch(
    client: &Client,
    url: &str,
    samples: &mut Samples,
    intake: &mut Intake,
    emit: &mut impl FnMut(&Observation),
) -> Result<(), ScrapeError> {
    let mut response = client.get(url).header(ACCEPT, "text/plain;version=0.0.4").send().await?;
    if response.status() != StatusCode::OK {
        let answer = format!("{:?} {}", response.version(), response.status());
        return Err(ScrapeError::Unusable(format!(
            "it answers `{answer}`; give the path of its metrics, over plain HTTP"
        )));
    }
    if let Some(coding) =
        response.headers().get(CONTENT_ENCODING).filter(|coding| *coding != "identity")
    {
        let coding = quote(coding.as_bytes(), 0);
        return Err(ScrapeError::Unusable(format!(
            "it answers in the encoding {coding}; serve plain text"
        )));
    }
    let has_marked_end =
        response.content_length().is_some() || response.headers().contains_key(TRANSFER_ENCODING);
    samples.begin_scrape();
    while let Some(chunk) = response.chunk().await? {
        samples.push(&chunk, intake, emit);
    }
    // A body that ends with its connection may have been cut off in its last line.
    if has_marked_end {
        samples.push(b"\n", intake, emit);
    }
    Ok(())
}
