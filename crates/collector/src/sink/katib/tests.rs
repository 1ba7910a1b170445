use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use prost::Message;
use serde_json::{Value, json};
use tempfile::TempDir;
use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::Spec;
use trialtap_core::summary::{Outcome, Summary};
use trialtap_metrics::{Observation, Tally};
use trialtap_rundir::{Attempt, RunDir};

use super::KatibUploader;
use super::api;
use super::fake::{CallFate, FakeKatib};
use crate::log::Log;
use crate::record::{RecordState, RecordWriter, Retention};
use crate::sink::{AttemptEnd, Delivery, Sink, SinkSetup};

/// A pod whose attempt has ended, with its record on disk.
struct EndedPod {
    spec: Spec,
    attempt: Attempt,
    end: AttemptEnd,
    _folder: TempDir,
}

impl EndedPod {
    /// All values get the same time, so their order in Katib rests on the sink alone.
    fn new(second: i64, values: impl IntoIterator<Item = (&'static str, i64)>) -> Self {
        let spec = json!({
            "version": 2, "metrics": ["loss", "accuracy"], "source": "stdout", "format": "katib",
            "wrapped": true, "summary_limit": 4096,
            "trial": {"name": "t", "goal": "minimize", "db_manager": "", "sole_reporter": true},
        });
        let spec = Spec::from_json(&spec.to_string()).unwrap();
        let folder = TempDir::new().unwrap();
        let attempt = RunDir::at(folder.path()).claim(Vec::new()).unwrap().attempt;
        let mut tally = Tally::new(&spec);
        let mut record = RecordWriter::resume(
            attempt.clone(),
            Retention::IN_POD,
            RecordState::default(),
            &tally,
        );
        for (name, value) in values {
            let time = Timestamp::from_second(second).unwrap();
            let value = value.to_string();
            let observation =
                Observation::new(name, trialtap_metrics::Value::Printed(&value), time, None);
            record.push(&observation, &mut tally);
        }
        record.flush();
        let mut summary = Summary::new(1, Outcome::Succeeded);
        summary.objective = Some("loss".to_owned());
        summary.metrics = tally.summaries();
        let end = AttemptEnd {
            summary: Arc::new(summary),
            record_end: record.end(),
            thinning: record.state().thinning.clone(),
            tally,
        };
        Self { spec, attempt, end, _folder: folder }
    }

    fn with_losses(count: i64) -> Self {
        Self::new(1000, (0..count).map(|value| ("loss", value)))
    }

    fn among_others(mut self) -> Self {
        self.spec.trial.as_mut().unwrap().sole_reporter = false;
        self
    }

    fn open(&self, saved: Value, katib: &FakeKatib) -> KatibUploader<FakeKatib> {
        let log = Log::whole(std::io::sink());
        let setup = SinkSetup {
            spec: &self.spec,
            attempt: &self.attempt,
            summary: &Summary::new(1, Outcome::Running),
            log: &log,
        };
        KatibUploader::open(&setup, saved, katib.clone()).unwrap()
    }

    /// Drives the sink as its worker does. For each `true` in `kills`, the collector is killed
    /// after a call and before the state is saved.
    fn deliver(&self, katib: &FakeKatib, kills: &[bool]) -> Vec<Finding> {
        let mut saved = Value::Null;
        let mut sink = self.open(Value::Null, katib);
        for call in 0..200 {
            let delivery = sink.finish(&self.end);
            if kills.get(call) == Some(&true) {
                sink = self.open(saved.clone(), katib);
                continue;
            }
            saved = sink.checkpoint().state;
            if matches!(delivery, Ok(Delivery::Complete)) {
                return sink.findings();
            }
        }
        panic!("the delivery never ended");
    }
}

fn numbers(values: impl Iterator<Item = i64>) -> Vec<String> {
    values.map(|value| value.to_string()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20))]
    #[test]
    fn every_row_is_stored_once_whatever_calls_fail_and_wherever_the_collector_is_killed(
        fates in prop::collection::vec(
            prop::sample::select(&[CallFate::Succeeds, CallFate::Refused, CallFate::ReplyLost]),
            0..14,
        ),
        kills in prop::collection::vec(prop::bool::weighted(0.3), 0..14),
        is_sole_reporter: bool,
    ) {
        let katib = FakeKatib::default();
        let earlier = EndedPod::new(1, [("loss", -1)]);
        earlier.deliver(&katib, &[]);
        katib.lock().fates = fates.into();

        // One batch for the head, and two for the rest.
        let pod = EndedPod::with_losses(5600);
        let pod = if is_sole_reporter { pod } else { pod.among_others() };
        prop_assert_eq!(pod.deliver(&katib, &kills), []);
        let first = if is_sole_reporter { 0 } else { -1 };
        prop_assert!(katib.values("loss") == numbers(first..5600));
    }
}

