//! Evictions and suspensions neither complete nor fail a Trial, and leave a trace in any other
//! run's status.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::katib::KATIB;
use crate::rig::finding;
use crate::support::{eventually, finding_codes};

/// Keeps a deleted pod, so that the Job controller is sure to see how it ended. Without it that is
/// a race.
const HOLD: &str = "trialtap.dev/test-hold";

/// A Job whose first pod trains until it is interrupted, and whose second finishes.
struct Resumable<'a> {
    ns: &'a Namespace,
    name: String,
    checkpoints: TempDir,
}

impl<'a> Resumable<'a> {
    fn new(ns: &'a Namespace, name: &str) -> Self {
        Self { ns, name: name.to_owned(), checkpoints: tempfile::tempdir().unwrap() }
    }

    fn job(&self, on_term: &str) -> Job {
        let script = format!(
            "if [ -e /kept/begun ]; then echo loss=0.2; echo loss=0.1; exit; fi
            trap '{on_term}' TERM; echo loss=0.9; : >/kept/begun; sleep 600 & wait"
        );
        let volume = json!({"name": "kept", "hostPath": {"path": self.checkpoints.path()}});
        Job::plain(&self.name, &["bash", "-c", &script])
            .pod_spec(json!({"terminationGracePeriodSeconds": 6, "volumes": [volume]}))
            .container(json!({"volumeMounts": [{"name": "kept", "mountPath": "/kept"}]}))
    }

    fn first_pod(&self) -> Value {
        eventually("training to begin", 100, || {
            self.checkpoints.path().join("begun").exists().then_some(())
        });
        self.ns.pod(&self.name, is_training)
    }

    #[track_caller]
    fn assert_one_clean_result(&self) {
        assert_eq!(self.ns.job_end(&self.name), "Complete");
        let stored = KATIB.stored(&self.name);
        assert_eq!(
            (stored.values("loss"), stored.call_names()),
            (vec!["0.2", "0.1"], vec!["report"])
        );
        let status = self.ns.status(&format!("trial/{}", self.name));
        assert_eq!(
            [&status["state"], &status["objective_value"]],
            ["succeeded", "0.1"],
            "{status:#}"
        );
    }
}

fn katib_namespace(prefix: &str) -> Namespace {
    LazyLock::force(&KATIB);
    Namespace::katib(prefix)
}

fn hold(ns: &Namespace, pod: &Value) {
    let add = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": HOLD}]);
    ns.kubectl(&["patch", "pod", name(pod), "--type=json", "--patch", &add.to_string()]).success();
}

/// Waits until a held pod has ended and the Job controller has had time to judge it, and lets it
/// go.
fn release(ns: &Namespace, pod: &Value) -> Value {
    let target = format!("pod/{}", name(pod));
    let ended =
        ns.wait(&target, |pod| has_ended(pod) && pod["metadata"]["finalizers"] == json!([HOLD]));
    // The controller gathers the changes of pods for a second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    ns.patch(&target, json!({"metadata": {"finalizers": null}}));
    ended
}

