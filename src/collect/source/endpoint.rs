//! A Prometheus endpoint on localhost.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::metrics::prometheus::Samples;
use crate::metrics::{Intake, Observation, quote};

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HEAD_BYTES: u64 = 64 << 10;

pub struct Scraper {
    port: u16,
    path: String,
    next_scrape: Instant,
    pub scraped: Scraped,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scraped {
    samples: Samples,
    answered: bool,
}

impl Scraper {
    pub fn new(port: u16, path: String, scraped: Scraped) -> Self {
        Self { port, path, next_scrape: Instant::now(), scraped, problem: None }
    }

    pub fn poll(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        if Instant::now() >= self.next_scrape {
            self.scrape(intake, emit);
        }
    }

    pub fn scrape(&mut self, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) {
        let start = Instant::now();
        let connect = |ip: IpAddr| TcpStream::connect_timeout(&(ip, self.port).into(), TIMEOUT / 4);
        // Before training starts and after it ends nothing listens, which is no problem.
        if let Ok(stream) = connect(Ipv4Addr::LOCALHOST.into()).or_else(|_| connect(Ipv6Addr::LOCALHOST.into())) {
            let result = self.fetch(Timed { stream, deadline: start + TIMEOUT }, intake, emit);
            self.scraped.answered |= result.is_ok();
            // Nor is a server that goes away in the middle of a scrape.
            let lasting = |error: &io::Error| !self.scraped.answered || error.kind() == io::ErrorKind::Other;
            self.problem = result.err().filter(lasting).map(|error| format!("{} can't be read: {error}", self.url()));
        }
        // A slow server is left alone for longer, so that it doesn't hold up the collector all the time.
        self.next_scrape = Instant::now() + INTERVAL.max(start.elapsed() * 4);
    }

    pub fn why_nothing(&self) -> String {
        if self.scraped.answered {
            format!("{} served none of the program's own: check the path, and that it is in text format", self.url())
        } else {
            format!("nothing ever answered at {}: check the port that the program listens on", self.url())
        }
    }

    fn url(&self) -> String {
        format!("http://localhost:{}{}", self.port, self.path)
    }

    fn fetch(&mut self, mut timed: Timed, intake: &mut Intake, emit: &mut impl FnMut(&Observation)) -> io::Result<()> {
        // With HTTP/1.0 the body is never chunked, and the server closes the connection after it.
        let Self { port, path, .. } = self;
        let request =
            format!("GET {path} HTTP/1.0\r\nHost: localhost:{port}\r\nAccept: text/plain;version=0.0.4\r\n\r\n");
        timed.stream.set_write_timeout(Some(TIMEOUT))?;
        timed.stream.write_all(request.as_bytes())?;
        let mut reply = BufReader::new(timed);
        let length = read_head(&mut reply)?;
        let mut body = reply.take(length.unwrap_or(u64::MAX));
        self.scraped.samples.begin_scrape();
        while let bytes @ [_, ..] = body.fill_buf()? {
            self.scraped.samples.push(bytes, intake, emit);
            let length = bytes.len();
            body.consume(length);
        }
        // Only a declared length shows that a last line with no end is whole.
        if body.limit() == 0 {
            self.scraped.samples.push(b"\n", intake, emit);
        }
        Ok(())
    }
}

/// The declared length of the body.
fn read_head(reply: &mut impl BufRead) -> io::Result<Option<u64>> {
    let mut lines = reply.take(MAX_HEAD_BYTES).split(b'\n');
    let status = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    if !status.starts_with(b"HTTP/") || status.trim_ascii().split(|byte| *byte == b' ').nth(1) != Some(b"200") {
        let answer = quote(&status, 0);
        return Err(io::Error::other(format!("it answers {answer}; give the path of its metrics, over plain HTTP")));
    }
    let mut length = None;
    for line in lines {
        let line = String::from_utf8_lossy(&line?).to_ascii_lowercase();
        match line.split_once(':').map(|(name, value)| (name, value.trim())) {
            None => return Ok(length),
            Some(("content-length", value)) => length = value.parse().ok(),
            // A chunk's size could land in the middle of a number.
            Some(("transfer-encoding" | "content-encoding", coding)) if coding != "identity" => {
                let coding = quote(coding.as_bytes(), 0);
                return Err(io::Error::other(format!("it answers an HTTP/1.0 request as {coding}; serve plain text")));
            }
            Some(_) => {}
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// One deadline for all the reads of a reply.
struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let late = || io::Error::other(format!("its answer takes over {} s", TIMEOUT.as_secs()));
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.stream.set_read_timeout(Some(left.ok_or_else(late)?))?;
        self.stream.read(buffer).map_err(|error| if error.kind() == io::ErrorKind::WouldBlock { late() } else { error })
    }
}
