//! The facts of every injected pod that belongs to a job, kept from the watch.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::cluster::lookup::job_of;
use crate::health::{PodFacts, PodView};

const JOB_SET_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";

/// Objects are known by hashes, to keep an entry at about 100 bytes.
#[derive(Default)]
pub struct Ledger {
    /// By run, and then by pod. A run is a job, or all the Jobs of one JobSet.
    runs: HashMap<u64, HashMap<u64, Entry>>,
    /// The watch is still listing the pods that exist.
    is_partial: bool,
    hasher: RandomState,
}

struct Entry {
    job: u64,
    facts: PodFacts,
}

/// The pods of one run, as they were at one moment.
pub struct Siblings {
    pub facts: Vec<PodFacts>,
    /// The run may have more pods than these.
    pub is_partial: bool,
}

struct Keys {
    run: u64,
    job: u64,
    pod: u64,
}

impl Ledger {
    pub fn begin_listing(&mut self) {
        (self.runs, self.is_partial) = (HashMap::new(), true);
    }

    pub fn end_listing(&mut self) {
        self.is_partial = false;
    }

    pub fn update(&mut self, view: &PodView) {
        if let Some(Keys { run, job, pod }) = self.keys(view) {
            self.runs.entry(run).or_default().insert(pod, Entry { job, facts: PodFacts::of(view) });
        }
    }

    pub fn remove(&mut self, view: &PodView) {
        let Some(Keys { run, pod, .. }) = self.keys(view) else { return };
        let Some(pods) = self.runs.get_mut(&run) else { return };
        pods.remove(&pod);
        if pods.is_empty() {
            self.runs.remove(&run);
        }
    }

    /// The pod itself is among them.
    pub fn siblings(&self, view: &PodView) -> Siblings {
        let facts = self.keys(view).into_iter().flat_map(|Keys { run, job, .. }| {
            self.runs.get(&run).into_iter().flat_map(HashMap::values).map(move |entry| {
                let mut facts = entry.facts.clone();
                // Each Job of a JobSet has a limit of its own.
                if entry.job != job {
                    facts.restarts = 0;
                }
                facts
            })
        });
        Siblings { facts: facts.collect(), is_partial: self.is_partial }
    }

    fn keys(&self, view: &PodView) -> Option<Keys> {
        let job = self.hasher.hash_one(&job_of(&view.pod)?.1.uid);
        let job_set = view
            .label(JOB_SET_LABEL)
            .map(|name| self.hasher.hash_one((&view.pod.metadata.namespace, name)));
        Some(Keys {
            run: job_set.unwrap_or(job),
            job,
            pod: self.hasher.hash_one(&view.pod.metadata.uid),
        })
    }
}
