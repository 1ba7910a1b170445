//! Puts the runs of one job under one parent run. A job with a single run gets no parent, so that a
//! sweep of such jobs shows its values without a click.
//!
//! The pods of a job start together, and MLflow has no way to make a run only if it is absent. So
//! several may each make a parent. All of them then choose the same one, move the job's runs under
//! it, and delete the others. Each does this when it begins and again when it ends.

use serde_json::json;

use super::api::{KeyValue, LogEntries, RemoteRun, tag_filter};
use super::client::MlflowClient;
use super::description::{INDEX_TAG, JOB_UID_TAG, RunStatus, tags_of_place};
use super::error::MlflowError;
use crate::summary::{JobIdentity, RunPlace};

/// The tag of a parent, with the uid of its job.
const PARENT_OF_TAG: &str = "trialtap.parent_of";
const MLFLOW_PARENT_TAG: &str = "mlflow.parentRunId";
/// The same as MLflow's tag, except that a run with no parent has it too. A search finds no run by
/// a tag that it lacks.
const PARENT_TAG: &str = "trialtap.parent";
/// How many runs one search asks for. What one pod leaves undone, another does.
const RUNS_AT_ONCE: usize = 8;

/// The tag that a job's run has until it gets a parent.
pub fn orphan_tag() -> (String, String) {
    (PARENT_TAG.to_owned(), "none".to_owned())
}

/// The runs of one job in one experiment.
pub struct JobRuns<'a> {
    pub client: &'a MlflowClient,
    pub experiment_id: &'a str,
    pub job: &'a JobIdentity,
    pub place: &'a RunPlace,
}

impl JobRuns<'_> {
    /// Puts the run `own_id` under the job's parent, and brings the parent's status up to date.
    pub fn reconcile(&self, own_id: &str) -> Result<(), MlflowError> {
        let mut parents = self.parents()?;
        if parents.is_empty() {
            let [first, _] = &self.children(&[], "start_time", 2)?[..] else { return Ok(()) };
            self.create_parent(first.info.start_time)?;
            parents = self.parents()?;
        }
        let Some((parent, rivals)) = parents.split_first() else { return Ok(()) };
        let parent_id = &parent.info.run_id;

        let strays =
            self.children(&[tag_filter(PARENT_TAG, "!=", parent_id)], "start_time", RUNS_AT_ONCE)?;
        let mut ids: Vec<&str> = strays.iter().map(|run| run.info.run_id.as_str()).collect();
        if ids.len() == RUNS_AT_ONCE && !ids.contains(&own_id) {
            ids.push(own_id);
        }
        let tags = [MLFLOW_PARENT_TAG, PARENT_TAG].map(|key| KeyValue::new(key, parent_id));
        ids.iter().try_for_each(|id| self.client.log_batch(id, LogEntries::Tags(&tags)))?;
        for rival in rivals {
            // Another pod may have deleted it just now.
            let _ = self.client.delete_run(&rival.info.run_id);
        }
        self.update_status(parent)
    }

    /// MLflow orders runs that began together by their ids, so every pod finds the same one first.
    fn parents(&self) -> Result<Vec<RemoteRun>, MlflowError> {
        let filter = tag_filter(PARENT_OF_TAG, "=", &self.job.uid);
        self.client.search_runs(self.experiment_id, &[filter], "start_time", RUNS_AT_ONCE)
    }

    fn children(
        &self,
        filters: &[String],
        order: &str,
        max: usize,
    ) -> Result<Vec<RemoteRun>, MlflowError> {
        let filters = [&[tag_filter(JOB_UID_TAG, "=", &self.job.uid)], filters].concat();
        self.client.search_runs(self.experiment_id, &filters, order, max)
    }

    fn create_parent(&self, start_millis: i64) -> Result<(), MlflowError> {
        let mut tags = tags_of_place(&RunPlace { pod: None, index: None, ..self.place.clone() });
        tags.shift_remove(JOB_UID_TAG);
        tags.insert(PARENT_OF_TAG.to_owned(), self.job.uid.clone());
        self.client.create_run(self.experiment_id, &self.job.name, start_millis, &tags).map(drop)
    }

    fn update_status(&self, parent: &RemoteRun) -> Result<(), MlflowError> {
        let status = self.status_of_job()?;
        let mut end_millis = None;
        if status != RunStatus::Running {
            end_millis =
                self.children(&[], "end_time DESC", 1)?.first().and_then(|run| run.info.end_time);
        }
        let has_other_end = end_millis.is_some() && end_millis != parent.info.end_time;
        if status != parent.info.status || has_other_end {
            self.client.set_status(&parent.info.run_id, status, end_millis)?;
        }
        Ok(())
    }

    /// A run counts only until a later one has done its work again. A failure comes before a kill,
    /// since a job ends its other pods when one has failed.
    fn status_of_job(&self) -> Result<RunStatus, MlflowError> {
        for status in [RunStatus::Running, RunStatus::Failed, RunStatus::Killed] {
            let filter = format!("attributes.status = {}", json!(status));
            for run in self.children(&[filter], "start_time DESC", RUNS_AT_ONCE)? {
                if !self.was_redone(&run)? {
                    return Ok(status);
                }
            }
        }
        Ok(RunStatus::Finished)
    }

    /// A run whose pod was lost says RUNNING for ever. Only its index shows that another took over.
    fn was_redone(&self, run: &RemoteRun) -> Result<bool, MlflowError> {
        let index = run.tag(INDEX_TAG);
        if index.is_none() && run.info.status == RunStatus::Running {
            return Ok(false);
        }
        let mut filters = vec![
            "attributes.status = 'FINISHED'".to_owned(),
            format!("attributes.start_time > {}", run.info.end_time.unwrap_or(run.info.start_time)),
        ];
        filters.extend(index.map(|index| tag_filter(INDEX_TAG, "=", index)));
        Ok(!self.children(&filters, "start_time", 1)?.is_empty())
    }
}
