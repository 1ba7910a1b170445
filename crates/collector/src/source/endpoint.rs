//! Scrapes a Prometheus endpoint on localhost.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, CONTENT_ENCODING, TRANSFER_ENCODING};
use reqwest::{Client, StatusCode, redirect};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::runtime::Runtime;
use trialtap_metrics::prometheus::Samples;
use trialtap_metrics::{Intake, TextReader, quote};

use super::{Emit, PolledSource};
use crate::outbound;

const INTERVAL: Duration = Duration::from_secs(1);
/// The limit on a whole scrape, from connecting to the end of the body.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REDIRECTS: usize = 5;

/// Scrapes one endpoint about once a second, on the thread that polls it.
pub struct Scraper {
    port: u16,
    path: String,
    /// Made at the first scrape, so that a failure to make it is reported as any other problem is.
    /// The runtime has no threads, and so costs nothing between scrapes.
    http: Option<(Runtime, Client)>,
    next_scrape: Instant,
    scraped: Scraped,
    problem: Option<String>,
}

/// What the scrapes so far have shown. It is saved, so that a restart repeats no value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scraped {
    samples: Samples,
    /// True once a scrape has succeeded.
    answered: bool,
}

/// Why a scrape failed.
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
        if error.is_connect() {
            Self::NobodyListens
        } else if error.is_timeout() {
            Self::Unusable(format!("its answer takes over {} s", TIMEOUT.as_secs()))
        } else if error.is_redirect() || error.is_builder() {
            Self::Unusable(outbound::root_cause(error))
        } else {
            Self::Broken(outbound::root_cause(error))
        }
    }
}

impl PolledSource for Scraper {
    fn poll(&mut self, reader: &mut TextReader, emit: Emit) -> bool {
        if Instant::now() >= self.next_scrape {
            self.scrape(&mut reader.intake, emit);
        }
        false
    }

    fn drain_step(&mut self, reader: &mut TextReader, emit: Emit) -> bool {
        self.scrape(&mut reader.intake, emit);
        false
    }

    fn position(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(&self.scraped)
    }

    fn problem(&self) -> Option<&String> {
        self.problem.as_ref()
    }

    fn why_nothing(&self) -> Option<String> {
        let url = self.url();
        Some(match self.scraped.answered {
            true => format!(
                "{url} served none of the program's own: check the path, and that it is in text \
                 format"
            ),
            false => format!(
                "nothing ever answered at {url}: check the port that the program listens on"
            ),
        })
    }
}

impl Scraper {
    pub fn new(port: u16, path: String, scraped: Scraped) -> Self {
        Self { port, path, http: None, next_scrape: Instant::now(), scraped, problem: None }
    }

    /// Scrapes now, and emits the values that have changed.
    fn scrape(&mut self, intake: &mut Intake, emit: Emit) {
        let start = Instant::now();
        match self.try_scrape(intake, emit) {
            Ok(()) => {
                self.scraped.answered = true;
                self.problem = None;
            }
            Err(ScrapeError::NobodyListens) => {}
            // A server that has worked and now breaks off is ending with its program.
            Err(ScrapeError::Broken(_)) if self.scraped.answered => self.problem = None,
            Err(ScrapeError::Broken(cause) | ScrapeError::Unusable(cause)) => {
                self.problem = Some(format!("{} can't be read: {cause}", self.url()));
            }
        }
        // A slow server is scraped less often, so that it takes a fifth of the time at most.
        self.next_scrape = Instant::now() + INTERVAL.max(start.elapsed() * 4);
    }

    fn try_scrape(&mut self, intake: &mut Intake, emit: Emit) -> Result<(), ScrapeError> {
        let url = self.url();
        let (runtime, client) = match &self.http {
            Some(http) => http,
            None => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let runtime = runtime.map_err(|error| ScrapeError::Unusable(error.to_string()))?;
                self.http.insert((runtime, loopback_client(self.port)?))
            }
        };
        runtime.block_on(fetch(client, &url, &mut self.scraped.samples, intake, emit))
    }

    fn url(&self) -> String {
        format!("http://localhost:{}{}", self.port, self.path)
    }
}

/// A client that reaches only `port` on this machine, whatever redirects or proxy settings say.
fn loopback_client(port: u16) -> reqwest::Result<Client> {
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
        // No TLS is spoken, and the sidecar's image has no CA files to load.
        .tls_certs_only([])
        .resolve_to_addrs(
            "localhost",
            &[(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        )
        .no_proxy()
        .redirect(same_port)
        // No connection is kept open: a single-threaded server could serve nobody else meanwhile.
        .pool_max_idle_per_host(0)
        .timeout(TIMEOUT)
        .build()
}

/// Requests the endpoint once, and passes its body to `samples` as it arrives.
async fn fetch(
    client: &Client,
    url: &str,
    samples: &mut Samples,
    intake: &mut Intake,
    mut emit: Emit<'_>,
) -> Result<(), ScrapeError> {
    let mut response = client.get(url).header(ACCEPT, "text/plain;version=0.0.4").send().await?;
    if response.status() != StatusCode::OK {
        let answer = format!("{:?} {}", response.version(), response.status());
        return Err(ScrapeError::Unusable(format!(
            "it answers `{answer}`; give the path of its metrics, over plain HTTP"
        )));
    }
    if let Some(coding) = response.headers().get(CONTENT_ENCODING)
        && coding != "identity"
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
        samples.push(&chunk, intake, &mut emit);
    }
    // A last line with no line break counts only if the body is known to be whole. One that just
    // ends with its connection may have been cut off in mid-number.
    if has_marked_end {
        samples.push(b"\n", intake, &mut emit);
    }
    Ok(())
}
