//! Injected pods, judged by `kubectl logs` and `trialtap status`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::{Ran, eventually};
use crate::training::{Training, Verdict};
use crate::{SmallDisk, holds, processes, series, setting, tell};

fn runs() -> u64 {
    setting("CHAOS_RUNS", 60).div_ceil(5)
}

/// A pod that waits, before its sidecar starts, until the test opens its gate.
struct Gated<'a> {
    namespace: &'a Namespace,
    training: &'a Training,
    target: String,
    uid: String,
    volumes: PathBuf,
}

impl<'a> Gated<'a> {
    fn create(namespace: &'a Namespace, training: &'a Training) -> Self {
        let gate = json!({
            "name": "gate", "image": BASE, "command": ["sh", "-c", "until [ -e /gate/open ]; do sleep 0.1; done"],
            "volumeMounts": [{"name": "gate", "mountPath": "/gate"}],
        });
        let job = Job::bash(&format!("seed-{}", training.seed), &training.script(0.2))
            .annotate("metrics", "loss");
        let job = job.pod_spec(
            json!({"initContainers": [gate], "volumes": [{"name": "gate", "emptyDir": {}}]}),
        );
        let pod = namespace.create(job.into_pod());
        let target = format!("pod/{}", name(&pod));
        namespace
            .wait(&target, |pod| container_status(pod, "gate")["state"]["running"].is_object());
        let uid = pod["metadata"]["uid"].as_str().unwrap().to_owned();
        let volumes =
            Path::new("/var/lib/kubelet/pods").join(&uid).join("volumes/kubernetes.io~empty-dir");
        Self { namespace, training, target, uid, volumes }
    }

    /// Returns when the command has started, with the collector's process.
    fn open(&self) -> Pid {
        fs::write(self.volumes.join("gate/open"), "").unwrap();
        eventually("training", 90, || {
            self.volumes.join("trialtap/run/1/started").exists().then_some(())
        });
        processes(|folder| {
            holds(folder, "cmdline", "trialtap\0collect") && holds(folder, "cgroup", &self.uid)
        })[0]
    }

    fn judge(&self) -> Verdict {
        let pod: Value = self.namespace.wait(&self.target, has_ended);
        let stdout = self.namespace.logs(&pod, TRAINING);
        let ran = Ran { code: exit_code(&pod).unwrap() as i32, stdout, stderr: String::new() };
        self.training
            .judge(&ran, &self.namespace.trialtap(&["status", &self.target, "-o", "json"]).json())
    }
}

fn in_pods(fault: &str, run: impl Fn(&Gated) -> Verdict + Sync) {
    let namespace = Namespace::new("chaos");
    series(fault, runs(), 6, |training| run(&Gated::create(&namespace, training)));
}

fn pause(pod: &Gated, which: usize, limit_seconds: u64) {
    std::thread::sleep(
        pod.training.moments(Duration::from_secs(limit_seconds)).nth(which).unwrap(),
    );
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_collector_is_killed() {
    in_pods("pod: collector killed", |pod| {
        let collector = pod.open();
        pause(pod, 0, 4);
        kill(collector, Signal::SIGKILL).unwrap();
        pod.judge()
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_collector_is_frozen() {
    in_pods("pod: collector frozen for up to 12 s", |pod| {
        let collector = pod.open();
        pause(pod, 0, 3);
        kill(collector, Signal::SIGSTOP).unwrap();
        pause(pod, 1, 12);
        kill(collector, Signal::SIGCONT).unwrap();
        pod.judge()
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_disk_is_full() {
    let launcher = Path::new(&std::env::var("PROGRAMS").unwrap()).join("trialtap-launch");
    let installed = fs::metadata(launcher).unwrap().len();
    in_pods("pod: disk full", |pod| {
        let room = fastrand::Rng::with_seed(pod.training.seed).u64(64 << 10..1 << 20);
        let _disk = SmallDisk::mount(&pod.volumes.join("trialtap"), installed + room);
        pod.open();
        pod.judge().with_gap()
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_api_server_is_away() {
    alone();
    let namespace = Namespace::new("chaos");
    let api_server = processes(|folder| holds(folder, "comm", "kube-apiserver"))[0];
    let trainings: Vec<_> =
        (0..runs()).map(|run| Training::new(setting("CHAOS_SEED", 1) * 1000 + run)).collect();
    let mut verdicts = Vec::new();
    for together in trainings.chunks(6) {
        let pods: Vec<_> =
            together.iter().map(|training| Gated::create(&namespace, training)).collect();
        pods.iter().for_each(|pod| fs::write(pod.volumes.join("gate/open"), "").unwrap());
        pods[0].open();
        kill(api_server, Signal::SIGSTOP).unwrap();
        std::thread::sleep(Duration::from_secs(12));
        kill(api_server, Signal::SIGCONT).unwrap();
        verdicts.extend(pods.iter().map(Gated::judge));
    }
    tell("pod: API server away for 12 s", &verdicts);
}
