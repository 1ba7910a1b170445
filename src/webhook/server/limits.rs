//! The limits that the operator can set on connections.

use std::time::Duration;

/// How many connections one socket may have, and how long each may keep the server waiting.
#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    pub max_open: usize,
    /// For the TLS handshake, and again for each request's headers.
    pub header_timeout: Duration,
    /// For the pause between an answer and the next request.
    pub idle_timeout: Duration,
}
