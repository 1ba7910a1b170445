//! Reports that need several objects: what `status` fetches, and how it puts them together.

use serde_json::{Value, json};

use crate::scripted_api::{ApiReply, empty_list, run_against};
use crate::support::Ran;

/// Runs `status` against a server that has these answers, by their path within the namespace.
/// Selectors are ignored, and any other path gives an empty list.
fn status(args: &[&str], answers: Value) -> Ran {
    ask(&[&["status"], args].concat(), answers)
}

fn ask(args: &[&str], answers: Value) -> Ran {
    try_to_ask(args, answers).success()
}

fn try_to_ask(args: &[&str], answers: Value) -> Ran {
    let answer = move |path: &str| {
        let (_, path) = path.split_once("/namespaces/team/").unwrap();
        match &answers[path.split('?').next().unwrap()] {
            Value::Null => empty_list(),
            Value::Array(items) => ApiReply::Json(json!({"metadata": {}, "items": items})),
            Value::String(log) => ApiReply::Text(log.clone()),
            object => ApiReply::Json(object.clone()),
        }
    };
    run_against(args, answer)
}

fn objective() -> Value {
    json!({"type": "minimize", "objectiveMetricName": "loss"})
}

fn trial(name: &str, rate: &str, condition: &str) -> Value {
    json!({
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Trial",
        "metadata": {"name": name, "namespace": "team", "uid": format!("uid-{name}")},
        "spec": {
            "objective": objective(),
            "parameterAssignments": [{"name": "lr", "value": rate}],
            "runSpec": {"apiVersion": "batch/v1", "kind": "Job"},
        },
        "status": {"conditions": [{"type": condition, "status": "True"}]},
    })
}

/// A Trial's pod that still runs, so that its summary is only in its sidecar's log.
fn running_pod(name: &str, trial: &str) -> Value {
    let sidecar = json!({"name": "sidecar", "command": ["/usr/local/bin/trialtap"]});
    let sidecar_status = json!({"name": "sidecar", "containerID": "c", "state": {"running": {}}});
    json!({
        "metadata": {"name": name, "labels": {"katib.kubeflow.org/trial": trial}},
        "spec": {"initContainers": [sidecar], "containers": []},
        "status": {"phase": "Running", "initContainerStatuses": [sidecar_status]},
    })
}

#[test]
fn an_experiment_joins_katibs_results_live_logs_and_the_events_of_deleted_pods() {
    let mut finished = trial("a", "0.1", "Succeeded");
    finished["status"]["observation"] =
        json!({"metrics": [{"name": "loss", "min": "0.25", "max": "1", "latest": "0.5"}]});
    let loss = json!({"min": "0.75", "max": "2", "latest": "0.75", "count": 3, "curve": "730"});
    let live = json!({"version": 1, "outcome": "running", "attempt": 1, "metrics": {"loss": loss}});
    let crash = json!({
        "metadata": {},
        "involvedObject": {"uid": "uid-b"},
        "related": {"name": "b-1"},
        "reportingComponent": "trialtap",
        "reason": "ContainerFailed",
        "message": "pod b-1: container train exited with code 1; last output: ValueError: boom",
    });
    let answers = json!({
        "experiments/sweep": {
            "apiVersion": "kubeflow.org/v1beta1",
            "kind": "Experiment",
            "metadata": {"name": "sweep"},
            "spec": {"objective": objective()},
        },
        "trials": [finished, trial("b", "9", "Failed"), trial("c", "0.5", "Running")],
        "pods": [running_pod("c-1", "c")],
        "pods/c-1/log": {"trialtap_summary": live},
        "events": [crash],
    });
    let expected = "\
experiment/sweep  running  3 Trials, 1 failed, 1 failed pod

  RUN  STATE      lr   BEST  LATEST  TIME  CURVE
* a    succeeded  0.1  0.25  0.5     -
  c    running    0.5  0.75  0.75    -     █▄▁
! b    failed     9    -     -       -

* best: a with lr=0.1, by the lowest loss
! can't be the best, since it failed

ContainerFailed  b
  container train exited with code 1
  │ ValueError: boom
";
    assert_eq!(status(&["experiment/sweep"], answers.clone()).stdout, expected);
    let compared = ask(&["compare", "experiment/sweep"], answers).stdout;
    assert_eq!(compared.split_once('\n').unwrap().1, expected.split_once('\n').unwrap().1);
}

#[test]
fn each_index_of_a_failed_job_has_its_own_state_and_only_its_own_events() {
    let failed =
        json!({"type": "Failed", "status": "True", "reason": "FailedIndexes", "message": "m"});
    let answers = json!({
        "jobs/j": {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "j", "uid": "u"},
            "spec": {"completionMode": "Indexed", "completions": 4},
            "status": {"completedIndexes": "0,2-3", "failedIndexes": "1", "conditions": [failed]},
        },
        "events": [{
            "metadata": {},
            "involvedObject": {"uid": "u"},
            "related": {"name": "j-1-abcde"},
            "reportingComponent": "trialtap",
            "reason": "OOMKilled",
            "message": "out of memory",
        }],
    });
    let compared = ask(&["compare", "job", "j", "-o", "json"], answers.clone()).json();
    let row = |run: &Value| json!([run["target"], run["state"], run["findings"][0]["code"]]);
    let rows: Value = compared["runs"].as_array().unwrap().iter().map(row).collect();
    let succeeded = |target| json!([target, "succeeded", null]);
    let failed = json!(["job/j:1", "failed", "OOMKilled"]);
    assert_eq!(
        rows,
        json!([succeeded("job/j:0"), failed, succeeded("job/j:2"), succeeded("job/j:3")])
    );
    assert_eq!(status(&["job/j:1", "-o", "json"], answers).json(), compared["runs"][1]);
}

