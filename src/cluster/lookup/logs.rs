//! Reads a sidecar's log: for the summary of a pod whose status lacks it, or line by line.

use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use trialtap_core::finding::FindingCode;
use trialtap_core::summary::{Heartbeat, Outcome, Summary};

use super::{LogReading, Lookup, cause};
use crate::health::{LocatedFinding, PodView};
use crate::workload::StoredPod;

/// How many of the log's last lines are read, try after try. The log's rate is bounded and a busy
/// one earns its summaries, so the longest tail holds one.
const TAIL_LINES: [i64; 3] = [64, 4096, 1 << 20];
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the last lines of a sidecar's log hold.
pub struct LogTail {
    pub latest_summary: Option<Summary>,
    /// A longer tail would show no more.
    pub is_whole_log: bool,
}

impl Lookup {
    /// The pod with its summary: from its status, or else from the log, as far as `logs` allows.
    pub async fn view(&self, pod: StoredPod) -> PodView {
        let mut view = PodView::new(pod);
        let Some(sidecar) = view.unread_sidecar() else {
            return self.with_whole_summary(view).await;
        };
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

    /// Replaces a summary that was cut to fit the termination message with the same from the log.
    async fn with_whole_summary(&self, mut view: PodView) -> PodView {
        let cut =
            view.summary.as_ref().filter(|it| it.is_cut() && self.logs == LogReading::AllPods);
        let (Some(cut), Some(sidecar)) = (cut, view.started_sidecar()) else { return view };
        let reading = self.logged_summary(view.name(), &sidecar.name, false);
        if let Ok(Ok(Some(whole))) = tokio::time::timeout(LOG_TIMEOUT, reading).await
            && (whole.attempt, whole.outcome) == (cut.attempt, cut.outcome)
        {
            view.summary = Some(whole);
        }
        view
    }

    /// Gives each line of a container's log to `take`, until that asks for a break.
    pub async fn read_log(
        &self,
        pod: &str,
        which: &LogParams,
        mut take: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<(), String> {
        let silent = |_| format!("the log sent nothing for {SILENCE_TIMEOUT:?}");
        let pods = self.api::<Pod>();
        let opened = tokio::time::timeout(SILENCE_TIMEOUT, pods.log_stream(pod, which)).await;
        let mut log = pin!(opened.map_err(silent)?.map_err(|error| cause(&error))?);
        let mut line = Vec::new();
        loop {
            let read =
                tokio::time::timeout(SILENCE_TIMEOUT, log.read_until(b'\n', &mut line)).await;
            let length = read.map_err(silent)?.map_err(|error| error.to_string())?;
            if length == 0 || take(&line).is_break() {
                return Ok(());
            }
            line.clear();
        }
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
            let which = LogParams {
                container: Some(sidecar.to_owned()),
                tail_lines: Some(tail_lines),
                ..Default::default()
            };
            let tail = self.read_tail(pod, &which, crashed).await?;
            latest = tail.latest_summary;
            let is_enough = |it: &Summary| !it.is_cut() && (!crashed || !it.last_output.is_empty());
            if tail.is_whole_log || latest.as_ref().is_some_and(is_enough) {
                break;
            }
        }
        Ok(latest)
    }

    /// Reads the last lines that `which` asks for. After a crash, a summary with no `last_output`
    /// inherits that of the one before it, with its diagnosis and the fail rule that ended it.
    pub async fn read_tail(
        &self,
        pod: &str,
        which: &LogParams,
        crashed: bool,
    ) -> Result<LogTail, String> {
        let mut latest: Option<Summary> = None;
        let mut lines_read = 0;
        let take_line = |line: &[u8]| {
            if let Some(mut summary) = str::from_utf8(line).ok().and_then(Summary::from_log_line) {
                latest.iter().for_each(|earlier| summary.inherit_parameters(earlier));
                if crashed
                    && summary.last_output.is_empty()
                    && let Some(earlier) = latest.take()
                {
                    if summary.outcome != Outcome::Failed {
                        summary.findings.extend(earlier.finding(FindingCode::FailRuleMet).cloned());
                    }
                    summary.last_output = earlier.last_output;
                    summary.diagnosis = summary.diagnosis.or(earlier.diagnosis);
                }
                latest = Some(summary);
            } else if let Some(summary) = &mut latest
                && let Some(heartbeat) = Heartbeat::from_log_line(line)
            {
                heartbeat.apply_to(summary);
            }
            lines_read += 1;
            ControlFlow::Continue(())
        };
        self.read_log(pod, which, take_line).await?;
        let is_whole_log = which.tail_lines.is_none_or(|asked| lines_read < asked);
        Ok(LogTail { latest_summary: latest, is_whole_log })
    }
}
