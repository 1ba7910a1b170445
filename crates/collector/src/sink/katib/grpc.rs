//! Katib's services over gRPC.

use std::error::Error;
use std::time::Duration;

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;
use trialtap_core::spec::KatibTarget;
use trialtap_core::text::{clip, printable};

use super::api;
use super::services::KatibServices;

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

    fn call_db_manager<Reply: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Result<Reply, String> {
        let address = &self.target.db_manager;
        block_on(call(address, path, request))
            .map_err(|error| format!("Katib's DB manager at {address}: {}", describe(&*error)))
    }
}

impl KatibServices for GrpcServices {
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<api::ObservationLog, String> {
        let request = api::RowsRequest {
            trial_name: self.trial_name(),
            metric_name: metric.unwrap_or_default().to_owned(),
        };
        let reply: api::RowsReply = self.call_db_manager(api::GET_ROWS, request)?;
        Ok(reply.rows.unwrap_or_default())
    }

    fn store_rows(&mut self, rows: api::ObservationLog) -> Result<(), String> {
        let request = api::ReportRequest { trial_name: self.trial_name(), rows: Some(rows) };
        self.call_db_manager(api::REPORT_ROWS, request)
    }

    fn delete_rows(&mut self) -> Result<(), String> {
        self.call_db_manager(api::DELETE_ROWS, api::TrialRequest { trial_name: self.trial_name() })
    }

    fn mark_early_stopped(&mut self) -> Result<(), String> {
        let Some(address) = &self.target.early_stopping else { return Ok(()) };
        let request = api::TrialRequest { trial_name: self.trial_name() };
        block_on(call(address, api::MARK_EARLY_STOPPED, request)).map_err(|error| {
            format!("Katib's early-stopping service at {address}: {}", describe(&*error))
        })
    }
}

/// Makes one call on a connection of its own.
async fn call<Reply: Message + Default + 'static>(
    address: &str,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<Reply, CallError> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).connect().await?;
    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    client.ready().await?;
    let reply = client.unary(tonic::Request::new(request), path.parse()?, ProstCodec::default());
    Ok(reply.await?.into_inner())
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
