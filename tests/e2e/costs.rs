//! Talkative pods under a real kubelet, with default settings: storage, bursts and log rotation.

use std::fs::{self, File};
use std::io::Write;

use serde_json::{Value, json};

use crate::harness::*;
use crate::support::{eventually, finding_codes};

const SIDECAR: &str = "metrics-collector";

/// 649 bytes, and 650 with its end.
fn line_of_50_values() -> String {
    (0..50).map(|number| format!("m{number:02}=0.123456")).collect::<Vec<_>>().join(" ")
}

fn with_storage_limit(job: Job, limit: &str) -> Job {
    job.container(json!({"resources": {"limits": {"ephemeral-storage": limit}}}))
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_talkative_pod_that_fits_its_storage_limit_fits_it_with_the_label() {
    let namespace = Namespace::new("storage");
    // 2 MB a second, for 45 s.
    let line = line_of_50_values();
    let script = format!(
        "yes '{line}' | head -n 3077 >/tmp/lines; for second in {{1..45}}; do cat /tmp/lines; sleep 1; done"
    );
    namespace.create(with_storage_limit(Job::bash("talks", &script), "200Mi"));
    // This shows that the kubelet does evict here.
    let hoards = Job::bash("hoards", "head -c 700000000 /dev/zero >/trialtap/hoard; sleep 600");
    namespace.create(with_storage_limit(hoards, "200Mi").into_pod());

    let pod = namespace.completed("talks");
    assert_eq!(summary(&pod)["metrics"]["m00"]["count"], 45 * 3077);
    assert_eq!(finding_codes(&summary(&pod)), ["RecordThinned"]);
    assert_eq!(container_status(&pod, SIDECAR)["restartCount"], 0);
    assert_eq!(namespace.wait("pod/hoards", has_ended)["status"]["reason"], "Evicted");
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn every_value_of_a_burst_counts_whether_or_not_the_sidecar_may_burst() {
    let namespace = Namespace::new("burst");
    // 8 million values in 104 MB. The rare name comes first too, to have its place in the message.
    let line = line_of_50_values();
    let script = format!("echo final=0; yes '{line}' | head -n 160000; echo final=1");
    let guaranteed = json!({"resources": {"limits": {"cpu": "500m", "memory": "128Mi"}}});
    namespace.create(Job::bash("bursts", &script));
    namespace.create(Job::bash("guaranteed", &script).container(guaranteed));

    for (job, qos_class, cpu_limit) in
        [("bursts", "Burstable", "1"), ("guaranteed", "Guaranteed", "100m")]
    {
        // A tenth of a core needs about a minute for this.
        eventually(job, 300, || namespace.pods(job).pop().filter(has_ended));
        let pod = namespace.completed(job);
        assert_eq!(pod["status"]["qosClass"], qos_class);
        assert_eq!(pod["spec"]["initContainers"][0]["resources"]["limits"]["cpu"], cpu_limit);
        let summary = summary(&pod);
        assert_eq!(summary["outcome"], "succeeded");
        assert_eq!(summary["metrics"]["m00"]["count"], 160_000);
        assert_eq!(summary["metrics"]["final"]["latest"], "1");
        // The kubelet may rotate this log after its last line, which `kubectl logs` then lacks.
        let files = fs::read_dir(sidecar_log_folder(&namespace, &pod)).unwrap();
        let mut logs = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
        assert!(
            logs.any(
                |log| log.contains(r#"{"trialtap_summary":{"version":1,"outcome":"succeeded""#)
            )
        );
    }
}

/// Where the node keeps the sidecar's log, with the files that it has rotated.
fn sidecar_log_folder(namespace: &Namespace, pod: &Value) -> String {
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    format!("/var/log/pods/{}_{}_{uid}/{SIDECAR}", namespace.name, name(pod))
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn status_shows_the_metrics_of_a_quiet_pod_whose_sidecars_log_was_rotated() {
    let namespace = Namespace::new("rotated");
    let job = Job::bash("quiet", "for n in {1..5000}; do echo loss=$n; done; sleep 600");
    namespace.create(job.pod_spec(json!({"terminationGracePeriodSeconds": 1})).into_pod());
    let pod = namespace.wait("pod/quiet", is_training);
    let shows_all =
        || (namespace.status("pod/quiet")["metrics"]["loss"]["count"] == 5000).then_some(());
    eventually("the metrics", 60, shows_all);

    // Padding takes the log past the kubelet's 10 MiB only now that training is quiet.
    let folder = sidecar_log_folder(&namespace, &pod);
    let padding = format!("2026-01-01T00:00:00.000000000Z stdout F {}\n", "x".repeat(10_000));
    let mut log = File::options().append(true).open(format!("{folder}/0.log")).unwrap();
    log.write_all(padding.repeat(1100).as_bytes()).unwrap();
    eventually("the rotation", 60, || fs::read_dir(&folder).unwrap().nth(1).map(drop));

    assert!(!namespace.logs(&pod, SIDECAR).contains(r#"{"name":"loss""#));
    eventually("the metrics after the rotation", 30, shows_all);
    namespace.kubectl(&["delete", "pod/quiet", "--wait=false"]).success();
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_largest_filters_with_the_most_names_and_the_longest_texts_fit_the_sidecars_memory() {
    let namespace = Namespace::new("memory");
    let names: Vec<_> = (0..256).map(|number| format!("m{number}")).collect();
    let mut filters = vec![r"^>(\w+)=(\pL{1,28})"; 31];
    filters.push(r"^(m\d+)=(.+)");
    let script = r#"for round in {1..5}; do
        echo '>m0=ééééé'; for n in {0..255}; do printf "m$n=text%8000s$round\n"; done; sleep 1
    done"#;
    let job = Job::bash("large", script).annotate("metrics", &names.join(","));
    namespace.create(job.annotate("filters", &filters.join("\n")));
    let pod = namespace.completed("large");
    assert_eq!(container_status(&pod, SIDECAR)["restartCount"], 0);
    assert_eq!(summary(&pod)["outcome"], "succeeded");
    assert_eq!(namespace.status("job/large")["state"], "succeeded");
}
