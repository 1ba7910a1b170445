//! A few facts about every injected pod that belongs to a job, kept up to date from the watch.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::cluster::lookup::job_of;
use crate::health::{PodFacts, PodView};
use crate::inject::JOB_SET_LABEL;

/// The facts of each pod, grouped by run. A run is a job, or all the Jobs of one JobSet.
#[derive(Default)]
pub struct PodIndex {
    /// By [`PodKeys::run`], and then by [`PodKeys::pod`].
    runs: HashMap<u64, HashMap<u64, IndexedPod>>,
    /// The watch is still listing the pods that exist.
    is_partial: bool,
    hasher: RandomState,
}

/// What the index keeps of one pod.
struct IndexedPod {
    job: u64,
    facts: PodFacts,
}

/// Identifies a pod, its job and its run. These are hashes, to keep a pod at about 100 bytes.
struct PodKeys {
    run: u64,
    job: u64,
    pod: u64,
}

/// The pods of one run, as they were at one moment.
pub struct Siblings {
    pub facts: Vec<PodFacts>,
    /// The run may have more pods than these.
    pub is_partial: bool,
}

impl PodIndex {
    /// Forgets every pod, since the watch is about to list them all again.
    pub fn begin_listing(&mut self) {
        self.runs = HashMap::new();
        self.is_partial = true;
    }

    pub fn end_listing(&mut self) {
        self.is_partial = false;
    }

    /// Adds a pod, or renews its facts.
    pub fn update(&mut self, view: &PodView) {
        let Some(PodKeys { run, job, pod }) = self.keys(view) else { return };
        let entry = IndexedPod { job, facts: PodFacts::of(view) };
        self.runs.entry(run).or_default().insert(pod, entry);
    }

    pub fn remove(&mut self, view: &PodView) {
        let Some(PodKeys { run, pod, .. }) = self.keys(view) else { return };
        let Some(pods) = self.runs.get_mut(&run) else { return };
        pods.remove(&pod);
        if pods.is_empty() {
            self.runs.remove(&run);
        }
    }

    /// All pods of this pod's run, itself included.
    pub fn siblings(&self, view: &PodView) -> Siblings {
        let mut siblings = Siblings { facts: Vec::new(), is_partial: self.is_partial };
        let Some(PodKeys { run, job, .. }) = self.keys(view) else { return siblings };
        for sibling in self.runs.get(&run).into_iter().flat_map(HashMap::values) {
            let mut facts = sibling.facts.clone();
            // Each Job of a JobSet has its own limit, so another Job's restarts don't count.
            if sibling.job != job {
                facts.restarts = 0;
            }
            siblings.facts.push(facts);
        }
        siblings
    }

    /// Whether a pod of this pod's run has crashed as a rank does that loses another.
    pub fn has_crashed_rank(&self, view: &PodView) -> bool {
        let pods = self.run_of(view).and_then(|run| self.runs.get(&run));
        pods.into_iter().flat_map(HashMap::values).any(|pod| pod.facts.is_crashed_rank())
    }

    /// A number that the pods of one run share. `None` for a pod that has no job.
    pub fn run_of(&self, view: &PodView) -> Option<u64> {
        Some(self.keys(view)?.run)
    }

    /// `None` for a pod that has no job.
    fn keys(&self, view: &PodView) -> Option<PodKeys> {
        let metadata = &view.pod.metadata;
        let (_, owner) = job_of(&view.pod)?;
        let job = self.hasher.hash_one(&owner.uid);
        let run = match view.label(JOB_SET_LABEL) {
            Some(job_set) => self.hasher.hash_one((&metadata.namespace, job_set)),
            None => job,
        };
        Some(PodKeys { run, job, pod: self.hasher.hash_one(&metadata.uid) })
    }
}
