use std::io::Read;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::connection::{Connection, head};
use crate::server::Server;
use crate::support::eventually;

#[test]
fn slow_headers_are_cut_off_while_an_idle_connection_lasts() {
    let server = Server::start(&["--header-timeout", "2s"]);
    let (mut idle, mut slow) = (Connection::open(&server), Connection::open(&server));
    idle.admit("before");
    slow.admit("before");
    let answer = slow.send("POST /mutate-pod HTTP/1.1\r\nhost: loc").answer();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.ends_with("the headers took more than 2s\n"), "{answer}");
    slow.expect_end();
    idle.admit("after");
    assert!(server.ops("/metrics").body.contains("trialtap_refused_connections_total{reason=\"timeout\"} 1\n"));
}

#[test]
fn a_client_that_never_starts_is_cut_off_on_both_addresses() {
    let server = Server::start(&["--header-timeout", "300ms"]);
    for address in [server.address, server.ops_address] {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(8))).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn an_idle_connection_is_closed_after_its_own_timeout() {
    let server = Server::start(&["--idle-timeout", "1s"]);
    let (mut connection, start) = (Connection::open(&server), Instant::now());
    connection.admit("only");
    connection.expect_end();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_health_checks_still_pass() {
    let server = Server::start(&["--max-connections", "2"]);
    let mut open = vec![Connection::open(&server), Connection::open(&server)];
    let refused = server.post("/mutate-pod", "{}");
    assert!(refused.status == 503 && refused.body.contains("--max-connections"), "{refused:?}");
    assert_eq!(server.ops("/healthz").status, 200);
    open[0].admit("within the limit");
    open.pop();
    eventually("a free place", 20, || (server.post("/mutate-pod", "{}").status == 400).then_some(()));
}

#[test]
fn oversized_headers_are_refused() {
    let server = Server::start(&[]);
    let answer = Connection::open(&server).send(&format!("{}x: {}\r\n\r\n", head(0), "x".repeat(17_000))).answer();
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}

#[test]
fn large_bodies_take_turns_and_hold_up_no_ordinary_review() {
    let server = Server::start(&[]);
    // The server says "continue" when it starts to read a body.
    let announce = || {
        let mut connection = Connection::open(&server);
        connection.send(&format!("{}expect: 100-continue\r\n\r\n", head(1 << 20)));
        connection
    };
    let mut reading = [(); 4].map(|()| announce());
    assert!(reading.iter_mut().all(|connection| connection.answer().starts_with("HTTP/1.1 100")));
    let mut fifth = announce();
    let turn = std::thread::spawn(move || fifth.answer());
    let mut ordinary = Connection::open(&server);
    (0..50).for_each(|_| drop(ordinary.admit("ordinary")));
    assert!(!turn.is_finished());
    drop(reading);
    assert!(turn.join().unwrap().starts_with("HTTP/1.1 100"));
}
