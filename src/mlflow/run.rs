//! Finds an attempt's run in MLflow, or makes it, so that there is exactly one.

use super::api::{RemoteRun, tag_filter};
use super::client::MlflowClient;
use super::description::{DELIVERY_TAG, ID_TAG, tags_of_place};
use super::error::MlflowError;
use super::parent;
use crate::summary::RunOrigin;

/// A second run is made only if two calls to make one are under way at once.
const MAX_TWINS: usize = 8;

/// A run is searched for before one is made, since the answer to an earlier call may have been
/// lost.
pub fn find_or_create(
    client: &MlflowClient,
    origin: &RunOrigin,
    start_millis: i64,
) -> Result<RemoteRun, MlflowError> {
    let experiment = origin.experiment.clone().unwrap_or_else(|| origin.place.default_experiment());
    let experiment_id = client.open_experiment(&experiment)?;
    let found = runs_of_attempt(client, origin, &experiment_id)?;
    if let Some(run) = found.into_iter().min_by_key(RemoteRun::is_empty) {
        return Ok(run);
    }
    let mut tags = tags_of_place(&origin.place);
    tags.insert(ID_TAG.to_owned(), origin.id.clone());
    tags.insert(DELIVERY_TAG.to_owned(), "partial".to_owned());
    tags.extend(origin.place.job.is_some().then(parent::orphan_tag));
    client.create_run(&experiment_id, &origin.name, start_millis, &tags)
}

/// Deletes the attempt's spare runs: any other that is empty, and each complete one but the first.
/// Two exports at once both complete their own, and agree on which is first.
pub fn delete_twins(
    client: &MlflowClient,
    origin: &RunOrigin,
    own: &RemoteRun,
) -> Result<(), MlflowError> {
    let runs = runs_of_attempt(client, origin, &own.info.experiment_id)?;
    let (complete, others): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| run.tag(DELIVERY_TAG) == Some("complete"));
    let empty =
        others.into_iter().filter(|run| run.info.run_id != own.info.run_id && run.is_empty());
    let mut spare = complete.into_iter().skip(1).chain(empty);
    spare.try_for_each(|twin| client.delete_run(&twin.info.run_id))
}

fn runs_of_attempt(
    client: &MlflowClient,
    origin: &RunOrigin,
    experiment_id: &str,
) -> Result<Vec<RemoteRun>, MlflowError> {
    let filter = tag_filter(ID_TAG, "=", &origin.id);
    client.search_runs(experiment_id, &[filter], "start_time", MAX_TWINS)
}
