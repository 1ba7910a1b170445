//! The Prometheus sink: serves the latest values on the port of the setting `export-port`.
//!
//! It keeps the [`LatestValues`] up to date, which `gauges` turns into the page that `endpoint`
//! serves.

mod endpoint;
mod gauges;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use trialtap_core::finding::{Destination, Finding, FindingCode};
use trialtap_core::spec::Host;
use trialtap_core::usage::UsageReport;
use trialtap_rundir::{Attempt, Entry};

use super::{Batch, Checkpoint, RetryableError, Sink, SinkKind, Update};
use endpoint::ScrapeEndpoint;
use gauges::LatestValues;

pub const KIND: SinkKind = SinkKind::new("prometheus", Destination::Prometheus, |setup, _| {
    Some(Box::new(PrometheusSink {
        port: setup.spec.export_port?,
        host: setup.spec.host,
        attempt: setup.attempt.clone(),
        latest: Arc::new(Mutex::new(LatestValues::new(Arc::new(setup.summary.clone())))),
        endpoint: None,
        last_error: None,
    }))
});

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The sink of the previous attempt lets go of the port a moment after this one has begun.
const FIRST_TRIES: u32 = 10;
const FIRST_TRIES_PAUSE: Duration = Duration::from_millis(30);

struct PrometheusSink {
    port: u16,
    host: Host,
    attempt: Attempt,
    latest: Arc<Mutex<LatestValues>>,
    endpoint: Option<ScrapeEndpoint>,
    /// Why the port could not be opened at the latest try.
    last_error: Option<io::Error>,
}

impl Sink for PrometheusSink {
    fn write(&mut self, batch: &Batch) -> Result<(), RetryableError> {
        let mut latest = self.latest.lock();
        batch.block.rows().for_each(|row| latest.note(&row));
        Ok(())
    }

    fn show(&mut self, update: &Update) -> Option<Duration> {
        self.latest.lock().summary = update.summary.clone();
        if self.endpoint.is_none() {
            self.open_port();
        }
        self.last_error.as_ref().map(|_| RETRY_INTERVAL)
    }

    /// The latest values are only in memory, so a restarted sink reads the whole record again.
    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { held_from: Some(0), ..Checkpoint::default() }
    }

    fn needs_checkpoint(&mut self) -> bool {
        false
    }

    fn findings(&self) -> Vec<Finding> {
        let Some(error) = &self.last_error else { return Vec::new() };
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "another program has it".to_owned(),
            _ => error.to_string(),
        };
        let port = self.port;
        let message = format!(
            "the values are not served on port {port}, since {cause}: choose another `export-port`"
        );
        vec![Finding::new(FindingCode::ExportPortUnavailable, message)]
    }
}

impl PrometheusSink {
    fn open_port(&mut self) {
        let mut opened = self.listen();
        for _ in 1..FIRST_TRIES {
            if opened.is_ok() || self.last_error.is_some() {
                break;
            }
            std::thread::sleep(FIRST_TRIES_PAUSE);
            opened = self.listen();
        }
        self.last_error = opened.map(|endpoint| self.endpoint = Some(endpoint)).err();
    }

    /// On a person's own machine, the values are shown only to that machine.
    fn listen(&self) -> io::Result<ScrapeEndpoint> {
        let addresses: &[SocketAddr] = match self.host {
            // The first takes IPv4 too. The second is for a node that has no IPv6.
            Host::Pod => &[
                (Ipv6Addr::UNSPECIFIED, self.port).into(),
                (Ipv4Addr::UNSPECIFIED, self.port).into(),
            ],
            Host::Local => &[(Ipv4Addr::LOCALHOST, self.port).into()],
        };
        let (latest, attempt) = (self.latest.clone(), self.attempt.clone());
        ScrapeEndpoint::serve(addresses, move || {
            let usage: Option<UsageReport> = attempt.read_json(Entry::Usage).ok().flatten();
            latest.lock().to_page(usage.map(|it| it.latest), Timestamp::now())
        })
    }
}
