//! The calls that trialtap makes to Katib, and their messages. The paths and the field numbers are
//! those of Katib's wire format, and `make interop` holds them to Katib's own stubs.

use prost::Message;

/// Katib's DB manager and early-stopping service, for one Trial.
///
/// An error names the service and the cause. A call that fails may still have taken effect.
pub trait KatibServices: Send + 'static {
    /// The rows that all of the Trial's pods have stored: those of one metric, or else of all.
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<ObservationLog, String>;

    /// Stores all of the rows or none. Rows that Katib has already are stored a second time.
    fn store_rows(&mut self, rows: ObservationLog) -> Result<(), String>;

    fn delete_rows(&mut self) -> Result<(), String>;

    fn mark_early_stopped(&mut self) -> Result<(), String>;
}

/// [`ReportRequest`] to nothing.
pub const REPORT_ROWS: &str = "/api.v1.beta1.DBManager/ReportObservationLog";
/// [`RowsRequest`] to [`RowsReply`].
pub const GET_ROWS: &str = "/api.v1.beta1.DBManager/GetObservationLog";
/// [`TrialRequest`] to nothing.
pub const DELETE_ROWS: &str = "/api.v1.beta1.DBManager/DeleteObservationLog";
/// [`TrialRequest`] to nothing.
pub const MARK_EARLY_STOPPED: &str = "/api.v1.beta1.EarlyStopping/SetTrialStatus";

#[derive(Clone, PartialEq, Message)]
pub struct TrialRequest {
    #[prost(string, tag = "1")]
    pub trial_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReportRequest {
    #[prost(string, tag = "1")]
    pub trial_name: String,
    #[prost(message, tag = "2")]
    pub rows: Option<ObservationLog>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowsRequest {
    #[prost(string, tag = "1")]
    pub trial_name: String,
    /// Empty for all metrics.
    #[prost(string, tag = "2")]
    pub metric_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowsReply {
    #[prost(message, tag = "1")]
    pub rows: Option<ObservationLog>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ObservationLog {
    #[prost(message, repeated, tag = "1")]
    pub rows: Vec<MetricLog>,
}

/// One row of Katib's database.
#[derive(Clone, PartialEq, Message)]
pub struct MetricLog {
    #[prost(string, tag = "1")]
    pub time: String,
    #[prost(message, tag = "2")]
    pub reading: Option<MetricReading>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetricReading {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}
