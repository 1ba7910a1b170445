//! Splits an object into the runs that `compare` and `export` take, such as the indexes of a Job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::Result;

use super::objects::Lookup;
use super::reports::ClusterRun;
use crate::health::{self, Evidence, PodView, Subject};
use crate::workload::{Experiment, Job, KindFamily, WorkloadKind};

/// An index that has no pod gets a row only up to here, since a Job may have millions.
const MAX_INDEXES_WITHOUT_POD: u64 = 1000;

/// An object of a known kind, or some indexes of an Indexed Job.
#[derive(Debug, Clone, PartialEq)]
pub struct RunObject {
    pub kind: &'static WorkloadKind,
    pub name: String,
    /// Empty for the whole object.
    pub indexes: Vec<u64>,
}

impl std::fmt::Display for RunObject {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.kind.name.to_lowercase(), self.name)?;
        self.indexes.iter().try_for_each(|index| write!(formatter, ":{index}"))
    }
}

impl Lookup {
    /// The runs of an object: its Trials, its indexes, the pods that it runs side by side, or else
    /// the object itself. `None` if there is no such object or index.
    pub async fn runs(&self, object: &RunObject) -> Result<Option<Vec<ClusterRun>>> {
        let RunObject { kind, name, indexes } = object;
        match kind.family {
            KindFamily::Pod => Ok(self.pod_run(name).await?.map(|run| vec![run])),
            KindFamily::Trial => Ok(self.trial_run(name).await?.map(|run| vec![run])),
            KindFamily::Experiment => match self.get::<Experiment>(kind, name).await? {
                Some(_) => Ok(Some(self.experiment_parts(name).await?.0)),
                None => Ok(None),
            },
            KindFamily::Batch | KindFamily::Training | KindFamily::JobSet => {
                let Some(job) = self.get::<Job>(kind, name).await? else { return Ok(None) };
                let pods = self.pods_of_job(&job).await?;
                let index_count = job.index_count().unwrap_or(0);
                if indexes.iter().any(|index| *index >= index_count) {
                    return Ok(None);
                }
                let runs_side_by_side =
                    kind.family == KindFamily::Batch && !job.spec.runs_one_pod();
                Ok(Some(if index_count > 0 {
                    self.index_runs(&job, pods, indexes).await
                } else if runs_side_by_side && !pods.is_empty() {
                    pods.into_iter().map(run_of_pod).collect()
                } else {
                    vec![self.job_run(&job, pods).await]
                }))
            }
        }
    }

    /// One run for each of `wanted`, or if that is empty, for each index.
    async fn index_runs(&self, job: &Job, pods: Vec<PodView>, wanted: &[u64]) -> Vec<ClusterRun> {
        let now = Timestamp::now();
        let whole = Subject::Job { job, pods: &pods, all_pods: None };
        let history = self.history(&[whole], now).await;

        let listed = 0..job.index_count().unwrap_or(0).min(MAX_INDEXES_WITHOUT_POD);
        let mut pods_by_index: BTreeMap<u64, Vec<PodView>> =
            listed.chain(wanted.iter().copied()).map(|index| (index, Vec::new())).collect();
        for view in pods {
            if let Some(index) = view.index().and_then(|index| index.parse().ok()) {
                pods_by_index.entry(index).or_default().push(view);
            }
        }
        pods_by_index.retain(|index, _| wanted.is_empty() || wanted.contains(index));

        let run_of = |(index, pods): (u64, Vec<PodView>)| {
            let subject = Subject::JobIndex { job, index, pods: &pods };
            let mut events = history.events_of(subject);
            events.ours.retain(|event| concerns_index(event, index));
            let report = health::report(Evidence { subject, now, events, owners: &[] });
            ClusterRun { report, pods }
        };
        pods_by_index.into_iter().map(run_of).collect()
    }
}

fn run_of_pod(view: PodView) -> ClusterRun {
    let report = health::report(Evidence::of(Subject::Pod(&view), Timestamp::now()));
    ClusterRun { report, pods: vec![view] }
}

/// False for an Event about a pod of another index. Such a pod is named `JOB-INDEX-SUFFIX`.
fn concerns_index(event: &Event, index: u64) -> bool {
    let pod = event.related.as_ref().and_then(|pod| pod.name.as_deref());
    pod.is_none_or(|pod| pod.rsplit('-').nth(1) == Some(&index.to_string()))
}
