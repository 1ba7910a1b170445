//! The sidecar: the container in which trialtap's collector runs.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use trialtap_core::spec::Spec;
use trialtap_core::spec::names::{
    COLLECTOR_COMMAND, INDEX_LABEL, JOB_INDEX_VARIABLE, JOB_NAME_LABEL, JOB_NAME_VARIABLE,
    JOB_UID_LABEL, JOB_UID_VARIABLE, NAMESPACE_VARIABLE, POD_NAME_VARIABLE, RUN_DIR, SHARED_DIR,
};

use super::mounts::Mounts;
use super::pod::{Container, Mount, Pod, Variable};
use super::resources::SidecarResources;
use super::{destinations, sidecar_end};

/// The user of trialtap's image.
const IMAGE_USER: i64 = 65532;

/// The hook that copies the launcher to the shared volume. The kubelet starts no later container
/// until it has ended.
static INSTALL_LAUNCHER: LazyLock<Value> = LazyLock::new(|| {
    let command = ["/usr/local/bin/trialtap-launch", "--install", SHARED_DIR];
    json!({"postStart": {"exec": {"command": command}}})
});

/// The part of the sidecar's `securityContext` that is the same in every pod.
static RESTRICTED: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
    })
});

static DEFAULT_SECCOMP_PROFILE: LazyLock<Value> =
    LazyLock::new(|| json!({"type": "RuntimeDefault"}));

/// The sidecar, as it is added to a pod's `initContainers`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SidecarContainer<'a> {
    name: &'a str,
    image: &'a str,
    restart_policy: &'a str,
    command: [&'a str; 2],
    args: [&'a str; 6],
    /// The image's own working directory might be closed to the uid that the sidecar runs as.
    working_dir: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    env: Vec<SidecarVariable<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<Value>,
    lifecycle: &'a Value,
    resources: SidecarResources,
    security_context: SidecarSecurity<'a>,
    volume_mounts: &'a [Mount<'a>],
}

/// An item of the sidecar's `env`.
#[derive(Serialize)]
#[serde(untagged)]
enum SidecarVariable<'a> {
    /// One of the training container's.
    Copied(&'a Variable<'a>),
    Own(Cow<'a, Value>),
}

/// The sidecar's `securityContext`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SidecarSecurity<'a> {
    #[serde(flatten)]
    restricted: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    seccomp_profile: Option<&'a Value>,
    run_as_non_root: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_user: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_as_group: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    se_linux_options: Option<&'a RawValue>,
}

impl<'a> SidecarContainer<'a> {
    /// `spec` is the collector's spec as JSON, escaped for the kubelet.
    pub fn new(
        name: &'a str,
        image: &'a str,
        spec: &'a str,
        pod: &'a Pod,
        training: &'a Container,
        mounts: &'a Mounts,
        resources: SidecarResources,
    ) -> Self {
        Self {
            name,
            image,
            restart_policy: "Always",
            command: COLLECTOR_COMMAND,
            args: ["--dir", RUN_DIR, "--spec", spec, "--termination-log", "/dev/termination-log"],
            working_dir: "/",
            env: mounts.variables.iter().copied().map(SidecarVariable::Copied).collect(),
            ports: Vec::new(),
            lifecycle: &INSTALL_LAUNCHER,
            resources,
            security_context: SidecarSecurity::like(pod, training),
            volume_mounts: &mounts.collector,
        }
    }

    /// The same sidecar, with what its spec and its pod call for.
    pub fn fitted_to(mut self, spec: &Spec, pod: &Pod) -> Self {
        if spec.place.is_some() {
            self.env.extend(identity_variables().map(Cow::Owned).map(SidecarVariable::Own));
        }
        if sidecar_end::is_allowed(spec, pod) {
            self.env.push(SidecarVariable::Own(Cow::Borrowed(&sidecar_end::PERMISSION)));
        }
        self.ports = destinations::declared_ports(spec, pod);
        self
    }
}

impl<'a> SidecarSecurity<'a> {
    /// The training container's identity, which its namespace is known to allow, but never root.
    fn like(pod: &'a Pod, training: &'a Container) -> Self {
        let shared = pod.spec.security_context.unwrap_or_default();
        let own = training.security_context.unwrap_or_default();
        let run_as_user = own.run_as_user.or(shared.run_as_user);
        let run_as_user = run_as_user.map(|user| if user == 0 { IMAGE_USER } else { user });
        // A pod with no profile does not meet the level `restricted` anyway. It may also need
        // OpenShift's `anyuid`, which forbids any profile.
        let has_profile = own.seccomp_profile.or(shared.seccomp_profile).is_some();
        Self {
            restricted: &RESTRICTED,
            seccomp_profile: has_profile.then(|| &*DEFAULT_SECCOMP_PROFILE),
            run_as_non_root: true,
            run_as_user,
            run_as_group: own.run_as_group,
            se_linux_options: own.se_linux_options,
        }
    }
}

/// The sidecar's variables that say which pod it is in. At admission a Job's pod has no name yet.
fn identity_variables() -> [Value; 5] {
    let fields = [
        (POD_NAME_VARIABLE, "metadata.name".to_owned()),
        (NAMESPACE_VARIABLE, "metadata.namespace".to_owned()),
        (JOB_NAME_VARIABLE, format!("metadata.labels['{JOB_NAME_LABEL}']")),
        (JOB_UID_VARIABLE, format!("metadata.labels['{JOB_UID_LABEL}']")),
        (JOB_INDEX_VARIABLE, format!("metadata.annotations['{INDEX_LABEL}']")),
    ];
    fields.map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}))
}
