//! Which injector gets the Trial pods of a namespace, judged by the selectors that are really registered.

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::check::Check;

const OUR_ENTRY: &str = "trial-pods.trialtap.dev";
const KATIBS_ENTRY: &str = "mutator.pod.katib.kubeflow.org";
const OUR_LABEL: &str = "trialtap.dev/katib";
const KATIBS_LABEL: &str = "katib.kubeflow.org/metrics-collector-injection";
/// Never plain `manifests`, which would undo an overlay's image, settings and components.
pub const APPLY_AGAIN: &str =
    "run `kubectl apply -k` on your own kustomization, the one that installs trialtap";

/// The webhook entries of the whole cluster.
pub struct Entries(Vec<MutatingWebhook>);

impl Entries {
    pub fn new(registrations: Vec<MutatingWebhookConfiguration>) -> Self {
        Self(
            registrations
                .into_iter()
                .flat_map(|registration| registration.webhooks.unwrap_or_default())
                .collect(),
        )
    }

    pub fn ours(&self) -> impl Iterator<Item = &MutatingWebhook> {
        self.0.iter().filter(|entry| entry.name.ends_with(".trialtap.dev"))
    }

    pub fn serves_katib(&self) -> bool {
        self.selector(OUR_ENTRY).is_some()
    }

    pub fn moved(&self, namespace: &Namespace) -> bool {
        self.selector(OUR_ENTRY).is_some_and(|selector| selector.matches(namespace.labels()))
    }

    fn selector(&self, name: &str) -> Option<Selector> {
        let entry = self.0.iter().find(|entry| entry.name == name)?;
        entry.namespace_selector.clone().unwrap_or_default().try_into().ok()
    }

    /// `None` for a namespace that has nothing to do with Katib.
    pub fn check(&self, namespace: &Namespace, has_experiments: bool) -> Option<Check> {
        let (name, labels) = (namespace.name_any(), namespace.labels());
        if !has_experiments && !labels.contains_key(OUR_LABEL) && !labels.contains_key(KATIBS_LABEL)
        {
            return None;
        }
        let with_katib =
            self.selector(KATIBS_ENTRY).is_some_and(|selector| selector.matches(labels));
        let is_enabled = |label| labels.get(label).is_some_and(|value| value == "enabled");
        let labelling =
            |label| format!("kubectl label namespace {name} {label}=enabled --overwrite");
        let (miss, moving) = match self.selector(OUR_ENTRY) {
            Some(selector) => {
                let has = labels.get(OUR_LABEL).map_or(format!("no label {OUR_LABEL}"), |value| {
                    format!("{OUR_LABEL}={value}")
                });
                let fix = if is_enabled(OUR_LABEL) {
                    "run the Experiments in another namespace".into()
                } else {
                    labelling(OUR_LABEL)
                };
                (format!("trialtap's selector is `{selector}`, and the namespace has {has}"), fix)
            }
            None if self.ours().next().is_none() => {
                let back = format!(
                    ", or move the namespace back: kubectl label namespace {name} {OUR_LABEL}-"
                );
                let back = if is_enabled(OUR_LABEL) { &back } else { "" };
                ("trialtap is not registered".to_owned(), format!("{APPLY_AGAIN}{back}"))
            }
            None => (
                "trialtap's Katib component is not installed".to_owned(),
                "add manifests/katib to the components of your kustomization, and apply it"
                    .to_owned(),
            ),
        };
        let subject = format!("namespace/{name}");
        Some(match (self.moved(namespace), with_katib) {
            (true, true) => Check::error(
                subject,
                "both_injectors",
                "Katib's pod webhook and trialtap's both select it",
            )
            .fix(
                "kubectl patch mutatingwebhookconfiguration katib.kubeflow.org \
                 --patch-file manifests/katib/katib-webhook-patch.yaml",
            ),
            (true, false) if !is_enabled(KATIBS_LABEL) => Check::warning(
                subject,
                "katib_label_missing",
                "Katib refuses new Experiments without its own label",
            )
            .fix(labelling(KATIBS_LABEL)),
            (true, false) => Check::ok(subject, "moved", "trialtap injects its Trials"),
            (false, true) if labels.contains_key(OUR_LABEL) => Check::warning(
                subject,
                "not_moved",
                format!("Katib still injects its Trials: {miss}"),
            )
            .fix(moving),
            (false, true) => {
                Check::ok(subject, "not_moved", format!("Katib injects its Trials: {miss}"))
            }
            (false, false) => Check::error(
                subject,
                "no_injector",
                format!("its Trials run with no collector: {miss}"),
            )
            .fix(moving),
        })
    }
}
