//! Where the Events about one pod go: on its Trial, or else on its job, or else on the pod.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};

use crate::cluster::lookup::{Lookup, job_of};
use crate::health::PodView;
use crate::inject::TRIAL_LABEL;
use crate::workload::{Trial, Workload, WorkloadKind};

/// A pod, and the objects above it as far as the pod itself names them.
pub struct PodPlace {
    pub pod: ObjectReference,
    job: Option<ObjectReference>,
    trial_name: Option<String>,
}

impl PodPlace {
    pub fn of(view: &PodView) -> Self {
        let job = job_of(&view.pod).map(|(_, job)| ObjectReference {
            api_version: Some(job.api_version.clone()),
            kind: Some(job.kind.clone()),
            name: Some(job.name.clone()),
            namespace: view.pod.namespace(),
            uid: Some(job.uid.clone()),
            ..Default::default()
        });
        Self {
            pod: ObjectReference { resource_version: None, ..view.pod.object_ref(&()) },
            job,
            trial_name: view.label(TRIAL_LABEL).map(str::to_owned),
        }
    }

    /// None too if the Trial can't be read.
    pub async fn trial(&self, lookup: &Lookup) -> Option<Trial> {
        lookup.get(&WorkloadKind::TRIAL, self.trial_name.as_deref()?).await.ok()?
    }

    /// The object that gets the Events. `trial` is what [`Self::trial`] has given.
    pub fn involved(&self, trial: Option<&Trial>) -> ObjectReference {
        let own = || self.job.as_ref().unwrap_or(&self.pod).clone();
        trial.map_or_else(own, Trial::reference)
    }
}
