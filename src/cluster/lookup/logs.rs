//! The summary in a running sidecar's log.

use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;

use super::{Lookup, cause};
use crate::health::{Finding, PodView};
use crate::summary::Summary;

/// The sidecar writes a summary at least once a MiB, so the longest tail holds one.
const LOG_TAILS: [i64; 3] = [64, 4096, 1 << 20];
const LOG_TIMEOUT: Duration = Duration::from_secs(10);

impl Lookup {
    pub async fn view(&self, pod: Pod) -> PodView {
        let mut view = PodView::new(pod);
        let crashed = view.findings().iter().any(Finding::is_crash);
        if let Some(sidecar) =
            view.unread_sidecar().filter(|_| self.live || crashed || view.lacks_summary())
        {
            let read = tokio::time::timeout(
                LOG_TIMEOUT,
                self.logged_summary(view.name(), sidecar, crashed),
            );
            match read.await.map_err(|elapsed| elapsed.to_string()).flatten() {
                Ok(summary) => view.summary = summary,
                Err(error) if self.live && !view.is_deleted() => view.log_error = Some(error),
                Err(_) => {}
            }
        }
        view
    }

    /// The last summary in the log, with the last output of the last attempt that failed.
    async fn logged_summary(
        &self,
        pod: &str,
        sidecar: &str,
        crashed: bool,
    ) -> Result<Option<Summary>, String> {
        let mut latest: Option<Summary> = None;
        for tail in LOG_TAILS {
            let which = LogParams {
                container: Some(sidecar.to_owned()),
                tail_lines: Some(tail),
                ..Default::default()
            };
            let mut log = pin!(
                self.api::<Pod>().log_stream(pod, &which).await.map_err(|error| cause(&error))?
            );
            let (mut line, mut lines) = (Vec::new(), 0);
            while log.read_until(b'\n', &mut line).await.map_err(|error| error.to_string())? > 0 {
                if let Some(mut summary) =
                    str::from_utf8(&line).ok().and_then(Summary::from_log_line)
                {
                    if let Some(earlier) = latest.filter(|_| summary.last_output.is_empty()) {
                        summary.last_output = earlier.last_output;
                    }
                    latest = Some(summary);
                }
                lines += 1;
                line.clear();
            }
            if lines < tail
                || latest
                    .as_ref()
                    .is_some_and(|summary| !crashed || !summary.last_output.is_empty())
            {
                break;
            }
        }
        Ok(latest)
    }
}
