//! The collector's container.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::mounts::Mounts;
use super::pod::{Container, Mount, Pod, Variable};
use super::{COLLECTOR, Context, Quantity, RUN_DIR, SHARED_DIR};

/// The kubelet starts no later container until this hook has ended.
static INSTALL_LAUNCHER: LazyLock<Value> = LazyLock::new(
    || json!({"postStart": {"exec": {"command": ["/usr/local/bin/trialtap-launch", "--install", SHARED_DIR]}}}),
);

static RESTRICTED: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
});

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sidecar<'a> {
    name: &'a str,
    image: &'a str,
    restart_policy: &'a str,
    command: [&'a str; 2],
    args: [&'a str; 6],
    /// A working folder from the image might be closed to the uid that the sidecar takes.
    working_dir: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    env: &'a [&'a Variable<'a>],
    lifecycle: &'a Value,
    resources: Requirements<'a>,
    security_context: Security<'a>,
    volume_mounts: &'a [Mount<'a>],
}

/// Requests equal limits, so that a Guaranteed pod stays Guaranteed.
#[derive(Serialize)]
struct Requirements<'a> {
    requests: Amounts<'a>,
    limits: Amounts<'a>,
}

#[derive(Clone, Copy, Serialize)]
struct Amounts<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<&'a Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<&'a Quantity>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Security<'a> {
    #[serde(flatten)]
    restricted: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_non_root: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_user: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_group: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    se_linux_options: Option<&'a RawValue>,
}

impl<'a> Sidecar<'a> {
    pub fn new(
        name: &'a str,
        spec: &'a str,
        pod: &'a Pod,
        training: &'a Container,
        mounts: &'a Mounts,
        context: Context<'a>,
    ) -> Self {
        // Where the pod has a budget of its own the sidecar shares it: a request on top might exceed it.
        let budgets = || pod.spec.resources.iter().flat_map(|own| own.requests.iter().chain(&own.limits));
        let unless_budgeted = |name, amount| (!budgets().any(|budget| budget.contains_key(name))).then_some(amount);
        let resources = context.resources;
        let amounts = Amounts {
            cpu: unless_budgeted("cpu", &resources.cpu),
            memory: unless_budgeted("memory", &resources.memory),
        };
        Self {
            name,
            image: &context.settings.image,
            restart_policy: "Always",
            command: [COLLECTOR, "collect"],
            args: ["--dir", RUN_DIR, "--spec", spec, "--termination-log", "/dev/termination-log"],
            working_dir: "/",
            env: &mounts.variables,
            lifecycle: &INSTALL_LAUNCHER,
            resources: Requirements { requests: amounts, limits: amounts },
            security_context: Security::like(pod, training),
            volume_mounts: &mounts.collector,
        }
    }
}

impl<'a> Security<'a> {
    /// The training container's identity, so that the collector can read its private files.
    fn like(pod: &'a Pod, training: &'a Container) -> Self {
        let shared = pod.spec.security_context.unwrap_or_default();
        let own = training.security_context.unwrap_or_default();
        let run_as_user = own.run_as_user.or(shared.run_as_user);
        Self {
            restricted: &RESTRICTED,
            // The kubelet never starts uid 0 under `runAsNonRoot`, whether that is set here or on the pod.
            run_as_non_root: if run_as_user == Some(0) { shared.run_as_non_root.and(Some(false)) } else { Some(true) },
            run_as_user,
            run_as_group: own.run_as_group,
            se_linux_options: own.se_linux_options,
        }
    }
}
