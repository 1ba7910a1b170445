//! The calls of MLflow's REST API that trialtap makes, with the fields that it reads.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::MlflowClient;
use super::description::{RunStatus, TextEntries};
use super::error::{ErrorClass, MlflowError};

const HISTORY_PAGE_ROWS: &str = "10000";
/// A run comes with all its tags, parameters and latest values, and a page must fit in an answer.
const SEARCH_PAGE_RUNS: usize = 25;
/// A search gives up here, so that a server whose pages never end still gets the values.
const MAX_SEARCH_PAGES: usize = 4000;

#[derive(Deserialize)]
struct FoundExperiment {
    experiment_id: String,
    lifecycle_stage: String,
}

/// A run as the server has it.
#[derive(Deserialize)]
pub struct RemoteRun {
    pub info: RunInfo,
    #[serde(default)]
    pub data: RunData,
}

#[derive(Deserialize)]
pub struct RunInfo {
    pub run_id: String,
    pub experiment_id: String,
    pub status: RunStatus,
    pub end_time: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunData {
    /// One for each metric.
    pub metrics: Vec<MetricKey>,
    pub params: Vec<KeyValue>,
    pub tags: Vec<KeyValue>,
}

#[derive(Deserialize)]
pub struct MetricKey {
    pub key: String,
}

/// A parameter or a tag.
#[derive(Serialize, Deserialize)]
pub struct KeyValue {
    pub key: String,
    #[serde(default)]
    pub value: String,
}

/// One value of a metric, to be stored.
#[derive(Serialize)]
pub struct MetricEntry<'a> {
    pub key: &'a str,
    pub value: f64,
    pub timestamp: i64,
    pub step: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HistoryPage {
    pub metrics: Vec<HistoryRow>,
    /// Absent, null or empty on the last page.
    pub next_page_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HistoryRow {
    pub step: i64,
    /// A number, or a text such as `NaN`.
    pub value: Value,
}

/// What one call of `log-batch` stores. A call holds one kind, so that a parameter which the server
/// refuses costs no values.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogEntries<'a> {
    Metrics(&'a [MetricEntry<'a>]),
    Params(&'a [KeyValue]),
    Tags(&'a [KeyValue]),
}

#[derive(Deserialize)]
struct EmptyAnswer {}

#[derive(Deserialize)]
struct RunAnswer {
    run: RemoteRun,
}

impl RemoteRun {
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.data.tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.data.metrics.is_empty() && self.data.params.is_empty()
    }
}

impl KeyValue {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: value.to_owned() }
    }
}

impl MlflowClient {
    /// Makes the cheapest call that passes the server's host check and its login.
    pub fn check_access(&self) -> Result<(), MlflowError> {
        self.post::<EmptyAnswer>("experiments/search", &json!({"max_results": 1})).map(drop)
    }

    /// The id of the experiment with this name. It is made if there is none.
    pub(super) fn open_experiment(&self, name: &str) -> Result<String, MlflowError> {
        #[derive(Deserialize)]
        struct CreatedExperiment {
            experiment_id: String,
        }
        match self.find_experiment(name) {
            Err(error) if error.class == ErrorClass::NotFound => {}
            found => return found,
        }
        // This tag has MLflow's page open the experiment on its training runs, and not on traces.
        let kind = KeyValue::new("mlflow.experimentKind", "custom_model_development");
        match self
            .post::<CreatedExperiment>("experiments/create", &json!({"name": name, "tags": [kind]}))
        {
            // The pods of a sweep all try at once.
            Err(error) if error.class == ErrorClass::AlreadyExists => self.find_experiment(name),
            created => created.map(|created| created.experiment_id),
        }
    }

