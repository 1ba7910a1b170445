//! The kinds of object that have a state.

use serde_json::Value;

use crate::documents::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Pod,
    Batch,
    /// Has a `runPolicy` and replica types.
    Training,
    JobSet,
    Trial,
    Experiment,
}

#[derive(Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    /// The first that a cluster serves is used.
    pub versions: &'static [&'static str],
    pub family: Family,
    short: Option<&'static str>,
}

const fn training(name: &'static str, versions: &'static [&'static str]) -> Kind {
    Kind { name, group: "kubeflow.org", versions, family: Family::Training, short: None }
}

impl Kind {
    pub const TRIAL: Kind = Kind {
        name: "Trial",
        group: "kubeflow.org",
        versions: &["v1beta1"],
        family: Family::Trial,
        short: None,
    };
    pub const EXPERIMENT: Kind =
        Kind { name: "Experiment", family: Family::Experiment, short: Some("exp"), ..Self::TRIAL };
    pub const ALL: &[Kind] = &[
        Kind { name: "Pod", group: "", versions: &["v1"], family: Family::Pod, short: Some("po") },
        Kind { name: "Job", group: "batch", versions: &["v1"], family: Family::Batch, short: None },
        Self::TRIAL,
        Self::EXPERIMENT,
        training("PyTorchJob", &["v1"]),
        training("TFJob", &["v1"]),
        training("XGBoostJob", &["v1"]),
        training("PaddleJob", &["v1"]),
        training("JAXJob", &["v1"]),
        training("MPIJob", &["v1", "v2beta1"]),
        Kind {
            name: "TrainJob",
            group: "trainer.kubeflow.org",
            versions: &["v1alpha1"],
            family: Family::JobSet,
            short: None,
        },
        Kind {
            name: "JobSet",
            group: "jobset.x-k8s.io",
            versions: &["v1alpha2"],
            family: Family::JobSet,
            short: None,
        },
    ];

    /// As kubectl reads it: in any case, singular, plural or short, and with or without the group.
    pub fn named(word: &str) -> Option<&'static Self> {
        let word = word.to_ascii_lowercase();
        let (word, group) =
            word.split_once('.').map_or((word.as_str(), None), |(word, group)| (word, Some(group)));
        let singular = word.strip_suffix('s').unwrap_or(word);
        let spelled =
            |kind: &&Self| kind.name.eq_ignore_ascii_case(singular) || kind.short == Some(word);
        Self::ALL.iter().filter(spelled).find(|kind| group.is_none_or(|group| group == kind.group))
    }

    pub fn of(api_version: &str, name: &str) -> Option<&'static Self> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self::ALL.iter().find(|kind| kind.name == name && kind.group == group)
    }

    /// Also of a reference to one.
    pub fn of_object(object: &Value) -> Option<&'static Self> {
        Self::of(text(&object["apiVersion"]), text(&object["kind"]))
    }
}
