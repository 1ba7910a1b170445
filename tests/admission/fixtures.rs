//! The fixtures and their golden files, which are insta's snapshots. `make golden` writes them again.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Background, TRIALTAP, eventually, repo, run, trialtap};
use crate::webhook::{Answer, Webhook, review_fixtures, route};

fn assert_golden(name: &str, actual: &str) {
    insta::with_settings!({
        snapshot_path => "../fixtures/golden",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, actual) });
}

fn inject(file: &str, output: &str) -> Command {
    let mut command = trialtap(&["inject", file, "--objects", "objects", "-o", output]);
    command.current_dir(repo("tests/fixtures"));
    command
}

#[test]
fn curl_replays_each_review_and_inject_agrees() {
    let webhook = Webhook::with_fixtures();
    let mut codes = String::new();
    for (name, text) in review_fixtures() {
        let review: Value = text.parse().unwrap();
        let answer = Answer::to(&review, &webhook.server.post(route(&review), &text).body);
        codes += &format!("{name}: {}\n", answer.code);
        if !answer.patch.is_null() {
            assert_golden(&name, &format!("{:#}\n", answer.object));
        }
        let offline = run(&mut inject(&format!("reviews/{name}"), "json"));
        match answer.denial {
            Some(message) => {
                assert!(offline.code == 1 && offline.stderr.contains(&message), "{offline:?}")
            }
            None => assert_eq!(offline.success().json(), answer.object),
        }
    }
    assert_golden("codes.txt", &codes);
}

#[test]
fn manifests_give_their_golden_files() {
    assert_golden(
        "workloads.yaml",
        &run(&mut inject("manifests/workloads.yaml", "yaml")).success().stdout,
    );
    assert_golden("job.diff", &run(&mut inject("manifests/job.yaml", "diff")).success().stdout);
}

#[test]
fn the_demo_shows_the_change_and_serves_until_it_is_ended() {
    let directory = tempfile::tempdir().unwrap();
    let (output, address) =
        (directory.path().join("output"), TcpListener::bind("127.0.0.1:0").unwrap().local_addr());
    let address = address.unwrap();
    let mut command = Command::new(repo("tests/demo"));
    command
        .arg(TRIALTAP)
        .env("TRIALTAP_CERT_DIR", directory.path().join("certs"))
        .env("TRIALTAP_LOG_LEVEL", "warn");
    command.env("TRIALTAP_LISTEN", address.to_string()).env("TRIALTAP_OPS_LISTEN", "127.0.0.1:0");
    let mut demo = Background::start(command.stdout(File::create(&output).unwrap()));
    let shown = eventually("the demo", 60, || {
        fs::read_to_string(&output).ok().filter(|text| text.contains("Ctrl-C"))
    });
    let was_serving = TcpListener::bind(address).is_err();
    demo.signal(Signal::SIGTERM);
    demo.wait(30);
    assert!(was_serving && TcpListener::bind(address).is_ok());
    assert!(shown.contains(r#"before  command: ["/bin/bash", "-c"]"#), "{shown}");
    let after = concat!(
        "after   command: ",
        r#"["/trialtap/launch", "--dir", "/trialtap/run", "--", "/bin/bash", "-c"]"#
    );
    assert!(shown.contains(after), "{shown}");
    assert_eq!(
        shown.matches(r#"args:    ["cd /code && python3 pytorch_mnist.py"#).count(),
        2,
        "{shown}"
    );
}
