//! The entrypoint look-up against registries that misbehave.
//! tests/interop has it against a real one.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lookup::{Scripted, admit, assert_denied, sha256, with_pull_secrets, write_pull_secret};
use crate::server::Server;

const CONFIG: &str = r#"{"config": {"Entrypoint": ["train"], "Cmd": null}}"#;

/// Serves one image under every name.
fn image(head: &str) -> (String, String) {
    let manifest = json!({"schemaVersion": 2, "config": {"digest": sha256(CONFIG)}}).to_string();
    if head.contains("/blobs/") {
        return ("200 OK".into(), CONFIG.into());
    }
    (format!("200 OK\r\ndocker-content-digest: {}", sha256(&manifest)), manifest)
}

fn always(status: &str, body: &str) -> Scripted {
    let answer = (status.to_owned(), body.to_owned());
    Scripted::start(move |_| answer.clone())
}

fn allowing(hosts: &[&str]) -> Server {
    Server::start(&["--registry-allow", &hosts.join(",")])
}

fn look_up(server: &Server, host: &str) -> Result<Value, String> {
    admit(server, "team", &format!("{host}/train:1"), json!({}))
}

#[test]
fn loopback_is_refused_by_address_and_by_name_unless_it_is_listed() {
    let registry = Scripted::start(image);
    let by_name = registry.host.replace("127.0.0.1", "localhost");
    let server = allowing(&["*"]);
    for host in [&registry.host, &by_name] {
        assert_denied(
            look_up(&server, host),
            "loopback or link-local address, and is not in --registry-allow",
        );
    }
    assert_eq!(registry.requests(), [""; 0]);
    for host in [&registry.host, &by_name] {
        assert_eq!(look_up(&allowing(&[host]), host), Ok(json!(["train"])));
    }
}

#[test]
fn token_urls_and_redirects_must_be_allowed_too() {
    let elsewhere = Scripted::start(image);
    let redirecting = always(&format!("307 Moved\r\nlocation: http://{}/", elsewhere.host), "");
    let challenging = always(
        &format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{}/\"", elsewhere.host),
        "",
    );
    let server = allowing(&[&redirecting.host, &challenging.host]);
    for registry in [&redirecting, &challenging] {
        assert_denied(
            look_up(&server, &registry.host),
            &format!("{} is a loopback", elsewhere.host),
        );
    }
    assert_eq!(elsewhere.requests(), [""; 0]);
}

#[test]
fn a_login_does_not_follow_a_redirect_to_another_host() {
    let store = Scripted::start(image);
    let moved = format!("307 Moved\r\nlocation: http://{}/blobs/", store.host);
    let registry = Scripted::start(move |head| {
        match (head.contains("authorization: Basic"), head.contains("/blobs/")) {
            (false, _) => ("401 No\r\nwww-authenticate: Basic".into(), String::new()),
            (true, false) => image(head),
            (true, true) => (moved.clone(), String::new()),
        }
    });
    let objects = tempfile::tempdir().unwrap();
    write_pull_secret(objects.path(), "team", "pull", &registry.host, "user:word");
    let hosts = format!("{},{}", registry.host, store.host);
    let server =
        Server::start(&["--registry-allow", &hosts, "--objects", objects.path().to_str().unwrap()]);
    let answer =
        admit(&server, "team", &format!("{}/train:1", registry.host), with_pull_secrets(&["pull"]));
    assert_eq!(answer, Ok(json!(["train"])));
    assert!(
        matches!(&store.requests()[..], [only] if !only.contains("authorization")),
        "{:?}",
        store.requests()
    );
}

#[test]
fn a_bad_answer_is_a_denial_that_names_its_cause_and_never_quotes_it() {
    let cases = [
        (always("500 Oops", "private"), "answered 500"),
        (always("429 Slow", "private"), "429 Too Many Requests"),
        (always("200 OK", r#"{"config": "private"}"#), "no image manifest"),
        (always("200 OK", r#"{"schemaVersion": 1}"#), "neither OCI's nor Docker's"),
        (
            always("200 OK", r#"{"config": {"digest": "../../private"}}"#),
            "digest that is not valid",
        ),
        (always("200 OK", &image("").1), "has another digest"),
        (always("200 OK", &"private ".repeat(200_000)), "over 1 MiB"),
        (always("302 Moved\r\nlocation: /again?private", ""), "redirects more than 5 times"),
    ];
    let server = allowing(&cases.each_ref().map(|(registry, _)| &*registry.host));
    for (registry, cause) in &cases {
        let answer = look_up(&server, &registry.host);
        assert!(!format!("{answer:?}").contains("private"), "{answer:?}");
        assert_denied(answer, cause);
    }
}

#[test]
fn a_silent_registry_is_a_denial_before_the_api_server_gives_up() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = silent.local_addr().unwrap().to_string();
    let (server, start) = (allowing(&[&format!("http://{host}")]), Instant::now());
    assert_denied(
        admit(&server, "team", &format!("{host}/train:1"), json!({"timeout": "3s"})),
        "in time",
    );
    assert!(start.elapsed() < Duration::from_secs(6), "the default deadline was used");
}

#[test]
fn a_pod_with_a_command_causes_no_request() {
    let registry = always("401 No", "");
    let server = allowing(&[&registry.host]);
    let answer = admit(
        &server,
        "team",
        &format!("{}/train:1", registry.host),
        json!({"container": {"command": ["own"]}}),
    );
    assert_eq!((answer, registry.requests()), (Ok(json!(["own"])), vec![]));
    assert_denied(look_up(&server, &registry.host), "401 Unauthorized");
}

#[test]
fn many_pods_cost_one_look_up_and_always_costs_one_head_request() {
    let registry = Scripted::start(image);
    let server = allowing(&[&registry.host]);
    let methods =
        || registry.requests().iter().map(|head| head[..4].trim().to_owned()).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(look_up(&server, &registry.host), Ok(json!(["train"]))));
        }
    });
    assert_eq!(methods(), ["GET", "GET"]);
    for _ in 0..2 {
        let always = json!({"container": {"imagePullPolicy": "Always"}});
        assert_eq!(
            admit(&server, "other", &format!("{}/train:1", registry.host), always),
            Ok(json!(["train"]))
        );
    }
    assert_eq!(methods(), ["GET", "GET", "GET", "GET", "HEAD"]);
}

#[test]
fn of_an_indexs_entries_for_one_platform_the_first_counts() {
    // SOCI adds its own index under the platform of the image that it describes.
    let manifests =
        [CONFIG, "{}"].map(|config| json!({"config": {"digest": sha256(config)}}).to_string());
    let platform = json!({"os": "linux", "architecture": "amd64"});
    let entries = manifests
        .each_ref()
        .map(|manifest| json!({"digest": sha256(manifest), "platform": platform}));
    let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
    let registry = Scripted::start(move |head| {
        let mut documents = manifests.iter().map(String::as_str).chain([CONFIG, "{}"]);
        (
            "200 OK".into(),
            documents
                .find(|document| head.contains(&sha256(document)))
                .unwrap_or(&index)
                .to_owned(),
        )
    });
    assert_eq!(look_up(&allowing(&[&registry.host]), &registry.host), Ok(json!(["train"])));
}
