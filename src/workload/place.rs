//! The objects above a pod, as far as its own labels and owners tell.

use trialtap_core::spec::names::{EXPERIMENT_LABEL, JOB_SET_LABEL, TRIAL_LABEL};
use trialtap_core::summary::{JobIdentity, RunPlace};

use super::object::Owner;

const JOB_SET_UID_LABEL: &str = "jobset.sigs.k8s.io/jobset-uid";

/// The place of a pod with these labels and owners. What the pod says of itself is left open.
pub fn place_of_pod<'a>(label: impl Fn(&str) -> Option<&'a str>, owners: &[Owner]) -> RunPlace {
    let owned = |key| label(key).map(str::to_owned);
    let controller = owners.iter().find(|owner| owner.controller == Some(true));
    let job = controller.map(|Owner { kind, name, uid, .. }| match owned(JOB_SET_LABEL) {
        // The Jobs of a JobSet, such as that of a TrainJob, are parts of one job.
        Some(name) => {
            let uid = owned(JOB_SET_UID_LABEL).unwrap_or_else(|| uid.clone());
            JobIdentity { kind: "JobSet".to_owned(), name, uid }
        }
        None => JobIdentity { kind: kind.clone(), name: name.clone(), uid: uid.clone() },
    });
    RunPlace {
        job,
        trial: owned(TRIAL_LABEL),
        katib_experiment: owned(EXPERIMENT_LABEL),
        ..RunPlace::default()
    }
}
