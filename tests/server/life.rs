use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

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
fn a_log_that_nobody_reads_holds_up_no_request() {
    // Only for its directories; the second server's log goes to a pipe.
    let mut server = Server::start(&[]);
    let mut command =
        trialtap(&["serve", "--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0"]);
    command.args(["--cert-dir", "certs", "--objects", "objects"]).current_dir(&server.dir);
    server.process = Background::start(command.stderr(Stdio::piped()));
    let mut log = BufReader::new(server.process.0.stderr.take().unwrap()).lines();
    let mut find = |field: &str| {
        log.find_map(|line| line.unwrap().parse::<Value>().unwrap().get(field).cloned())
            .expect("the log has it")
    };
    server.address = find("listen").as_str().unwrap().parse().unwrap();

    let mut connection = Connection::open(&server);
    let swells_in_the_log = "\x1b".repeat(128);
    (0..6000).for_each(|_| drop(connection.admit(&swells_in_the_log)));
    server.process.signal(Signal::SIGTERM);
    assert!(find("dropped").as_u64().unwrap() > 0);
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
