//! Bad bodies, limits, logs and metrics.

use serde_json::{Value, json};

use crate::server::reply;
use crate::webhook::{Answer, Webhook, annotated, merged, pod, review};

fn with_request(patch: Value) -> Value {
    merged(review(&annotated(&[])), json!({"request": patch}))
}

/// A good review with `json` as the value of a field that nobody reads.
fn carrying(json: &str) -> String {
    with_request(json!({"extra": "HERE"})).to_string().replace(r#""HERE""#, json)
}

#[test]
fn a_body_that_is_not_a_review_gets_a_400_with_the_cause() {
    let webhook = Webhook::start(&[]);
    let old = merged(review(&annotated(&[])), json!({"apiVersion": "admission.k8s.io/v1beta1"}));
    let cases: [(Vec<u8>, &str); 9] = [
        ("".into(), "EOF"),
        ("kind: AdmissionReview".into(), "line 1"),
        (b"\xff\xfe{\0".into(), "UTF-8"),
        (annotated(&[]).to_string().into(), "missing field"),
        (old.to_string().into(), "admission.k8s.io/v1`"),
        (with_request(json!({"uid": null})).to_string().into(), "`uid`"),
        (with_request(json!({"object": null})).to_string().into(), "request.object"),
        (carrying(&("[".repeat(255) + &"]".repeat(255))).into(), "256 levels"),
        (carrying(&json!(vec![0; 100_000]).to_string()).into(), "100000 JSON values"),
    ];
    for (body, cause) in cases {
        let (status, message) = webhook.post("/mutate-pod", body);
        assert!(status == 400 && message.contains(cause), "{status} {message}");
    }
    let brackets = json!("\\\"[".repeat(1000)).to_string();
    for body in [carrying(&("[".repeat(254) + &"]".repeat(254))), carrying(&brackets)] {
        assert_eq!(webhook.post("/mutate-pod", body).0, 200);
    }
    assert_eq!(webhook.post("/mutate", "").0, 404);
}

#[test]
fn the_body_may_have_8_mib_and_no_more() {
    let server = Webhook::start(&[]).server;
    let mut body = carrying("1").into_bytes();
    for (bytes, status) in [(8 << 20, 200), ((8 << 20) + 1, 413)] {
        body.resize(bytes, b' ');
        assert_eq!(server.post("/mutate-pod", &body).status, status);
        let chunked = ["--header", "transfer-encoding: chunked", "--data-binary", "@-"];
        assert_eq!(reply(server.curl("/mutate-pod").args(chunked), &body).status, status);
    }
}

#[test]
fn huge_strings_and_lists_are_passed_over_or_denied_but_never_altered() {
    let webhook = Webhook::start(&[]);
    let huge = "é\"\n".repeat(200_000);
    let answer = webhook.admit(&pod(&[], json!({"args": [huge]}), json!({})));
    assert!(answer.code == "injected" && answer.training()["args"][0] == huge);
    webhook
        .admit(&pod(&[], json!({"command": [huge]}), json!({})))
        .assert_denied("too_large", &["128 KiB"]);
    let longest = "\u{1}".repeat(128 * 1024 - 1);
    assert!(
        webhook.admit(&pod(&[], json!({"command": [longest]}), json!({}))).training()["command"][4]
            == longest
    );
    let crowded = pod(&[], json!({}), json!({"initContainers": vec![json!({"name": "c"}); 2049]}));
    webhook.admit(&crowded).assert_denied("unreadable_object", &["2048 containers"]);
}

#[test]
fn only_the_creation_of_a_pod_is_acted_on() {
    let webhook = Webhook::start(&[]);
    let others = [
        json!({"operation": "UPDATE"}),
        json!({"operation": "DELETE", "object": null}),
        json!({"subResource": "eviction"}),
        json!({"kind": {"kind": "ConfigMap"}, "object": {"spec": null}}),
    ];
    for request in others.map(with_request) {
        Answer::to(&request, &webhook.post("/mutate-pod", request.to_string()).1)
            .assert_skipped("not_applicable");
    }
}

#[test]
fn a_mistyped_field_denies_only_a_pod_that_asked() {
    let webhook = Webhook::start(&[]);
    let mistyped = [
        pod(&[], json!({"args": ["--lr", 0.1]}), json!({})),
        pod(&[], json!({}), json!({"containers": "none"})),
        merged(annotated(&[]), json!({"spec": null})),
        merged(annotated(&[]), json!({"metadata": {"labels": {"a": 1}, "ownerReferences": 2}})),
    ];
    for pod in mistyped {
        webhook.admit(&pod).assert_denied("unreadable_object", &["the pod is not valid"]);
        let unlabelled =
            merged(pod, json!({"metadata": {"labels": {"trialtap.dev/inject": "false"}}}));
        webhook.admit(&unlabelled).assert_skipped("not_asked");
    }
}

#[test]
fn decisions_are_logged_and_counted_without_the_pods_contents() {
    let webhook = Webhook::start(&["--log-level", "debug"]);
    let secret = json!({
        "args": ["hunter2"], "env": [{"name": "A", "value": "hunter2"}], "image": "hunter2",
    });
    webhook.admit(&pod(&[("container", "hunter2")], secret.clone(), json!({})));
    webhook.admit(&pod(&[], json!({"env": "hunter2"}), json!({})));
    webhook.post("/mutate-job", r#""hunter2""#);
    let mut last = pod(&[("hunter2", "hunter2")], secret, json!({}));
    last["metadata"]["name"] = json!("p\n\u{1b}[2J");
    webhook.admit(&last);

    let line = webhook.server.logged("code", "injected");
    let fields = ["uid", "namespace", "decision", "warnings"].map(|field| &line[field]);
    assert_eq!(fields, ["u-1", "team", "patch", "ignored_annotation"]);
    let log = std::fs::read_to_string(webhook.server.dir.path().join("log")).unwrap();
    assert!(!log.contains("hunter2") && !log.contains('\u{1b}'), "{log}");
    let metrics = webhook.server.ops("/metrics").body;
    for series in [
        r#"trialtap_admissions_total{route="pod",decision="patch",code="injected"} 1"#,
        r#"trialtap_admissions_total{route="pod",decision="deny",code="no_such_container"} 1"#,
        r#"trialtap_admissions_total{route="job",decision="error",code="not_a_review"} 1"#,
        r#"trialtap_admission_warnings_total{code="ignored_annotation"} 1"#,
        "trialtap_admission_duration_seconds_count 4",
    ] {
        assert!(metrics.contains(series), "{series} is not in {metrics}");
    }
}
