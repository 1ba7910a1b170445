//! Trials that are evicted or suspended at any moment of their pod's life, judged by what Katib has
//! stored.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;
use crate::katib_services::Katib;
use crate::training::{Training, Verdict};
use crate::{series, setting};

const EPOCHS: u32 = 20;
/// From before a pod's containers start until after they have ended.
const POD_LIFE: Duration = Duration::from_secs(10);

/// The fault gets the Trial's name, and a random time to wait for should it need one.
fn against_trials(fault_name: &str, fault: impl Fn(&Namespace, &str, Duration) + Sync) {
    let (katib, namespace) = (Katib::start(NODE_IP, 6789), Namespace::katib("chaos"));
    let struck_in_training = AtomicU64::new(0);
    series(fault_name, setting("CHAOS_RUNS", 60).div_ceil(2), 3, |training: &Training| {
        let (trial, marks) = (format!("seed-{}", training.seed), tempfile::tempdir().unwrap());
        let status_on_term = [0, 1, 143][training.seed as usize % 3];
        let script = format!(
            "trap 'echo loss=-1; : >/marks/term; exit {status_on_term}' TERM
            for epoch in $(seq {EPOCHS}); do echo loss=$epoch; sleep 0.25 & wait $!; done"
        );
        let job = Job::plain(&trial, &["bash", "-c", &script])
            .pod_spec(json!({"volumes": [{"name": "marks", "hostPath": {"path": marks.path()}}]}))
            .container(json!({"volumeMounts": [{"name": "marks", "mountPath": "/marks"}]}));
        namespace.trial(job, json!({}));
        namespace.pod(&trial, |_| true);
        let mut moments = training.moments(POD_LIFE);
        std::thread::sleep(moments.next().unwrap());
        fault(&namespace, &trial, moments.next().unwrap() / 2);

        assert_eq!(
            namespace.job_end(&trial),
            "Complete",
            "{trial}: {:#}",
            namespace.get(&format!("job/{trial}"))["status"]
        );
        let whole: Vec<_> = (1..=EPOCHS).map(|epoch| epoch.to_string()).collect();
        assert_eq!(katib.stored(&trial).values("loss"), whole, "{trial}");
        // A pod that was evicted after its success is gone, and then only Katib's controller has
        // the verdict.
        let status = namespace.status(&format!("trial/{trial}"));
        let is_right = status["state"] == "succeeded" && status["objective_value"] == "1";
        assert!(is_right || status["pods"] == json!([]), "{status:#}");
        struck_in_training.fetch_add(marks.path().join("term").exists().into(), Ordering::Relaxed);
        Verdict::Exact
    });
    let struck_in_training = struck_in_training.into_inner();
    println!("chaos | {fault_name} | {struck_in_training} of these got TERM while they trained");
    assert!(struck_in_training > 0);
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn trials_are_evicted() {
    against_trials("Trial: evicted", |namespace, trial, _| {
        namespace.evict(&namespace.pods(trial)[0]).success();
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn trials_are_suspended() {
    against_trials("Trial: suspended for up to 5 s", |namespace, trial, pause| {
        namespace.suspend(trial, true);
        std::thread::sleep(pause);
        namespace.suspend(trial, false);
    });
}
