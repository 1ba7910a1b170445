//! trialtap's own Deployment, for the tests that change it.

use super::kubectl;
use crate::support::{Ran, eventually};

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

/// Runs on the way out, also when a test fails.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}
