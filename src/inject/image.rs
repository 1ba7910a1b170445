//! What a container with no `command` runs, and the platforms on which its pod may run.

use k8s_openapi::api::core::v1::{NodeAffinity, NodeSelectorTerm};

use super::decision::{Code, Note};
use super::pod::{Container, Pod};

const ARCHITECTURES: [&str; 9] =
    ["amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64", "mips64le"];

/// Everything that decides which image a node would run.
#[derive(Debug, Clone, PartialEq)]
pub struct ImageQuery {
    pub image: String,
    /// Whether the `imagePullPolicy` is `Always`.
    pub always_pulls: bool,
    pub pull_secrets: Vec<String>,
    pub service_account: String,
    /// The architectures that the pod's node selector and affinity allow. Empty if they allow all.
    pub architectures: Vec<String>,
}

/// What an image runs, from its configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageCommand {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
}

impl ImageQuery {
    pub(super) fn new(pod: &Pod, container: &Container) -> Self {
        let secrets = pod.spec.image_pull_secrets.iter().flatten();
        let secrets = secrets.filter_map(|secret| secret.name.as_deref());
        let service_account = pod.spec.service_account_name.as_deref().unwrap_or("default");
        let pull_policy = container.image_pull_policy.as_deref();
        let mut architectures = allowed_values(pod, "arch", &ARCHITECTURES);
        if architectures.len() == ARCHITECTURES.len() {
            architectures.clear();
        }
        Self {
            image: container.image.as_deref().unwrap_or_default().to_owned(),
            always_pulls: !matches!(pull_policy, Some("IfNotPresent" | "Never")),
            pull_secrets: secrets.map(str::to_owned).collect(),
            service_account: service_account.to_owned(),
            architectures: architectures.into_iter().map(str::to_owned).collect(),
        }
    }

    /// The cause of the denial when the image's command can't be read.
    pub fn unanswered(&self, cause: &str) -> Note {
        let image = &self.image;
        Code::CommandUnknown.with(format!(
            "set `command` on the training container, since the entrypoint of `{image}` is \
             unknown: {cause}"
        ))
    }
}

impl ImageCommand {
    /// The words before the container's `args`: ENTRYPOINT, and CMD only if there are no `args`.
    pub(super) fn words(
        &self,
        container: &Container,
    ) -> Result<impl Iterator<Item = &String> + use<'_>, Note> {
        // `ENTRYPOINT [""]` is how an image clears that of its base.
        let entrypoint = if self.entrypoint == [""] { &[] } else { self.entrypoint.as_slice() };
        let cmd = if container.args().is_empty() { self.cmd.as_slice() } else { &[] };
        if entrypoint.is_empty() && cmd.is_empty() && container.args().is_empty() {
            let message = "set `command` on the training container, since its image has neither \
                ENTRYPOINT nor CMD";
            return Err(Code::CommandUnknown.with(message));
        }
        Ok(entrypoint.iter().chain(cmd))
    }
}

/// Whether the pod names Windows as its `os`, or can be scheduled on no other nodes.
pub fn runs_on_windows(pod: &Pod) -> bool {
    let named = pod.spec.os.as_ref().and_then(|os| os.name.as_deref());
    named == Some("windows") || allowed_values(pod, "os", &["linux", "windows"]) == ["windows"]
}

/// Those `values` of the node label `kubernetes.io/NAME` that the pod can be scheduled on.
fn allowed_values(pod: &Pod, name: &str, values: &[&'static str]) -> Vec<&'static str> {
    let is_label =
        |key: &str| key.trim_start_matches("beta.").strip_prefix("kubernetes.io/") == Some(name);
    let selector_allows = |value: &str| {
        let mut selector = pod.spec.node_selector.iter().flatten();
        selector.all(|(key, selected)| !is_label(key) || **selected == *value)
    };
    let term_allows = |term: &NodeSelectorTerm, value: &str| {
        let requirements = term.match_expressions.iter().flatten();
        requirements.filter(|requirement| is_label(&requirement.key)).all(|requirement| {
            let is_listed = requirement.values.iter().flatten().any(|listed| listed == value);
            if requirement.operator == "In" { is_listed } else { !is_listed }
        })
    };
    let terms = required_node_terms(pod).unwrap_or_default();
    let affinity_allows =
        |value: &str| terms.is_empty() || terms.iter().any(|term| term_allows(term, value));
    values
        .iter()
        .copied()
        .filter(|value| selector_allows(value) && affinity_allows(value))
        .collect()
}

/// The terms of the pod's required node affinity, of which a node must meet one.
fn required_node_terms(pod: &Pod) -> Option<Vec<NodeSelectorTerm>> {
    let json = pod.spec.affinity.as_ref()?.node_affinity?;
    let affinity: NodeAffinity = serde_json::from_str(json.get()).ok()?;
    Some(affinity.required_during_scheduling_ignored_during_execution?.node_selector_terms)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn entrypoint_cmd_and_args_combine_as_in_kubernetes() {
        let words = |entrypoint: &[&str], cmd: &[&str], args: Value| {
            let owned = |words: &[&str]| words.iter().map(ToString::to_string).collect();
            let image = ImageCommand { entrypoint: owned(entrypoint), cmd: owned(cmd) };
            let container = json!({"name": "c", "args": args}).to_string();
            image
                .words(&serde_json::from_str(&container).unwrap())
                .map(|words| words.cloned().collect::<String>())
                .ok()
        };
        assert_eq!(words(&["e"], &["c"], Value::Null).unwrap(), "ec");
        assert_eq!(words(&["e"], &["c"], json!([])).unwrap(), "ec");
        assert_eq!(words(&["e"], &["c"], json!(["a"])).unwrap(), "e");
        assert_eq!(words(&[], &["c"], json!(["a"])).unwrap(), "");
        assert_eq!(words(&[""], &[], Value::Null), None);
    }

    #[test]
    fn architectures_come_from_the_selector_and_any_term_of_the_affinity() {
        let architectures = |selector: Value, terms: &[(&str, &str, &[&str])]| {
            let term = |(key, operator, values): &(_, _, _)| {
                let requirement = json!({"key": key, "operator": operator, "values": values});
                json!({"matchExpressions": [requirement]})
            };
            let terms = json!({"nodeSelectorTerms": terms.iter().map(term).collect::<Vec<_>>()});
            let affinity =
                json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            let spec = json!({
                "containers": [{"name": "c"}], "nodeSelector": selector, "affinity": affinity,
            });
            let text = json!({"spec": spec}).to_string();
            let pod: Pod = serde_json::from_str(&text).unwrap();
            ImageQuery::new(&pod, &pod.spec.containers[0]).architectures.join(" ")
        };
        let arch = "kubernetes.io/arch";
        assert_eq!(architectures(json!({"zone": "a"}), &[]), "");
        assert_eq!(architectures(json!({"beta.kubernetes.io/arch": "arm64"}), &[]), "arm64");
        assert_eq!(
            architectures(json!({}), &[(arch, "In", &["s390x"]), (arch, "In", &["arm64"])]),
            "arm64 s390x"
        );
        assert_eq!(
            architectures(json!({arch: "arm64"}), &[(arch, "In", &["amd64", "arm64"])]),
            "arm64"
        );
        assert_eq!(
            architectures(json!({}), &[(arch, "In", &["arm64"]), ("zone", "In", &["a"])]),
            ""
        );
        assert!(architectures(json!({}), &[(arch, "NotIn", &["amd64"])]).starts_with("arm64 "));
    }
}
