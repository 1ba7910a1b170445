//! A client that sends exactly the bytes it is given, when it is given them.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::server::Server;

pub struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Connection {
    pub fn open(server: &Server) -> Self {
        Self::open_to(server.address, "localhost", &std::fs::read(&server.ca).unwrap())
    }

    #[allow(deprecated, reason = "ring is the project's only crypto back end")]
    pub fn open_to(address: SocketAddr, name: &'static str, ca_pem: &[u8]) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca_pem).unwrap()).unwrap();
        let config =
            Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
        let mut tls = ClientConnection::new(config, name.try_into().unwrap()).unwrap();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.set_nodelay(true).unwrap();
        tls.complete_io(&mut socket).unwrap();
        Self(BufReader::new(StreamOwned::new(tls, socket)))
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    /// Sends to a server that may have closed the connection already.
    pub fn offer(&mut self, text: &str) {
        let _ = self.0.get_mut().write_all(text.as_bytes());
    }

    /// The next answer, head and body.
    pub fn answer(&mut self) -> String {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut text).unwrap(), 0, "closed after {text:?}");
        }
        let length =
            text.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        self.0.by_ref().take(length.unwrap_or(0)).read_to_string(&mut text).unwrap();
        text
    }

    /// Sends a review and asserts that it is answered.
    #[track_caller]
    pub fn admit(&mut self, uid: &str) -> String {
        let answer = self.send(&request(uid)).answer();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        answer
    }

    /// Waits until the server closes the connection in good order, with nothing more said.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(std::io::read_to_string(&mut self.0).unwrap(), "");
    }
}

/// A whole request for a labelled pod.
pub fn request(uid: &str) -> String {
    let review = review(uid);
    format!("{}\r\n{review}", head(review.len()))
}

pub fn review(uid: &str) -> String {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "train", "labels": {"trialtap.dev/inject": "true"}},
        "spec": {"containers": [{"name": "main", "image": "train:1", "command": ["train"]}]},
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": uid, "namespace": "team", "operation": "CREATE", "object": pod,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    }});
    review.to_string()
}

/// Without the empty line that ends it.
pub fn head(body_bytes: usize) -> String {
    let start = "POST /mutate-pod?timeout=10s HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    format!("{start}\r\ncontent-length: {body_bytes}\r\n")
}