#[test]
fn a_batch_whose_reply_was_lost_is_not_sent_again_and_a_refused_one_is() {
    for fate in [CallFate::ReplyLost, CallFate::Refused] {
        let katib = FakeKatib::default();
        katib.lock().fates = [fate].into();
        EndedPod::with_losses(3).among_others().deliver(&katib, &[]);
        assert_eq!(katib.values("loss"), ["0", "1", "2"]);
        assert_eq!(katib.lock().changes, ["store"]);
    }
}

#[test]
fn another_pods_equal_values_are_not_taken_for_a_batch_in_doubt() {
    let katib = FakeKatib::default();
    EndedPod::new(1, [("loss", 5)]).among_others().deliver(&katib, &[]);
    katib.lock().fates = [CallFate::Refused].into();
    EndedPod::new(2, [("loss", 5)]).among_others().deliver(&katib, &[]);
    assert_eq!(katib.values("loss"), ["5", "5"]);
}

#[test]
fn an_attempt_with_no_result_makes_no_call() {
    let katib = FakeKatib::default();
    katib.lock().fates = [CallFate::Refused].into();
    let mut pod = EndedPod::with_losses(3);
    Arc::make_mut(&mut pod.end.summary).outcome = Outcome::Failed;
    pod.deliver(&katib, &[]);
    assert_eq!(katib.lock().fates.len(), 1);
}

#[test]
fn no_objective_or_a_gap_is_one_row_of_unavailable_which_leaves_earlier_rows_alone() {
    let mut with_gap = EndedPod::with_losses(3);
    Arc::make_mut(&mut with_gap.end.summary)
        .findings
        .push(Finding::new(FindingCode::OutputDropped, ""));
    for pod in [EndedPod::new(1000, [("accuracy", 1)]), with_gap] {
        let katib = FakeKatib::default();
        EndedPod::new(1, [("loss", 7)]).deliver(&katib, &[]);
        pod.deliver(&katib, &[]);
        let reading = Some(api::MetricReading { name: "loss".into(), value: "unavailable".into() });
        let unavailable = api::MetricLog { time: "0001-01-01T00:00:00Z".into(), reading };
        assert_eq!(katib.lock().rows[1..], [unavailable]);
        assert_eq!(katib.values("loss"), ["unavailable", "7"]);
    }
}

#[test]
fn a_long_series_is_thinned_to_fit_a_reply_and_keeps_its_extremes_and_latest() {
    let loss = (0..90_001).map(|index| ("loss", if index == 20_011 { -7 } else { index }));
    let pod = EndedPod::new(1000, loss.chain((0..50).map(|index| ("accuracy", index))));
    let katib = FakeKatib::default();
    let findings = pod.deliver(&katib, &[]);

    let rows = api::ObservationLog { rows: katib.lock().rows.clone() };
    assert!((2_000_000..3 << 20).contains(&rows.encoded_len()), "{}", rows.encoded_len());
    let loss = katib.values("loss");
    assert_eq!(loss[..1000], numbers(0..1000));
    assert!(loss.contains(&"-7".to_owned()) && loss.last().unwrap() == "90000");
    assert_eq!(katib.values("accuracy"), numbers(0..50));
    let expected = format!("Katib has {} of the 90051 values", rows.rows.len());
    assert!(findings[0].message.starts_with(&expected), "{findings:?}");
}

#[test]
fn the_extremes_and_the_latest_are_exact_even_if_the_record_is_lost() {
    let pod = EndedPod::new(1000, [5, 1, 6, 9, 4].map(|value| ("loss", value)));
    std::fs::remove_file(pod.attempt.directory().join("record.0")).unwrap();
    let katib = FakeKatib::default();
    let findings = pod.deliver(&katib, &[]);
    assert_eq!(katib.values("loss"), ["1", "9", "4"]);
    assert_eq!(findings[0].code, FindingCode::RowsThinned);
}

#[test]
fn an_early_stop_is_marked_after_the_rows_and_an_absent_service_costs_only_a_finding() {
    let mut pod = EndedPod::with_losses(3).among_others();
    Arc::make_mut(&mut pod.end.summary).outcome = Outcome::Stopped;
    let katib = FakeKatib::default();
    katib.lock().fates = [CallFate::Succeeds, CallFate::Refused].into();
    assert_eq!(pod.deliver(&katib, &[]), []);
    assert_eq!(katib.lock().changes, ["store", "mark"]);

    let katib = FakeKatib::default();
    katib.lock().fates = [CallFate::Succeeds, CallFate::Refused].into();
    let mut sink = pod.open(Value::Null, &katib);
    sink.early_stopping_timeout = Duration::ZERO;
    let deliveries: Vec<_> = (0..4).map(|_| sink.finish(&pod.end).unwrap()).collect();
    assert_eq!(deliveries[2..], [Delivery::Stored, Delivery::Complete]);
    assert!(sink.findings()[0].message.ends_with("not marked EarlyStopped: the fake: refused"));
}
