//! Causes, stacks, usage and kept output on a real cluster, for a user with no privileges.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::support::{eventually, finding_codes, repo, run, trialtap};

/// A folder of the node that the pods of one Job work in, and are saved in.
struct Work(TempDir);

impl Work {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        fs::copy(repo("tests/fixtures/failures/plain.py"), folder.path().join("plain.py")).unwrap();
        Self(folder)
    }

    fn job(&self, name: &str, script: &str) -> Job {
        let volumes = json!([
            {"name": "work", "hostPath": {"path": self.0.path()}},
            {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}},
        ]);
        let mounts = json!([{"name": "work", "mountPath": "/work"}, {"name": "small", "mountPath": "/small"}]);
        let user = json!({"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
        let rights = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        Job::bash(name, script)
            .image(PYTHON)
            .annotate("save", "/work/saved")
            .pod_spec(json!({"volumes": volumes, "securityContext": user}))
            .container(
                json!({"workingDir": "/work", "volumeMounts": mounts, "securityContext": rights}),
            )
    }

    fn two_pods(&self, name: &str, arguments: &str) -> Job {
        let script = format!("RANK=$JOB_COMPLETION_INDEX exec python plain.py {arguments}");
        let spec = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2});
        self.job(name, &script).spec(spec).pod_spec(json!({"subdomain": "ranks"}))
    }

    fn ask(&self, words: &[&str]) -> String {
        run(trialtap(words).arg(self.0.path().join("saved"))).stdout
    }

    /// Waits until the cluster and the saved copy both give this cause and rank, in one finding each.
    #[track_caller]
    fn assert_cause(&self, ns: &Namespace, job: &str, cause: &str, rank: Option<u32>, text: &str) {
        assert_eq!(ns.job_end(job), "Failed");
        let mut seen = Vec::new();
        let has_cause = |status: Value| {
            let all = status["findings"].as_array().into_iter().flatten();
            let all: Vec<_> = all.filter(|it| it.get("cause").is_some()).collect();
            matches!(all[..], [it] if it["cause"] == cause && it["rank"] == json!(rank)
                && it["message"].as_str().unwrap().contains(text))
        };
        eventually(cause, 60, || {
            let saved = self.ask(&["status", "-o", "json"]).parse().unwrap_or_default();
            let both = vec![ns.status(&format!("job/{job}")), saved];
            let findings = Vec::from_iter(both.iter().map(|status| status["findings"].clone()));
            if findings != seen {
                eprintln!("{}", json!(findings));
                seen = findings;
            }
            both.into_iter().all(has_cause).then_some(())
        });
    }
}

