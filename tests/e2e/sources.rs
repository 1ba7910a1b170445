//! One Job for each source, and the settings that change how it is read.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;
use crate::results::Claim;
use crate::support::{finding_codes, repo};

/// The pod of a Job that completes, and its summary.
fn complete(namespace: &Namespace, job: Job) -> (Value, Value) {
    let job = namespace.create(job);
    let pod = namespace.completed(name(&job));
    let summary = summary(&pod);
    (pod, summary)
}

fn loss(summary: &Value) -> Value {
    json!(["count", "min", "max", "latest"].map(|field| &summary["metrics"]["loss"][field]))
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_filter_with_dollars_arrives_unchanged() {
    let job = Job::bash("j", r"printf 'loss\x24\x24 0.5\nloss\x24 9\nloss\x24\x24 0.25\n' >&2")
        .annotate("filters", r"(\w+)\Q$$\E ([\d.]+)$");
    let (_, summary) = complete(&Namespace::new("filter"), job);
    assert_eq!(loss(&summary), json!([2, "0.25", "0.5", "0.25"]));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_file_that_appears_late_is_read_and_the_output_is_not() {
    let script = r#"echo '{"loss": 9}'; sleep 1; mkdir /out; printf '{"loss": 0.5}\n{"loss": 0.25}' > /out/metrics.json"#;
    let job =
        Job::bash("j", script).annotate("source", "/out/metrics.json").annotate("format", "json");
    let (_, summary) = complete(&Namespace::new("file"), job);
    assert_eq!(loss(&summary), json!([2, "0.25", "0.5", "0.25"]));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_source_hides_no_code_makes_no_directory_and_may_be_private() {
    let namespace = Namespace::new("in-image");
    let sources =
        ["/app/metrics.csv", "/app/logs/version_0/metrics.csv", "logs/version_*/metrics.csv"];
    for (index, source) in sources.into_iter().enumerate() {
        let job = Job::bash(&format!("j{index}"), "test ! -e logs && . /app/train.sh").image(APP);
        let (_, summary) = complete(&namespace, job.annotate("source", source));
        assert_eq!(
            (loss(&summary), &summary["findings"]),
            (json!([1, "0.5", "0.5", "0.5"]), &json!([]))
        );
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_runs_of_a_sweep_on_one_volume_get_their_own_values_or_none() {
    let namespace = Namespace::new("shared");
    let claim = Claim::new(&namespace);
    let events = format!("echo {} | base64 -d", encoded_events());
    for (name, source, file, write) in [
        ("fixed", "version_0/m.log", "version_$I/m.log", "echo loss=$I"),
        ("named", "version_$(JOB_COMPLETION_INDEX)/m.log", "version_$I/m.log", "echo loss=$I"),
        ("events", "", "events.out.tfevents.1.$HOSTNAME.7.0", &events),
    ] {
        let script = format!(
            "I=$JOB_COMPLETION_INDEX; mkdir -p /data/{name}/version_$I; cd /data/{name}; touch began.$I
            until [ -e began.0 -a -e began.1 ]; do sleep 0.1; done; {write} >{file}; sleep 3"
        );
        let job = claim.mounted(Job::bash(name, &script)).annotate("metrics", "loss");
        let sweep = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2});
        namespace.create(job.annotate("source", &format!("/data/{name}/{source}")).spec(sweep));
        assert_eq!(namespace.job_end(name), "Complete");
        for index in ["0", "1"] {
            let status = namespace.status(&format!("job/{name}:{index}"));
            let is_shared = finding_codes(&status).contains(&"SourceShared");
            match name {
                "fixed" => assert!(is_shared && loss(&status)[0].is_null(), "{status:#}"),
                "named" => assert!(
                    !is_shared && loss(&status) == json!([1, index, index, index]),
                    "{status:#}"
                ),
                _ => assert!(!is_shared && loss(&status)[0] == 3, "{status:#}"),
            }
        }
    }
}

fn encoded_events() -> String {
    let fixtures =
        repo("tests/fixtures/tensorboard").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let events: Vec<u8> = fixtures.filter_map(|path| std::fs::read(path).ok()).flatten().collect();
    BASE64_STANDARD.encode(events)
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_tensorboard_directory_is_read() {
    let encoded = encoded_events();
    let script = format!(
        "mkdir -p /logs/run && echo {encoded} | base64 -d > /logs/run/events.out.tfevents.1"
    );
    let job = Job::bash("j", &script).annotate("source", "/logs/").annotate("metrics", "loss");
    let (_, summary) = complete(&Namespace::new("events"), job);
    assert_eq!(loss(&summary), json!([3, "1e-7", "0.9", "1e-7"]));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_endpoint_on_the_pods_localhost_is_scraped() {
    let script = r#"
from http.server import BaseHTTPRequestHandler, HTTPServer
values = iter(["0.0", "0.5", "0.5", "0.25"])
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"loss {next(values)}\n".encode())
server = HTTPServer(("127.0.0.1", 8000), Handler)
for _ in range(4):
    server.handle_request()
"#;
    let job = Job::new("j", &["python3", "-c", script])
        .image(PYTHON)
        .annotate("source", "http://localhost:8000/metrics");
    let (_, summary) = complete(&Namespace::new("scrape"), job);
    assert_eq!(loss(&summary), json!([2, "0.25", "0.5", "0.25"]));
    assert_eq!(summary["findings"], json!([]));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_unwrapped_command_is_process_1_and_its_file_is_read_to_the_end() {
    let job =
        Job::bash("j", "echo loss=$BASHPID > /out/m.log; sleep 1; printf loss=0.5 >> /out/m.log");
    let job = job.annotate("source", "/out/m.log").annotate("wrap", "false");
    let (_, summary) = complete(&Namespace::new("unwrapped"), job);
    assert_eq!(loss(&summary), json!([2, "0.5", "1", "0.5"]));
    assert_eq!((&summary["outcome"], &summary["findings"]), (&json!("unknown"), &json!([])));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_stop_rule_ends_the_job_early_and_well() {
    let job = Job::bash(
        "j",
        "echo loss=0.01; echo acc=0.95; echo loss=0.5; echo loss=0.05; sleep 600; exit 1",
    );
    let job = job.annotate("metrics", "loss").annotate("stop", "loss<0.1 after 2, acc>0.9");
    let (pod, summary) = complete(&Namespace::new("stop"), job);
    assert_eq!((exit_code(&pod), &summary["outcome"]), (Some(0), &json!("stopped")));
    assert_eq!(loss(&summary), json!([3, "0.01", "0.5", "0.05"]));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn eight_ranks_in_a_pod_stop_nothing_and_are_exact_when_split_or_printed_as_one_string() {
    let program = std::fs::read_to_string(repo("tests/interop/libraries/ranks.py")).unwrap();
    let ranks = |name, style| {
        let command = ["python3", "-c", &program, style, "8", "500", "/tmp/printed.json"];
        Job::new(name, &command)
            .image(PYTHON)
            .annotate("metrics", "loss")
            .annotate("stop", "loss<0.1")
    };
    let namespace = Namespace::new("ranks");
    let (_, mixed) = complete(&namespace, ranks("mixed", "words"));
    let split = ranks("split", "named").annotate("split-writers", "true");
    for job in [split, ranks("strings", "string")] {
        let (_, exact) = complete(&namespace, job);
        let counts = exact["metrics"].as_object().unwrap().values().map(|it| &it["count"]);
        assert_eq!(Vec::from_iter(counts), [500; 8], "{exact:#}");
        assert_eq!((&exact["outcome"], &exact["findings"]), (&json!("succeeded"), &json!([])));
    }
    assert_eq!(mixed["outcome"], "succeeded");
    assert!(
        loss(&mixed)[0] == 4000 || finding_codes(&mixed).contains(&"LinesInterleaved"),
        "{mixed:#}"
    );
    for extreme in loss(&mixed).as_array().unwrap()[1..].iter().filter_map(Value::as_str) {
        assert!((1.0..=3.0).contains(&extreme.parse::<f64>().unwrap()), "{mixed:#}");
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_rule_gives_the_handler_the_pods_grace_period() {
    let namespace = Namespace::new("grace");
    for (name, seconds) in [("long", 300), ("short", 2)] {
        let script =
            "trap 'sleep 12; echo saved=1; exit' TERM; echo loss=0; while :; do sleep 0.1; done";
        let job = Job::bash(name, script).annotate("stop", "loss<1");
        namespace.create(job.pod_spec(json!({"terminationGracePeriodSeconds": seconds})));
    }
    let [long, short] = ["long", "short"].map(|name| summary(&namespace.completed(name)));
    assert_eq!((&long["metrics"]["saved"]["count"], &long["findings"]), (&json!(1), &json!([])));
    assert_eq!(finding_codes(&short), ["StopCutShort"]);
    assert_eq!(namespace.trialtap(&["wait", "--strict", "job/short"]).code, 1);
}