#[test]
fn a_pod_that_has_not_started_shows_the_masked_command_of_its_spec() {
    let command = ["/trialtap/launch", "--dir", "d", "--", "train", "--lr=1", "--seed=$(SEED)"];
    let training = json!({"name": "t", "command": command, "args": ["--token", "x"]});
    let answers =
        json!({"pods/a": {"metadata": {"name": "a"}, "spec": {"containers": [training]}}});
    let report = status(&["pod/a", "-o", "json"], answers).json();
    assert_eq!(report["command"], json!(["train", "--lr=1", "--seed=$(SEED)", "--token", "***"]));
    assert_eq!(report["parameters"], json!({"lr": "1", "token": "***"}));
}

#[test]
fn a_pod_that_was_not_injected_is_explained_from_its_owners_and_still_gets_kubernetes_cause() {
    let owned_by = |api_version, kind| {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "a", "uid": "u"});
        json!({"name": "a", "uid": "own", "ownerReferences": [owner]})
    };
    let answers = json!({
        "pods/a": {"metadata": owned_by("batch/v1", "Job")},
        "jobs/a": {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": owned_by("kubeflow.org/v1beta1", "Trial"),
        },
        "trials/a": trial("a", "0.1", "Running"),
        "events": [{
            "metadata": {},
            "involvedObject": {"kind": "Pod", "uid": "own"},
            "reason": "FailedMount",
            "message": "no such volume",
        }],
    });
    let report = status(&["pod/a", "-o", "json"], answers).json();
    let [cause, no_collector] = &report["findings"].as_array().unwrap()[..] else {
        panic!("{report}");
    };
    assert_eq!(cause, &json!({"code": "FailedMount", "message": "no such volume"}));
    assert_eq!(no_collector["code"], "NoCollector");
    assert!(no_collector["message"].as_str().unwrap().contains("doctor -n team"), "{report}");
}

#[test]
fn a_heartbeat_keeps_a_pods_status_fresh_and_export_fails_once_its_log_has_lost_values() {
    let (old, new) = ("2026-01-01T00:00:00Z", "2026-01-01T07:00:00Z");
    let summary = json!({"trialtap_summary": {
        "version": 1, "outcome": "running", "attempt": 1, "last_output_at": old,
        "metrics": {"loss": {"latest": "1", "count": 1}},
    }});
    let progress = json!({"percent": 70, "counter": "step 7/10"});
    let heartbeat = json!({"trialtap_heartbeat": {"last_output_at": new, "progress": progress}});
    let value = json!({"name": "loss", "value": "1", "time": old});
    let with_log = |log: String| json!({"pods/p": running_pod("p", "t"), "pods/p/log": log});
    let whole = with_log(format!("{value}\n{summary}\n{heartbeat}\n"));

    let shown = status(&["pod/p", "-o", "json"], whole.clone()).json();
    assert_eq!(json!([shown["last_output_at"], shown["progress"]["percent"]]), json!([new, 70]));
    assert_eq!(ask(&["export", "pod/p"], whole).stdout.lines().count(), 2);
    let rotated = try_to_ask(&["export", "pod/p"], with_log(format!("{summary}\n{heartbeat}\n")));
    assert!(rotated.code == 1 && rotated.stderr.contains("only 0 of its 1 values"), "{rotated:?}");
}

#[test]
fn a_diverged_trial_whose_pod_has_gone_is_not_the_best_whatever_katib_says() {
    let finished = |name, loss| {
        let mut finished = trial(name, loss, "Succeeded");
        let metric = json!({"name": "loss", "min": loss, "max": "1", "latest": loss});
        finished["status"]["observation"] = json!({"metrics": [metric]});
        finished
    };
    let answers = json!({
        "experiments/e": {
            "apiVersion": "kubeflow.org/v1beta1",
            "kind": "Experiment",
            "metadata": {"name": "e"},
            "spec": {"objective": objective()},
            "status": {"currentOptimalTrial": {"bestTrialName": "a"}},
        },
        "trials": [finished("a", "0.1"), finished("b", "0.5")],
        "events": [{
            "metadata": {},
            "involvedObject": {"uid": "uid-a"},
            "related": {"name": "a-1"},
            "reportingComponent": "trialtap",
            "reason": "Diverged",
            "message": "pod a-1: training has diverged",
        }],
    });
    for command in ["status", "compare"] {
        let text = ask(&[command, "experiment/e"], answers.clone()).stdout;
        for part in ["* best: b with", "\n! a ", "Katib names a as its best Trial."] {
            assert!(text.contains(part), "{part:?} is not in\n{text}");
        }
    }
}

#[test]
fn a_selector_lists_the_events_once_and_says_so_if_that_fails() {
    let job = |name: &str| {
        let status = json!({"conditions": [{"type": "Complete", "status": "True"}]});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "status": status})
    };
    for command in ["compare", "status"] {
        let (sender, lists) = std::sync::mpsc::channel();
        let answer = move |path: &str| match path.split('?').next().unwrap().rsplit('/').next() {
            Some("jobs") => ApiReply::Json(json!({"metadata": {}, "items": [job("a"), job("b")]})),
            Some(name @ ("a" | "b")) => ApiReply::Json(job(name)),
            Some("events") => sender.send(()).map_or(ApiReply::HangUp, |()| ApiReply::Error(403)),
            _ => empty_list(),
        };
        let json = run_against(&[command, "-l", "team=x", "-o", "json"], answer).success().json();
        assert_eq!(lists.try_iter().count(), 1);
        assert_eq!(json["runs"][1]["findings"][0]["code"], "EventsUnreadable", "{json:#}");
    }
}
