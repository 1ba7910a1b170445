//! Finds an attempt's own run in MLflow, or makes it. No other run is ever written to.

use trialtap_core::summary::RunOrigin;

use super::api::RemoteRun;
use super::client::MlflowClient;
use super::description::{DELIVERY_TAG, ID_TAG, tags_of_place};
use super::error::{ErrorClass, MlflowError};

/// The run with an id that was saved earlier. None if it is gone, or is not the attempt's: a server
/// that was set up anew may have given the id to another run.
pub fn reopen(
    client: &MlflowClient,
    origin: &RunOrigin,
    run_id: &str,
) -> Result<Option<RemoteRun>, MlflowError> {
    match client.get_run(run_id) {
        Err(error) if error.class == ErrorClass::NotFound => Ok(None),
        found => Ok(Some(found?).filter(|run| run.tag(ID_TAG) == Some(&origin.id))),
    }
}

/// A run is searched for before one is made, since the answer to an earlier call may have been
/// lost. Of two runs that were made at the same moment, one that has been written to is taken.
pub fn find_or_create(
    client: &MlflowClient,
    origin: &RunOrigin,
    start_millis: i64,
) -> Result<RemoteRun, MlflowError> {
    let experiment = origin.experiment.clone().unwrap_or_else(|| origin.place.default_experiment());
    let experiment_id = client.open_experiment(&experiment)?;
    let found = client.runs_with_tag(&experiment_id, ID_TAG, &origin.id)?;
    if let Some(run) = found.into_iter().min_by_key(RemoteRun::is_empty) {
        return Ok(run);
    }
    let mut tags = tags_of_place(&origin.place);
    tags.insert(ID_TAG.to_owned(), origin.id.clone());
    tags.insert(DELIVERY_TAG.to_owned(), "partial".to_owned());
    client.create_run(&experiment_id, &origin.name, start_millis, &tags)
}
