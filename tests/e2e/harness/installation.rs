//! trialtap's own installation, for the tests that change it.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{Job, Namespace, kubectl};
use crate::support::{Ran, eventually, repo};

#[track_caller]
pub fn system(args: &[&str]) -> Ran {
    kubectl(&[&["--namespace=trialtap-system"], args].concat()).success()
}

/// The addresses of the server's pods, those that are draining included.
pub fn replicas() -> Vec<String> {
    let listed = system(&["get", "pods", "--output=jsonpath={.items[*].status.podIP}"]).stdout;
    listed.split_whitespace().map(str::to_owned).collect()
}

pub fn await_rollout() {
    system(&["rollout", "status", "deployment/trialtap", "--timeout=100s"]);
    eventually("the old replicas to end", 100, || (replicas().len() == 2).then_some(()));
}

pub fn apply_again() {
    kubectl(&["apply", "-k", &crate::support::repo("tests/e2e/setup").display().to_string()])
        .success();
}

/// What an overlay of `manifests` with these components and `images` gives.
pub fn kustomized(components: &[&str], images: Value) -> String {
    let dir = tempfile::tempdir().unwrap();
    // kustomize takes relative paths only.
    let manifests =
        format!("{}{}", "../".repeat(dir.path().iter().count()), repo("manifests").display());
    let components: Vec<_> = components.iter().map(|it| format!("{manifests}/{it}")).collect();
    let overlay = json!({"resources": [manifests], "components": components, "images": images});
    fs::write(dir.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    kubectl(&["kustomize", dir.path().to_str().unwrap()]).success().stdout
}

/// Helm 3 or 4, in the repository's root.
pub fn helm(major: u8) -> Command {
    let program = std::env::var_os(format!("HELM{major}")).expect("use `make e2e`");
    let mut command = Command::new(program);
    command.current_dir(repo(""));
    command
}

/// Has three clients create labelled pods as dry runs for as long as `work` takes, and asserts that
/// each was injected. Gives their number. `work` can ask whether the clients have created some
/// number of pods, which is also true once one of them has failed.
pub fn while_creating_pods(
    namespace: &Namespace,
    work: impl FnOnce(&dyn Fn(usize) -> bool),
) -> usize {
    let batch = vec![Job::bash("pod", "true").into_pod(); 100];
    let batch = json!({"apiVersion": "v1", "kind": "List", "items": batch}).to_string();
    let (is_calm, created) = (AtomicBool::new(false), AtomicUsize::new(0));
    let load = || {
        while !is_calm.load(Ordering::Relaxed) {
            let sidecars = "--output=jsonpath={.spec.initContainers[0].name} ";
            let ran = namespace.try_create(&batch, &["--dry-run=server", sidecars]).success();
            assert_eq!(ran.stdout, "metrics-collector ".repeat(100));
            created.fetch_add(100, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(load));
        let _calm = Finally(|| is_calm.store(true, Ordering::Relaxed));
        work(&|count| {
            let has_failed = clients.iter().any(|client| client.is_finished());
            has_failed || created.load(Ordering::Relaxed) >= count
        });
    });
    let created = created.into_inner();
    assert!(created > 300, "only {created} pods were created");
    created
}

/// Runs on the way out, also when a test fails.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}
