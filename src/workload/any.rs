//! An object whose kind is known only at run time, such as a pod's owner.

use serde_json::Value;

use super::experiment::Experiment;
use super::job::Job;
use super::lenient::read_leniently;
use super::object::Workload;
use super::trial::Trial;

/// A job, a Trial or an Experiment.
#[derive(Debug)]
pub enum AnyWorkload {
    Job(Box<Job>),
    Trial(Box<Trial>),
    Experiment(Box<Experiment>),
}

impl AnyWorkload {
    /// Reads an object leniently. Any kind that is not Katib's is taken for a job.
    pub fn read(object: &Value) -> Self {
        match object["kind"].as_str() {
            Some("Trial") => Self::Trial(read_leniently(object)),
            Some("Experiment") => Self::Experiment(read_leniently(object)),
            _ => Self::Job(read_leniently(object)),
        }
    }

    pub fn as_workload(&self) -> &dyn Workload {
        match self {
            Self::Job(job) => job.as_ref(),
            Self::Trial(trial) => trial.as_ref(),
            Self::Experiment(experiment) => experiment.as_ref(),
        }
    }

    pub fn as_trial(&self) -> Option<&Trial> {
        match self {
            Self::Trial(trial) => Some(trial),
            Self::Job(_) | Self::Experiment(_) => None,
        }
    }
}