    fn find_experiment(&self, name: &str) -> Result<String, MlflowError> {
        #[derive(Deserialize)]
        struct ExperimentAnswer {
            experiment: FoundExperiment,
        }
        let ExperimentAnswer { experiment } =
            self.get("experiments/get-by-name", &[("experiment_name", name)])?;
        if experiment.lifecycle_stage == "deleted" {
            let message = format!(
                "the experiment `{name}` is deleted, and still holds its name. Restore it with \
                 `mlflow experiments restore -x {}`, or choose another with \
                 --mlflow-experiment or trialtap.dev/mlflow-experiment",
                experiment.experiment_id
            );
            return Err(MlflowError::new(ErrorClass::Misconfigured, message));
        }
        Ok(experiment.experiment_id)
    }

    /// The runs with this tag, from the first page that has any. Some servers, such as GitLab's,
    /// ignore the filter and page through all runs, newest first. So each run is checked here.
    pub(super) fn runs_with_tag(
        &self,
        experiment_id: &str,
        key: &str,
        value: &str,
    ) -> Result<Vec<RemoteRun>, MlflowError> {
        #[derive(Deserialize)]
        struct RunsPage {
            #[serde(default)]
            runs: Vec<RemoteRun>,
            /// Absent, null or empty on the last page.
            next_page_token: Option<String>,
        }
        // The value may come from a file, so nothing that could end the quotes gets in.
        let filter = format!("tags.`{key}` = '{}'", value.replace(['\'', '"', '\\'], ""));
        let mut search = json!({
            "experiment_ids": [experiment_id],
            "filter": filter,
            "max_results": SEARCH_PAGE_RUNS,
        });
        for _ in 0..MAX_SEARCH_PAGES {
            let RunsPage { mut runs, next_page_token } = self.post("runs/search", &search)?;
            runs.retain(|run| run.tag(key) == Some(value));
            let is_new = |token: &String| !token.is_empty() && search["page_token"] != *token;
            match next_page_token.filter(is_new) {
                Some(token) if runs.is_empty() => search["page_token"] = token.into(),
                _ => return Ok(runs),
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn get_run(&self, run_id: &str) -> Result<RemoteRun, MlflowError> {
        self.get("runs/get", &[("run_id", run_id)]).map(|RunAnswer { run }| run)
    }

    /// This is the one call that must not be repeated, since each makes a new run.
    pub(super) fn create_run(
        &self,
        experiment_id: &str,
        name: &str,
        start_millis: i64,
        tags: &TextEntries,
    ) -> Result<RemoteRun, MlflowError> {
        let tags: Vec<_> = tags.iter().map(|(key, value)| KeyValue::new(key, value)).collect();
        let run = json!({
            "experiment_id": experiment_id,
            "run_name": name,
            "start_time": start_millis,
            "tags": tags,
        });
        self.post("runs/create", &run).map(|RunAnswer { run }| run)
    }

    pub(super) fn log_batch(&self, run_id: &str, entries: LogEntries) -> Result<(), MlflowError> {
        #[derive(Serialize)]
        struct LogBatch<'a> {
            run_id: &'a str,
            #[serde(flatten)]
            entries: LogEntries<'a>,
        }
        self.post::<EmptyAnswer>("runs/log-batch", &LogBatch { run_id, entries }).map(drop)
    }

    pub(super) fn set_status(
        &self,
        run_id: &str,
        status: RunStatus,
        end_millis: Option<i64>,
    ) -> Result<(), MlflowError> {
        let mut update = json!({"run_id": run_id, "status": status});
        if let Some(millis) = end_millis {
            update["end_time"] = millis.into();
        }
        self.post::<EmptyAnswer>("runs/update", &update).map(drop)
    }

    /// `page_token` is empty for the first page.
    pub(super) fn history_page(
        &self,
        run_id: &str,
        key: &str,
        page_token: &str,
    ) -> Result<HistoryPage, MlflowError> {
        let mut query =
            vec![("run_id", run_id), ("metric_key", key), ("max_results", HISTORY_PAGE_ROWS)];
        query.extend(Some(("page_token", page_token)).filter(|_| !page_token.is_empty()));
        self.get("metrics/get-history", &query)
    }
}
