//! Katib's services over gRPC.

use std::time::Duration;

use prost::Message;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;
use trialtap_core::spec::KatibTarget;
use trialtap_core::text::{clip, printable};

use super::api::{self, KatibServices};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Until a reply begins.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Until the reply is whole.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 6 << 20;
const MAX_CAUSE_BYTES: usize = 300;
const DB_MANAGER: &str = "DB manager";

impl KatibServices for KatibTarget {
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<api::ObservationLog, String> {
        let metric_name = metric.unwrap_or_default().to_owned();
        let request = api::RowsRequest { trial_name: self.name.clone(), metric_name };
        let reply: api::RowsReply = call(DB_MANAGER, &self.db_manager, api::GET_ROWS, request)?;
        Ok(reply.rows.unwrap_or_default())
    }

    fn store_rows(&mut self, rows: api::ObservationLog) -> Result<(), String> {
        let request = api::ReportRequest { trial_name: self.name.clone(), rows: Some(rows) };
        call(DB_MANAGER, &self.db_manager, api::REPORT_ROWS, request)
    }

    fn delete_rows(&mut self) -> Result<(), String> {
        let request = api::TrialRequest { trial_name: self.name.clone() };
        call(DB_MANAGER, &self.db_manager, api::DELETE_ROWS, request)
    }

    fn mark_early_stopped(&mut self) -> Result<(), String> {
        let Some(address) = &self.early_stopping else { return Ok(()) };
        let request = api::TrialRequest { trial_name: self.name.clone() };
        call("early-stopping service", address, api::MARK_EARLY_STOPPED, request)
    }
}

/// An error gives the innermost cause, which says the most, such as "Connection refused".
fn call<Reply: Message + Default + 'static>(
    service: &str,
    address: &str,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<Reply, String> {
    block_on(connect_and_call(address, path, request)).map_err(|error| {
        let cause = match error.root_cause().downcast_ref::<tonic::Status>() {
            Some(status) => format!("{:?}: {}", status.code(), status.message()),
            None => error.root_cause().to_string(),
        };
        format!("Katib's {service} at {address}: {}", printable(&clip(&cause, MAX_CAUSE_BYTES)))
    })
}

async fn connect_and_call<Reply: Message + Default + 'static>(
    address: &str,
    path: &'static str,
    request: impl Message + 'static,
) -> anyhow::Result<Reply> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).connect().await?;
    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
    client.ready().await?;
    let reply = client.unary(tonic::Request::new(request), path.parse()?, ProstCodec::default());
    Ok(reply.await?.into_inner())
}

/// Each call gets a runtime of its own, since the collector has no use for one while training runs.
fn block_on<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async { tokio::time::timeout(TOTAL_TIMEOUT, call).await });
    runtime.shutdown_background();
    result?
}