fn python(code: &str) -> String {
    format!("python - <<'END'\nimport time\nprint('loss=1')\n{code}\nEND")
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_rank_that_hangs_is_named_in_one_pod_and_in_two() {
    let (ns, one, two) = (Namespace::new("hangs"), Work::new(), Work::new());
    ns.create(one.job("one", "RANK=1 python plain.py hang & RANK=0 python plain.py hang 10"));
    ns.create(two.two_pods("two", "hang 10"));
    let waited = ns.trialtap(&["wait", "job/two"]);
    assert!(waited.code == 1 && waited.stderr.contains("rank 1 hung"), "{waited:?}");
    for (work, job) in [(one, "one"), (two, "two")] {
        work.assert_cause(&ns, job, "timeout", Some(1), "Rank 1 is in next_batch, plain.py:");
        ns.event(job, "Rank 1 is in next_batch");
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_rank_that_raises_is_named_though_its_pod_is_deleted_before_it_exits() {
    let (ns, work) = (Namespace::new("raises"), Work::new());
    ns.create(work.two_pods("slow", "raise"));
    work.assert_cause(&ns, "slow", "exception", Some(1), "`ValueError: the shard has no labels`");
    ns.event("slow", "rank 1 raised an exception");
    assert!(work.ask(&["logs"]).contains("[rank1]: ValueError: the shard has no labels\n"));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn what_is_full_is_named_with_its_size() {
    let ns = Namespace::new("full");
    let fills = |path| python(&format!("open('{path}', 'wb').write(bytes(70 << 20))"));
    let grows = python("held = []\nwhile True: held.append(b'x' * (8 << 20))");
    let cases = [
        ("shm", fills("/dev/shm/a"), "shared_memory", "/dev/shm, which holds 64 MiB, is too small"),
        ("disk", fills("/small/a"), "disk_full", "the disk at /small, which holds 8 MiB, was full"),
        ("memory", grows + "\nexit 1", "host_memory", "Raise `resources.limits.memory`"),
    ];
    let cases = cases.map(|(name, script, cause, text)| {
        let work = Work::new();
        ns.create(
            work.job(name, &script)
                .container(json!({"resources": {"limits": {"memory": "200Mi"}}})),
        );
        (work, name, cause, text)
    });
    for (work, name, cause, text) in cases {
        work.assert_cause(&ns, name, cause, None, text);
        ns.event(name, text);
    }
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn throttling_and_memory_near_its_limit_get_events_in_time_and_are_no_flaws() {
    let (ns, work) = (Namespace::new("usage"), Work::new());
    let script =
        python("import os\nheld = b'x' * (178 << 20)\nwhile not os.path.exists('go'): pass");
    let limits =
        json!({"limits": {"cpu": "100m", "memory": "200Mi"}, "requests": {"memory": "9Mi"}});
    ns.create(work.job("tight", &script).container(json!({"resources": limits})));
    ns.event("tight", "and is killed at its limit of 200 MiB");
    ns.event("tight", "the CPU limit of 0.1 has held the container back");
    fs::write(work.0.path().join("go"), "").unwrap();
    ns.trialtap(&["wait", "job/tight", "--strict"]).success();

    let status = ns.status("job/tight");
    assert_eq!(finding_codes(&status), ["CpuThrottled", "MemoryNearLimit"]);
    let figure = |name: &str| status["usage"][name].as_f64().unwrap();
    assert!((0.05..0.12).contains(&figure("cpu_cores")) && figure("cpu_throttled_percent") > 50.0);
    assert_eq!(figure("memory_limit_bytes"), f64::from(200 << 20));
    assert!(
        figure("memory_peak_bytes") > f64::from(178 << 20) && status["usage"].get("gpus").is_none()
    );

    // The rows differ only in the name of the run.
    let rows = |csv: &str| {
        Vec::from_iter(csv.lines().map(|row| row.split_once(',').unwrap().1.to_owned()))
    };
    let logged = rows(&ns.trialtap(&["export", "job/tight", "--usage"]).success().stdout);
    assert!(logged.iter().any(|row| row.starts_with("1,system/cpu_throttled_percentage,2,")));
    assert_eq!(logged, rows(&work.ask(&["export", "--usage"])));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn logs_gives_the_same_from_a_pod_and_from_its_saved_copy() {
    let (ns, work) = (Namespace::new("logs"), Work::new());
    ns.kubectl(&["create", "secret", "generic", "hub", "--from-literal=a=q8Zr2kLm91xw"]).success();
    let variable =
        json!({"name": "HUB", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "a"}}});
    let script = r"echo using $HUB; printf '\r5%%|#|\r100%%|##|\n'; yes $(seq -s. 40) | head -n 20000; echo loss=1";
    ns.create(work.job("talks", script).container(json!({"env": [variable]})));
    ns.completed("talks");
    let logs = ns.trialtap(&["logs", "job/talks"]).success();
    assert!(
        logs.stdout.starts_with("using ***\n100%|##|\n") && logs.stdout.contains("left out here"),
        "{:.200}",
        logs.stdout
    );
    assert_eq!(logs.stderr, "");
    let saved = work.ask(&["logs"]);
    assert_eq!(logs.stdout.lines().zip(saved.lines()).find(|(pod, saved)| pod != saved), None);
    assert_eq!(logs.stdout.len(), saved.len());
}
