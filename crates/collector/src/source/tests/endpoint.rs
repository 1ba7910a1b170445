use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
fn listen(metrics: &str) -> (Driven, TcpListener) {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (
        Driven::new(
            Source::Http { port: listener.local_addr().unwrap().port(), path: "/m".into() },
            metrics,
        ),
        listener,
    )
}

fn answer(driven: &mut Driven, listener: &TcpListener, reply: &str) -> String {
    answer_each(driven, listener, &[reply])
}

/// One poll, during which each request gets the next reply.
fn answer_each(driven: &mut Driven, listener: &TcpListener, replies: &[&str]) -> String {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        driven.restart().poll()
    })
}

fn scrape(driven: &mut Driven, listener: &TcpListener, body: &str) -> String {
    answer(driven, listener, &format!("HTTP/1.0 200 OK\r\n\r\n{body}"))
}

#[test]
fn only_changes_count_and_an_unset_gauge_is_no_value() {
    let (mut driven, listener) = listen("loss");
    assert_eq!(scrape(&mut driven, &listener, "# HELP loss 1\nloss 0.0\n"), "");
    driven.assert_finding(FindingCode::ObjectiveMissing, "a gauge that was never set");
    for (value, expected) in
        [("0.5", "loss=0.5"), ("0.5", ""), ("NaN", ""), ("0.0 1700000000000", "loss=0.0")]
    {
        assert_eq!(
            scrape(&mut driven, &listener, &format!("loss {value}\nloss_total 3\n")),
            expected
        );
    }
}

#[test]
fn with_no_list_a_rules_name_matches_series_as_a_listed_one_does() {
    let (driven, listener) = listen("");
    let mut driven = driven.with_rules("loss<1, process_fds>8");
    let pairs = scrape(&mut driven, &listener, "loss{a=\"1\"} 0.5\nprocess_fds 9\nprocess_age 2\n");
    assert_eq!(pairs, "loss=0.5 loss{a=\"1\"}=0.5 process_fds=9");
}

#[test]
fn labels_choose_a_series() {
    let body = "m:a{split=\"val\",note=\"} \\\" ,x=1\"} 1e-3\r\n\
        m:a{split=\"train\",} 2\nprocess_fds 9\nb_created 4\n";
    for (metrics, expected) in [
        (r#"m:a{split="val"}"#, r#"m:a{split="val"}=1e-3"#),
        ("m:a{split=train},m:a{split=train,x=1},process_fds", "m:a{split=train}=2 process_fds=9"),
        ("m:a", "m:a=1e-3 train/m:a=2"),
        ("train/m:a", "train/m:a=2"),
        ("", r#"m:a{split="val",note="} \" ,x=1"}=1e-3 m:a{split="train",}=2"#),
    ] {
        let (mut driven, listener) = listen(metrics);
        assert_eq!(scrape(&mut driven, &listener, body), expected);
    }
}

#[test]
fn a_body_that_is_cut_off_gives_no_cut_number() {
    let (mut driven, listener) = listen("a");
    assert_eq!(
        answer(&mut driven, &listener, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\na 1\na 0.2"),
        "a=1"
    );
    assert_eq!(
        answer(&mut driven, &listener, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\na 3"),
        "a=3"
    );
}

#[test]
fn a_wrong_slow_or_absent_server_is_named() {
    let (mut driven, listener) = listen("a");
    assert_eq!(answer(&mut driven, &listener, "HTTP/1.1 404 Not Found\r\n\r\na 1\n"), "");
    driven.assert_finding(
        FindingCode::SourceUnreadable,
        "/m can't be read: it answers `HTTP/1.1 404 Not Found`",
    );
    assert_eq!(driven.finish(), "");
    driven.assert_finding(FindingCode::SourceUnreadable, "takes over 2 s");
    drop(listener);
    assert_eq!(driven.restart().finish(), "");
    driven.assert_finding(FindingCode::ObjectiveMissing, "nothing ever answered");
}

#[test]
fn an_answer_in_chunks_is_read_wherever_they_are_parted() {
    let (mut driven, listener) = listen("a");
    let reply =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\na 0.1\r\n3\r\n25\n\r\n0\r\n\r\n";
    assert_eq!(answer(&mut driven, &listener, reply), "a=0.125");
}

#[test]
fn a_redirect_is_followed_on_the_same_port_only() {
    let (mut driven, listener) = listen("a");
    let redirect = |location: &str| format!("HTTP/1.0 307 Moved\r\nLocation: {location}\r\n\r\n");
    let whole_url = format!("http://localhost:{}/m/", listener.local_addr().unwrap().port());
    for (location, value) in [("/m/", 1), (&whole_url, 2)] {
        let replies = [&*redirect(location), &format!("HTTP/1.0 200 OK\r\n\r\na {value}\n")];
        assert_eq!(answer_each(&mut driven, &listener, &replies), format!("a={value}"));
    }
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    answer(&mut driven, &listener, &redirect(&format!("http://{}/", other.local_addr().unwrap())));
    driven.assert_finding(FindingCode::SourceUnreadable, "the same port");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[test]
fn too_many_series_of_one_name_are_told_the_limit_on_series() {
    let (mut driven, listener) = listen("a");
    scrape(
        &mut driven,
        &listener,
        &(0..1030).map(|n| format!("a{{n=\"{n}\"}} 1\n")).collect::<String>(),
    );
    driven.assert_finding(FindingCode::InputSkipped, "1,024 series");
    assert!(
        driven
            .source
            .findings(&driven.tally)
            .iter()
            .all(|finding| !finding.message.contains("256"))
    );
}
