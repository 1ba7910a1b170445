//! Katib's services over gRPC.

use std::error::Error;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

use super::services::api::db_manager_client::DbManagerClient;
use super::services::api::early_stopping_client::EarlyStoppingClient;
use super::services::{KatibServices, api};
use crate::spec::KatibTarget;
use crate::text::{clip, printable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Until a reply begins.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Until the reply is whole.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 6 << 20;
const MAX_CAUSE_BYTES: usize = 300;

type CallError = Box<dyn Error + Send + Sync>;

pub struct GrpcServices {
    target: KatibTarget,
}

impl GrpcServices {
    pub fn new(target: KatibTarget) -> Self {
        Self { target }
    }

    fn trial_name(&self) -> String {
        self.target.name.clone()
    }

    fn call_db_manager<T>(
        &self,
        call: impl AsyncFnOnce(DbManagerClient<Channel>) -> Result<T, tonic::Status>,
    ) -> Result<T, String> {
        let address = &self.target.db_manager;
        let result = block_on(async {
            let client = DbManagerClient::new(connect(address).await?);
            Ok(call(client.max_decoding_message_size(MAX_REPLY_BYTES)).await?)
        });
        result.map_err(|error| format!("Katib's DB manager at {address}: {}", describe(&*error)))
    }
}

impl KatibServices for GrpcServices {
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<api::Rows, String> {
        let query = api::Query {
            trial_name: self.trial_name(),
            metric_name: metric.unwrap_or_default().to_owned(),
            ..api::Query::default()
        };
        let reply = self.call_db_manager(async |mut db| db.get_observation_log(query).await)?;
        Ok(reply.into_inner().rows.unwrap_or_default())
    }

    fn store_rows(&mut self, rows: api::Rows) -> Result<(), String> {
        let report = api::Report { trial_name: self.trial_name(), rows: Some(rows) };
        self.call_db_manager(async |mut db| db.report_observation_log(report).await)?;
        Ok(())
    }

    fn delete_rows(&mut self) -> Result<(), String> {
        let trial = api::TrialName { trial_name: self.trial_name() };
        self.call_db_manager(async |mut db| db.delete_observation_log(trial).await)?;
        Ok(())
    }

    fn mark_early_stopped(&mut self) -> Result<(), String> {
        let Some(address) = &self.target.early_stopping else { return Ok(()) };
        let result = block_on(async {
            let mut client = EarlyStoppingClient::new(connect(address).await?);
            client.set_trial_status(api::TrialName { trial_name: self.trial_name() }).await?;
            Ok(())
        });
        result.map_err(|error| {
            format!("Katib's early-stopping service at {address}: {}", describe(&*error))
        })
    }
}

async fn connect(address: &str) -> Result<Channel, CallError> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).connect().await?)
}

/// Each call gets a runtime of its own, since the collector has no use for one while training runs.
fn block_on<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async { tokio::time::timeout(TOTAL_TIMEOUT, call).await });
    runtime.shutdown_background();
    result?
}

/// Gives the innermost cause, which says the most, such as "Connection refused".
fn describe(error: &(dyn Error + 'static)) -> String {
    let mut innermost = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    let text = match innermost.downcast_ref::<tonic::Status>() {
        Some(status) => format!("{:?}: {}", status.code(), status.message()),
        None => innermost.to_string(),
    };
    printable(&clip(&text, MAX_CAUSE_BYTES)).into_owned()
}
