//! Tells whether a Trial has only one primary pod at a time.
//!
//! Katib's rows name no pod, and can only be deleted all together. So a pod may replace the rows of
//! an earlier attempt only if no other pod reports beside it. In doubt, the answer is no.

use indexmap::IndexMap;
use trialtap_core::spec::names::{
    INDEX_LABEL, JOB_ROLE_LABEL, JOB_SET_GLOBAL_INDEX_LABEL, JOB_SET_JOB_COUNT_LABEL,
    JOB_SET_JOB_INDEX_LABEL, REPLICA_INDEX_LABEL, REPLICA_TYPE_LABEL, REPLICATED_JOB_LABEL,
};

use super::job::{JobSpec, JobTemplate};
use super::trial::Trial;

/// The label that says how many Jobs the pod's part of its JobSet has.
const PART_SIZE_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-replicas";
/// The part of a TrainJob's JobSet that has `numNodes` pods.
const TRAINER_PART: &str = "node";
/// Labels that operators give to one pod of a job only, each with the values for which that holds.
const LABELS_OF_ONE_POD: [(&str, &[&str]); 2] = [
    (JOB_ROLE_LABEL, &["master", "launcher"]),
    (REPLICA_TYPE_LABEL, &["master", "chief", "launcher"]),
];

/// A Trial's `primaryPodLabels`.
struct PrimaryLabels<'a>(&'a IndexMap<String, String>);

/// The pods of one template that the labels of their controller leave to be primary.
struct Candidates<'a> {
    template: &'a JobTemplate,
    is_one_pod: bool,
}

impl Trial {
    /// Whether it is certain that a primary pod has no other beside it. `label` gives its labels.
    pub fn is_only_primary_pod<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let job = &self.spec.run_spec;
        let primary = PrimaryLabels(&self.spec.primary_pod_labels);
        match job.kind.as_str() {
            // Volcano's kind has this name too, and other fields.
            "Job" if job.api_version.contains("volcano") => false,
            "Job" => primary.select_one_pod_of(&job.spec),
            "JobSet" => primary.select_one_in_job_set(&job.spec),
            "TrainJob" => primary.select_one_in_train_job(&job.spec, label),
            _ => primary.select_one_replica(&job.spec),
        }
    }
}

impl PrimaryLabels<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn select_one_pod_of(&self, batch_job: &JobSpec) -> bool {
        batch_job.runs_one_pod() || self.has(INDEX_LABEL)
    }

    fn select_one_in_job_set(&self, set: &JobSpec) -> bool {
        let global_index =
            self.get(JOB_SET_GLOBAL_INDEX_LABEL).and_then(|it| it.parse::<i64>().ok());
        let mut candidates = Vec::new();
        let mut indexes = 0..0_i64;
        for part in &set.replicated_jobs {
            let jobs = part.replicas.unwrap_or(1).max(1);
            indexes = indexes.end..indexes.end.saturating_add(jobs);
            if self.get(REPLICATED_JOB_LABEL).is_none_or(|name| name == part.name)
                && global_index.is_none_or(|index| indexes.contains(&index))
            {
                let job = &part.template.spec;
                let is_one_job =
                    jobs == 1 || global_index.is_some() || self.has(JOB_SET_JOB_INDEX_LABEL);
                let is_one_pod = is_one_job && self.select_one_pod_of(job);
                candidates.push(Candidates { template: &job.template, is_one_pod });
            }
        }
        self.select_one_of(&candidates)
    }

    /// A TrainJob's JobSet comes from its runtime, so only the pod's labels tell of its shape.
    fn select_one_in_train_job<'a>(
        &self,
        job: &JobSpec,
        label: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        let is_one_of_part = self.has(JOB_SET_JOB_INDEX_LABEL)
            || label(PART_SIZE_LABEL).is_none_or(|jobs| jobs == "1");
        let is_one_job = self.has(JOB_SET_GLOBAL_INDEX_LABEL)
            || label(JOB_SET_JOB_COUNT_LABEL) == Some("1")
            || (self.has(REPLICATED_JOB_LABEL) && is_one_of_part);
        let is_only_node =
            job.trainer.num_nodes == Some(1) && label(REPLICATED_JOB_LABEL) == Some(TRAINER_PART);
        is_one_job && (self.has(INDEX_LABEL) || is_only_node)
    }

    /// For a training job. A kind that trialtap does not know has no replicas, so gives false.
    fn select_one_replica(&self, job: &JobSpec) -> bool {
        let names_leader = LABELS_OF_ONE_POD
            .iter()
            .any(|(key, values)| self.get(key).is_some_and(|value| values.contains(&value)));
        let wanted_type = self.get(REPLICA_TYPE_LABEL);
        let replicas = job.replica_specs.iter();
        let replicas =
            replicas.filter(|(name, _)| wanted_type.is_none_or(|it| it.eq_ignore_ascii_case(name)));
        let candidates = replicas.map(|(_, replica)| Candidates {
            template: &replica.template,
            is_one_pod: self.has(REPLICA_INDEX_LABEL)
                || (replica.replicas.unwrap_or(1) <= 1 && job.elastic_policy.is_none()),
        });
        names_leader || self.select_one_of(&Vec::from_iter(candidates))
    }

    /// A label that any template sets is taken to come from the templates alone. Any other may be
    /// added to every pod, as by a webhook.
    fn select_one_of(&self, candidates: &[Candidates]) -> bool {
        let is_from_templates =
            |key: &str| candidates.iter().any(|it| it.template.label(key).is_some());
        let labels = Vec::from_iter(self.0.iter().filter(|(key, _)| is_from_templates(key)));
        let is_selected = |it: &&Candidates| {
            labels.iter().all(|(key, value)| it.template.label(key) == Some(value))
        };
        matches!(Vec::from_iter(candidates.iter().filter(is_selected))[..], [it] if it.is_one_pod)
    }
}
