//! The Trainer sink: posts progress and the latest values to the status of the pod's TrainJob.
//!
//! Each post replaces the whole status, so the sink needs only the latest summary, and no record.
//! `status` makes what is posted, and `server` posts it.

mod server;
mod status;

use std::time::{Duration, Instant};

use jiff::Timestamp;
use trialtap_core::finding::{Destination, Finding};

use super::{AttemptEnd, Delivery, RetryableError, Sink, SinkKind, Update};
use crate::attempt::pod_variable;
use server::{POST_TIMEOUT, PostError, StatusServer};
use status::TrainerStatus;

pub const KIND: SinkKind = SinkKind {
    takes_batches: false,
    timeout: POST_TIMEOUT.saturating_add(Duration::from_secs(1)),
    ..SinkKind::new("trainer", Destination::TrainJob, |setup, _| {
        // The webhook asks only one pod to post. `trialtap run` may be the command of every pod.
        let is_first_pod = pod_variable("JOB_COMPLETION_INDEX").is_none_or(|index| index == "0");
        (setup.spec.trainer_status && is_first_pod).then(|| Box::new(TrainerSink::default()) as _)
    })
};

/// Trainer asks for this pause, since all jobs of a cluster share a few writes a second.
const POST_INTERVAL: Duration = Duration::from_secs(5);
const LAST_POST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct TrainerSink {
    server: StatusServer,
    /// What the TrainJob is known to have.
    posted: TrainerStatus,
    /// What the latest post held, and when it ended.
    last_try: Option<(TrainerStatus, Instant)>,
    last_error: Option<PostError>,
}

impl Sink for TrainerSink {
    fn show(&mut self, update: &Update) -> Option<Duration> {
        let status = TrainerStatus::of(&update.summary);
        if status == self.posted {
            return None;
        }
        let pause = self.last_try.as_ref().map_or(Duration::ZERO, |(tried, at)| {
            let is_final_news = update.is_urgent && *tried != status;
            if is_final_news { Duration::ZERO } else { POST_INTERVAL.saturating_sub(at.elapsed()) }
        });
        if !pause.is_zero() {
            return Some(pause);
        }
        self.post(status);
        self.last_error.as_ref().map(|_| POST_INTERVAL)
    }

    /// The last values are the ones that a search reads, so a transient failure gets another try.
    fn finish(&mut self, ending: &AttemptEnd) -> Result<Delivery, RetryableError> {
        let status = TrainerStatus::of(&ending.summary);
        if status != self.posted {
            self.post(status);
        }
        match &self.last_error {
            Some(PostError { cause, is_transient: true }) => {
                Err(RetryableError { cause: cause.clone(), retry_after: LAST_POST_RETRY })
            }
            _ => Ok(Delivery::Complete),
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let causes =
            self.last_error.iter().map(|it| it.cause.clone()).chain(self.posted.shortfall());
        causes.map(|cause| Finding::undelivered(Destination::TrainJob, &cause)).collect()
    }
}

impl TrainerSink {
    fn post(&mut self, status: TrainerStatus) {
        self.last_error = self.server.post(status.to_json(Timestamp::now())).err();
        if self.last_error.is_none() {
            self.posted = status.clone();
        }
        self.last_try = Some((status, Instant::now()));
    }
}
