//! The collector's container.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::budget::Requirements;
use super::mounts::Mounts;
use super::pod::{Container, Mount, Pod, Variable};
use super::{COLLECTOR, Context, RUN_DIR, SHARED_DIR};

/// The kubelet starts no later container until this hook has ended.
static INSTALL_LAUNCHER: LazyLock<Value> = LazyLock::new(
    || json!({"postStart": {"exec": {"command": ["/usr/local/bin/trialtap-launch", "--install", SHARED_DIR]}}}),
);

static RESTRICTED: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
    })
});

static DEFAULT_SECCOMP_PROFILE: LazyLock<Value> =
    LazyLock::new(|| json!({"type": "RuntimeDefault"}));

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Security<'a> {
    #[serde(flatten)]
    restricted: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    seccomp_profile: Option<&'a Value>,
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
        resources: Requirements<'a>,
        context: Context<'a>,
    ) -> Self {
        Self {
            name,
            image: &context.settings.image,
            restart_policy: "Always",
            command: [COLLECTOR, "collect"],
            args: ["--dir", RUN_DIR, "--spec", spec, "--termination-log", "/dev/termination-log"],
            working_dir: "/",
            env: &mounts.variables,
            lifecycle: &INSTALL_LAUNCHER,
            resources,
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
            // A pod with no profile is not `restricted`, and may need OpenShift's `anyuid`, which forbids any.
            seccomp_profile: own
                .seccomp_profile
                .or(shared.seccomp_profile)
                .map(|_| &*DEFAULT_SECCOMP_PROFILE),
            // The kubelet never starts uid 0 under `runAsNonRoot`, whether that is set here or on the pod.
            run_as_non_root: if run_as_user == Some(0) {
                shared.run_as_non_root.and(Some(false))
            } else {
                Some(true)
            },
            run_as_user,
            run_as_group: own.run_as_group,
            se_linux_options: own.se_linux_options,
        }
    }
}
