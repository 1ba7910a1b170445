use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::connection::{Connection, head, request};
use crate::server::Server;
use crate::support::{Background, eventually, run, trialtap};

#[test]
fn during_the_drain_delay_it_is_not_ready_but_serves_and_sends_clients_elsewhere() {
    let mut server = Server::start(&["--drain-delay", "10m"]);
    let mut old = Connection::open(&server);
    assert!(!old.admit("before").contains("connection: close"));
    assert_eq!(server.ops("/readyz").status, 200);

    server.process.signal(Signal::SIGTERM);
    server.logged("message", "draining");
    assert_eq!((server.ops("/readyz").status, server.ops("/healthz").status), (503, 200));
    for mut connection in [old, Connection::open(&server)] {
        assert!(connection.admit("during").contains("connection: close"));
        connection.expect_end();
    }
    server.process.signal(Signal::SIGINT);
    assert_eq!(server.process.wait(20), 1);
}

#[test]
fn a_request_under_way_is_finished_and_idle_connections_do_not_delay_the_end() {
    let mut server = Server::start(&[]);
    let (mut idle, mut busy) = (Connection::open(&server), Connection::open(&server));
    idle.admit("earlier");
    let whole = request("under way");
    let body = whole.split_once("\r\n\r\n").unwrap().1;
    assert!(
        busy.send(&format!("{}expect: 100-continue\r\n\r\n", head(body.len())))
            .answer()
            .contains(" 100 ")
    );

    server.process.signal(Signal::SIGTERM);
    idle.expect_end();
    eventually("the port to close", 20, || TcpStream::connect(server.address).err());
    assert!(busy.send(body).answer().contains(r#""uid":"under way""#));
    assert_eq!(server.process.wait(20), 0);
}

#[test]
fn the_log_has_every_request_by_the_time_the_server_ends_and_keeps_text_as_text() {
    let mut server = Server::start(&[]);
    let mut connection = Connection::open(&server);
    connection.admit("a\n\"\x1b[2J\u{202e}");
    (0..300).for_each(|number| drop(connection.admit(&number.to_string())));
    server.process.signal(Signal::SIGTERM);
    drop(connection);
    assert_eq!(server.process.wait(20), 0);

    let log = server.log();
    let uids: Vec<_> = log.iter().filter_map(|line| line["uid"].as_str()).collect();
    assert_eq!(uids[0], r#"a\n"\u{1b}[2J\u{202e}"#);
    assert_eq!(uids[1..], (0..300).map(|number| number.to_string()).collect::<Vec<_>>());
    assert!(
        log.iter().all(|line| line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok())
    );
    assert_eq!(log.last().unwrap()["message"], "stopped");
}

#[test]
fn a_line_of_the_log_has_its_fields_in_a_fixed_order() {
    let server = Server::start(&[]);
    Connection::open(&server).admit("one");
    let mut line = server.logged("uid", "one");
    assert_eq!(line["time"].take().as_str().unwrap().len(), "2026-01-01T00:00:00.000000Z".len());
    let expected = json!({
        "time": null, "level": "info", "message": "admission", "uid": "one", "route": "pod",
        "namespace": "team", "name": "train", "decision": "patch", "code": line["code"],
    });
    assert_eq!(line.to_string(), expected.to_string());
}

/// More than the log's queue and a pipe hold together.
const REQUESTS_TO_FILL_THE_LOG: u64 = 9000;

/// A server that has answered more requests than its log can hold, and the rest of that log.
/// Stdout and stderr are one pipe, which nobody has read since the server began to listen.
fn server_with_a_stalled_log() -> (Server, impl Iterator<Item = String>) {
    // The first server only makes the directories.
    let mut server = Server::start(&[]);
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command =
        trialtap(&["serve", "--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]);
    command.args(["--cert-dir", "certs", "--objects", "objects"]).current_dir(&server.dir);
    server.process = Background::start(command.stdout(writer.try_clone().unwrap()).stderr(writer));
    let mut log = BufReader::new(reader).lines().map(Result::unwrap);
    let mut first_lines = log.by_ref().map(|line| line.parse::<Value>().unwrap());
    let listening = first_lines.find(|line| line["message"] == "listening").unwrap();
    server.address = listening["listen"].as_str().unwrap().parse().unwrap();

    let mut connection = Connection::open(&server);
    let swells_in_the_log = "\x1b".repeat(128);
    for _ in 0..REQUESTS_TO_FILL_THE_LOG {
        connection.admit(&swells_in_the_log);
    }
    (server, log)
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request_and_counts_what_it_drops() {
    let (server, log) = server_with_a_stalled_log();
    server.process.signal(Signal::SIGTERM);
    // The server waits only 5 s for its reader, and parsing can take longer on a busy machine.
    let lines: Vec<_> = log.collect();
    let log: Vec<Value> = lines.iter().map(|line| line.parse().unwrap()).collect();
    let dropped: u64 = log.iter().filter_map(|line| line["dropped"].as_u64()).sum();
    let written = log.iter().filter(|line| line["dropped"].is_null()).count() as u64;
    assert!(dropped > 0);
    // The two others are "draining" and "stopped".
    assert_eq!(written + dropped, REQUESTS_TO_FILL_THE_LOG + 2);
}

#[test]
fn a_log_that_is_never_read_again_does_not_keep_the_server_from_ending() {
    let (mut server, _log) = server_with_a_stalled_log();
    server.process.signal(Signal::SIGTERM);
    assert_eq!(server.process.wait(30), 0);
}

#[test]
fn a_taken_port_is_named() {
    let server = Server::start(&[]);
    let taken = server.address.to_string();
    let flags = ["serve", "--cert-dir", "certs", "--objects", "objects", "--listen", &taken];
    let ran = run(trialtap(&flags).current_dir(&server.dir));
    assert!(
        ran.code == 1 && ran.stderr.contains(&format!("{taken}: choose another --listen")),
        "{ran:?}"
    );
}

#[test]
fn flags_that_cannot_work_exit_2_and_are_named() {
    let dir = tempfile::tempdir().unwrap();
    for flag in [
        "--listen=8443",
        "--ops-listen=:http",
        "--cert-lifetime=5s",
        "--cert-secret=name",
        "--client-ca=missing.crt",
        "--drain-delay=-1",
        "--header-timeout=0",
        "--log-level=loud",
        "--max-connections=0",
        "--registry-allow=r.example/team",
        "--registry-ca=missing.crt",
    ] {
        let ran = run(trialtap(&["serve", "--objects=.", flag]).current_dir(&dir));
        assert!(
            ran.code == 2 && ran.stderr.contains(flag.split('=').next().unwrap()),
            "{flag}: {ran:?}"
        );
    }
}

#[test]
fn a_flag_that_needs_a_cluster_says_so_when_there_is_none() {
    let dir = tempfile::tempdir().unwrap();
    let ran = run(trialtap(&["serve"])
        .env_clear()
        .env("HOME", dir.path())
        .env("TRIALTAP_KATIB", "1")
        .current_dir(&dir));
    assert!(ran.code == 1 && ran.stderr.contains("--katib needs a cluster"), "{ran:?}");
}
