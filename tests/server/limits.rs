use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::connection::{Connection, head, review};
use crate::lookup::admit;
use crate::server::Server;
use crate::support::eventually;

#[test]
fn slow_headers_are_cut_off_while_an_idle_connection_lasts() {
    let server = Server::start(&["--header-timeout", "2s"]);
    let (mut idle, mut slow) = (Connection::open(&server), Connection::open(&server));
    idle.admit("before");
    slow.admit("before");
    let answer = slow.send("POST /mutate-pod HTTP/1.1\r\nhost: loc").answer();
    assert!(
        answer.starts_with("HTTP/1.1 408") && answer.ends_with("the headers took more than 2s\n"),
        "{answer}"
    );
    slow.expect_end();
    idle.admit("after");
    assert!(
        server
            .ops("/metrics")
            .body
            .contains("trialtap_refused_connections_total{reason=\"timeout\"} 1\n")
    );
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
fn a_connection_past_the_limit_is_told_so_if_all_others_await_answers_and_health_checks_still_pass()
{
    let silent_registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = silent_registry.local_addr().unwrap();
    let server =
        Server::start(&["--max-connections", "1", "--registry-allow", &format!("http://{host}")]);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            admit(&server, "team", &format!("{host}/train:1"), json!({"timeout": "25s"}))
        });
        let look_up = silent_registry.accept().unwrap();
        let refused = server.post("/mutate-pod", "{}");
        assert!(refused.status == 503 && refused.body.contains("--max-connections"), "{refused:?}");
        assert_eq!(server.ops("/healthz").status, 200);
        drop((look_up, silent_registry));
        assert!(waiting.join().unwrap().is_err(), "the review that held the place gets its denial");
    });
    assert_eq!(server.post("/mutate-pod", "{}").status, 400);
}

#[test]
fn idle_connections_in_every_place_give_way_to_a_review() {
    let server = Server::start(&[]);
    let mut idle: Vec<_> = (0..512).map(|_| Connection::open(&server)).collect();
    idle.iter_mut().for_each(|connection| drop(connection.admit("once")));
    Connection::open(&server).admit("from the API server");
    idle[511].admit("the one that has been idle for longest was closed, and no other");
    let displaced = "trialtap_refused_connections_total{reason=\"displaced\"} 1\n";
    eventually("the count", 20, || server.ops("/metrics").body.contains(displaced).then_some(()));
}

#[test]
fn clients_that_stall_in_any_phase_give_way_to_a_review() {
    for sent in [
        "",
        "POST /mutate-pod HTTP/1.1\r\nhost: loc",
        &format!("{}\r\n{{\"apiVersion\"", head(5000)),
    ] {
        let server = Server::start(&["--max-connections", "4", "--header-timeout", "60s"]);
        let mut stalled = [(); 4].map(|()| Connection::open(&server));
        stalled.iter_mut().for_each(|connection| _ = connection.send(sent));
        Connection::open(&server).admit("past stalled requests");
        let _without_handshake = [(); 8].map(|()| TcpStream::connect(server.address).unwrap());
        Connection::open(&server).admit("past stalled handshakes");
    }
}

#[test]
fn oversized_headers_are_refused() {
    let server = Server::start(&[]);
    let answer = Connection::open(&server)
        .send(&format!("{}x: {}\r\n\r\n", head(0), "x".repeat(17_000)))
        .answer();
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}

#[test]
fn large_bodies_take_turns_and_one_that_stalls_gives_way() {
    let server = Server::start(&[]);
    let half_sent = format!("{}\r\n{}", head(1 << 20), " ".repeat(200_000));
    let mut stalled = [(); 4].map(|()| Connection::open(&server));
    stalled.iter_mut().for_each(|connection| _ = connection.send(&half_sent));
    let mut api_server = Connection::open(&server);
    (0..50).for_each(|_| drop(api_server.admit("ordinary")));
    let displaced = || server.ops("/metrics").body.contains("reason=\"displaced\"} 1\n");
    assert!(!displaced());
    let review = review("large") + &" ".repeat(500_000);
    let answer = api_server.send(&format!("{}\r\n{review}", head(review.len()))).answer();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    eventually("one stalled client to be displaced", 5, || displaced().then_some(()));
}