/// Lightning exits 0 on TERM and torchrun exits 1. The last takes longer to save than the grace
/// period allows.
fn for_each_way_to_end(prefix: &str, check: impl Fn(&Resumable, &Value) + Sync) {
    let ns = katib_namespace(prefix);
    std::thread::scope(|scope| {
        for (way, on_term) in [("zero", "exit 0"), ("one", "exit 1"), ("slow", "sleep 600")] {
            let (ns, check) = (&ns, &check);
            scope.spawn(move || {
                let trial = Resumable::new(ns, &format!("{prefix}-{way}"));
                ns.trial(trial.job(on_term), json!({}));
                let first = trial.first_pod();
                hold(ns, &first);
                check(&trial, &first);
                trial.assert_one_clean_result();
            });
        }
    });
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_evicted_trial_runs_again_and_stores_only_that_result() {
    for_each_way_to_end("evict", |trial, first| {
        trial.ns.evict(first).success();
        assert_eq!(exit_code(&release(trial.ns, first)), Some(143));
    });
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_suspended_trial_stores_nothing_until_it_is_resumed() {
    for_each_way_to_end("suspend", |Resumable { ns, name, .. }, first| {
        ns.suspend(name, true);
        assert_eq!(exit_code(&release(ns, first)), Some(143));
        assert!(KATIB.stored(name).rows.is_empty());
        assert_eq!(ns.status(&format!("trial/{name}"))["state"], "pending");
        ns.suspend(name, false);
    });
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_trial_that_is_suspended_while_its_image_is_pulled_has_not_failed() {
    let ns = katib_namespace("pulling");
    // The node has a loopback of its own, and nothing listens on this port.
    ns.trial(Job::plain("t", &["true"]).image("127.0.0.1:1/large:1"), json!({}));
    let waiting =
        ns.pod("t", |pod| container_status(pod, TRAINING)["state"].to_string().contains("Pull"));
    hold(&ns, &waiting);
    ns.suspend("t", true);
    assert_eq!(
        exit_code(&release(&ns, &waiting)),
        Some(137),
        "the kubelet's code for a container that never ran"
    );
    let status = ns.status("trial/t");
    assert_eq!(
        (&status["state"], finding_codes(&status).last()),
        (&json!("pending"), Some(&"Suspended")),
        "{status:#}"
    );
    ns.suspend("t", false);
    ns.pod("t", |pod| name(pod) != name(&waiting));
    assert!(
        ns.events().iter().all(|event| event["reason"] != "ContainerFailed"),
        "{:#?}",
        ns.events()
    );
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_out_of_memory_kill_and_a_programs_own_255_fail_a_trial_at_once() {
    let ns = katib_namespace("fatal");
    let hungry = Job::plain("memory", &["python3", "-c", "b'x' * (1 << 30)"]).image(PYTHON);
    ns.trial(hungry.container(json!({"resources": {"limits": {"memory": "64Mi"}}})), json!({}));
    ns.trial(Job::plain("minus-one", &["bash", "-c", "exit -1"]), json!({}));
    for (job, cause) in [("memory", "OOMKilled"), ("minus-one", "ContainerFailed")] {
        assert_eq!((ns.job_end(job), ns.pods(job).len()), ("Failed", 1));
        ns.event(job, cause);
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_labelled_job_that_resumes_after_an_eviction_says_so() {
    let ns = Namespace::new("resumed");
    let run = Resumable::new(&ns, "j");
    ns.create(
        run.job("exit 143")
            .spec(json!({"template": {"metadata": {"labels": {"trialtap.dev/inject": "true"}}}})),
    );
    let first = run.first_pod();
    ns.evict(&first).success();
    assert_eq!(ns.job_end("j"), "Complete");
    ns.event("j", "Disrupted");
    let status = ns.status("job/j");
    assert_eq!(
        (&status["metrics"]["loss"]["count"], finding_codes(&status)),
        (&json!(2), vec!["Disrupted"])
    );
    let message = finding(&status, "Disrupted").unwrap();
    assert!(message.contains("an earlier pod was disrupted"), "{message}");
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_labelled_pod_that_exits_0_on_term_keeps_that_status_and_is_marked() {
    let ns = Namespace::new("marked");
    let run = Resumable::new(&ns, "j");
    ns.create(
        run.job("exit 0")
            .spec(json!({"template": {"metadata": {"labels": {"trialtap.dev/inject": "true"}}}})),
    );
    let pod = run.first_pod();
    hold(&ns, &pod);
    ns.kubectl(&["delete", "pod", name(&pod), "--wait=false"]).success();
    let target = format!("pod/{}", name(&pod));
    assert_eq!(exit_code(&ns.wait(&target, has_ended)), Some(0));
    assert!(
        finding_codes(&ns.status(&target)).contains(&"Interrupted"),
        "{:#}",
        ns.status(&target)
    );
    release(&ns, &pod);
}
