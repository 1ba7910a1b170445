//! Finds an attempt's run in MLflow, or makes it, so that there is exactly one.

use super::api::{RemoteRun, tag_filter};
use super::client::MlflowClient;
use super::description::{ID_TAG, tags_of_place};
use super::error::MlflowError;
use super::parent;
use crate::summary::RunOrigin;

/// Only a call that is still being carried out when its repeat comes makes a second run.
const MAX_TWINS: usize = 8;

/// A run is searched for before one is made, since the answer to an earlier call may have been lost.
pub fn find_or_create(
    client: &MlflowClient,
    origin: &RunOrigin,
    experiment: &str,
    start_millis: i64,
) -> Result<RemoteRun, MlflowError> {
    let experiment_id = client.open_experiment(experiment)?;
    let found = runs_of_attempt(client, origin, &experiment_id)?;
    if let Some(run) = found.into_iter().min_by_key(RemoteRun::is_empty) {
        return Ok(run);
    }
    let mut tags = tags_of_place(&origin.place);
    tags.insert(ID_TAG.to_owned(), origin.id.clone());
    tags.extend(origin.place.job.is_some().then(parent::orphan_tag));
    client.create_run(&experiment_id, &origin.name, start_millis, &tags)
}

/// Deletes any other run of the attempt that has no values and no parameters.
pub fn delete_empty_twins(
    client: &MlflowClient,
    origin: &RunOrigin,
    own: &RemoteRun,
) -> Result<(), MlflowError> {
    let runs = runs_of_attempt(client, origin, &own.info.experiment_id)?;
    let mut twins = runs.iter().filter(|run| run.info.run_id != own.info.run_id && run.is_empty());
    twins.try_for_each(|twin| client.delete_run(&twin.info.run_id))
}

fn runs_of_attempt(
    client: &MlflowClient,
    origin: &RunOrigin,
    experiment_id: &str,
) -> Result<Vec<RemoteRun>, MlflowError> {
    let filter = tag_filter(ID_TAG, "=", &origin.id);
    client.search_runs(experiment_id, &[filter], "start_time", MAX_TWINS)
}
