//! One tenant at its worst, while another's pods must still be admitted.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::connection::{Connection, head};
use crate::harness::*;
use crate::support::eventually;
use crate::{holds, processes};

const PODS: usize = 1000;
const RESTARTING: usize = 200;

fn in_system(args: &[&str]) -> Value {
    kubectl(&[&["--namespace=trialtap-system", "--output=json"], args].concat()).success().json()
}

fn replicas() -> Vec<Value> {
    serde_json::from_value(in_system(&["get", "pods"])["items"].take()).unwrap()
}

/// The most memory that each replica has ever held.
fn peak_kib() -> Vec<u64> {
    let peak = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let figure =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        figure.unwrap().trim().parse().unwrap()
    };
    processes(|folder| holds(folder, "cmdline", "trialtap\0serve")).into_iter().map(peak).collect()
}

/// Has another tenant's pods admitted, small and large in turn, for as long as the fault lasts.
fn while_another_tenant_works(fault_name: &str, max_replica_mib: u64, fault: impl FnOnce() + Send) {
    let other = Namespace::new("other");
    let small = Job::bash("p", "true");
    let large = small.clone().container(json!({"args": ["x".repeat(300_000)]}));
    let (mut admitted, mut slowest) = (0, Duration::ZERO);
    std::thread::scope(|scope| {
        let fault = scope.spawn(fault);
        while !fault.is_finished() {
            let (pod, start) = ([&small, &large][admitted % 2].clone().into_pod(), Instant::now());
            assert!(
                other
                    .try_create(pod, &["--dry-run=server"])
                    .success()
                    .stdout
                    .contains("/trialtap/launch")
            );
            (admitted, slowest) = (admitted + 1, slowest.max(start.elapsed()));
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    let peaks = peak_kib();
    println!(
        "chaos | {fault_name} | {admitted} other pods admitted, the slowest in {slowest:.1?} | peak KiB {peaks:?}"
    );
    assert!(
        admitted >= 10
            && peaks.len() == 2
            && peaks.iter().all(|peak| *peak < max_replica_mib << 10)
    );
    assert!(replicas().iter().all(|pod| container_status(pod, "trialtap")["restartCount"] == 0));
}

/// How many lists of pods the API server has answered, to any client.
fn pod_lists() -> u64 {
    let metrics = kubectl(&["get", "--raw=/metrics"]).success().stdout;
    let parts = ["apiserver_request_total{", "resource=\"pods\"", "verb=\"LIST\""];
    let counts = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// What a kubelet writes when a container has crashed and runs again. One node can't run this many
/// pods itself.
fn report_restart(namespace: &Namespace, pod: &Value, count: u32) {
    let container = json!({
        "name": TRAINING, "image": BASE, "imageID": "", "ready": true, "restartCount": count,
        "state": {"running": {}}, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
    });
    let status =
        json!({"status": {"phase": "Running", "containerStatuses": [container]}}).to_string();
    namespace
        .kubectl(&[
            "patch",
            "pod",
            name(pod),
            "--subresource=status",
            "--type=merge",
            "-p",
            &status,
        ])
        .success();
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn a_large_jobs_pods_restart() {
    alone();
    let namespace = Namespace::new("large");
    while_another_tenant_works("200 of a Job's 1,000 pods restart twice", 64, || {
        let size = json!({"parallelism": PODS, "completions": PODS, "backoffLimit": 100_000});
        let unplaced = json!({"restartPolicy": "OnFailure", "schedulerName": "none"});
        namespace.create(Job::bash("large", "true").spec(size).pod_spec(unplaced));
        eventually("all pods", 400, || {
            (namespace.get("job/large")["status"]["active"] == PODS).then_some(())
        });
        let (pods, lists_before) = (namespace.pods("large"), pod_lists());
        std::thread::scope(|scope| {
            for lane in pods[..RESTARTING].chunks(RESTARTING / 4) {
                scope.spawn(|| {
                    (1..=2).for_each(|count| {
                        lane.iter().for_each(|it| report_restart(&namespace, it, count))
                    })
                });
            }
        });
        namespace.event("large", "ContainerFailed");
        let lists = pod_lists() - lists_before;
        assert!(lists < 20, "{lists} lists of pods");
        kubectl(&["delete", "namespace", &namespace.name, "--timeout=400s"]).success();
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn clients_stall_and_idle() {
    alone();
    let secret = in_system(&["get", "secret", "trialtap-tls"]);
    let ca = BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap();
    let address = |pod: &Value| {
        let port = &pod["spec"]["containers"][0]["ports"][0]["containerPort"];
        format!("{}:{port}", pod["status"]["podIP"].as_str().unwrap())
            .parse::<SocketAddr>()
            .unwrap()
    };
    let addresses: Vec<_> = replicas().iter().map(address).collect();
    let half_of_a_large_body = format!("{}\r\n{}", head(1 << 20), " ".repeat(200_000));
    for (fault_name, clients, sent) in [
        ("4 clients of each replica stall in a large body", 4, half_of_a_large_body),
        ("512 clients of each replica stall in a small body", 512, format!("{}\r\n{{", head(5000))),
        (
            "512 clients of each replica hold idle connections",
            512,
            crate::connection::request("once"),
        ),
    ] {
        while_another_tenant_works(fault_name, 128, || {
            // The clients come again, so that they hold every place whatever the server did about
            // them.
            for _round in 0..4 {
                let each_client =
                    addresses.iter().flat_map(|address| std::iter::repeat_n(*address, clients));
                let mut held: Vec<_> = each_client
                    .map(|address| {
                        Connection::open_to(address, "trialtap.trialtap-system.svc", &ca)
                    })
                    .collect();
                held.iter_mut().for_each(|connection| connection.offer(&sent));
                std::thread::sleep(Duration::from_secs(4));
            }
        });
    }
}
