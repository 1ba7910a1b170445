//! Reads the summary from a sidecar's log, for a pod whose status has none.

use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;

use super::objects::{LogReading, Lookup, cause};
use crate::health::{LocatedFinding, PodView};
use crate::summary::Summary;

/// How many of the log's last lines are read, try after try. The log's rate is bounded and a busy
/// one gets a summary every few seconds, so the longest tail holds one.
const TAIL_LINES: [i64; 3] = [64, 4096, 1 << 20];
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

impl Lookup {
    /// The pod with its summary: from its status, or else from the log, as far as `logs` allows.
    pub async fn view(&self, pod: Pod) -> PodView {
        let mut view = PodView::new(pod);
        let Some(sidecar) = view.unread_sidecar() else { return view };
        let crashed = view.findings().iter().any(LocatedFinding::is_crash);
        let reads_all = self.logs == LogReading::AllPods;
        if !(reads_all || crashed || view.lacks_summary()) {
            return view;
        }
        let reading = self.logged_summary(view.name(), sidecar, crashed);
        let result = tokio::time::timeout(LOG_TIMEOUT, reading).await;
        match result.unwrap_or_else(|elapsed| Err(elapsed.to_string())) {
            Ok(summary) => view.summary = summary,
            Err(error) if reads_all && !view.is_deleted() => view.log_error = Some(error),
            // Nobody asked for live metrics, or the log has gone with its pod.
            Err(_) => {}
        }
        view
    }

    /// The last summary in the log. For a pod that has crashed, it reads further back until it
    /// also has the last output of the attempt that failed.
    async fn logged_summary(
        &self,
        pod: &str,
        sidecar: &str,
        crashed: bool,
    ) -> Result<Option<Summary>, String> {
        let mut latest = None;
        for tail_lines in TAIL_LINES {
            let lines_read = self.read_tail(pod, sidecar, tail_lines, &mut latest).await?;
            let was_whole_log = lines_read < tail_lines;
            let is_enough = |summary: &Summary| !crashed || !summary.last_output.is_empty();
            if was_whole_log || latest.as_ref().is_some_and(is_enough) {
                break;
            }
        }
        Ok(latest)
    }

    /// Puts the last summary among the log's last lines into `latest`, and returns how many lines
    /// there were. A summary with no `last_output` inherits that of the one before it.
    async fn read_tail(
        &self,
        pod: &str,
        sidecar: &str,
        tail_lines: i64,
        latest: &mut Option<Summary>,
    ) -> Result<i64, String> {
        let which = LogParams {
            container: Some(sidecar.to_owned()),
            tail_lines: Some(tail_lines),
            ..Default::default()
        };
        let log = self.api::<Pod>().log_stream(pod, &which).await.map_err(|error| cause(&error))?;
        let mut log = pin!(log);
        let mut line = Vec::new();
        let mut lines_read = 0;
        while log.read_until(b'\n', &mut line).await.map_err(|error| error.to_string())? > 0 {
            if let Some(mut summary) = str::from_utf8(&line).ok().and_then(Summary::from_log_line) {
                if summary.last_output.is_empty()
                    && let Some(earlier) = latest.take()
                {
                    summary.last_output = earlier.last_output;
                }
                *latest = Some(summary);
            }
            lines_read += 1;
            line.clear();
        }
        Ok(lines_read)
    }
}
