//! The calls that a Trial's collector makes to Katib, apart from how they travel.

use super::api;

/// Katib's DB manager and early-stopping service, for one Trial.
///
/// An error names the service and the cause. A call that fails may still have taken effect.
pub trait KatibServices: Send + 'static {
    /// The rows that all of the Trial's pods have stored: those of one metric, or else of all.
    fn stored_rows(&mut self, metric: Option<&str>) -> Result<api::ObservationLog, String>;

    /// Stores all of the rows or none. Rows that Katib has already are stored a second time.
    fn store_rows(&mut self, rows: api::ObservationLog) -> Result<(), String>;

    fn delete_rows(&mut self) -> Result<(), String>;

    fn mark_early_stopped(&mut self) -> Result<(), String>;
}
