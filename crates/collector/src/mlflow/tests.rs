//! The upload against a tracking server in memory, which can be told to fail.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use serde_json::json;
use trialtap_core::summary::{Outcome, RunPlace};
use trialtap_metrics::{Observation, Step, Value};

use super::api::TrackingServer;
use super::*;

#[derive(Debug, Clone, Copy)]
enum CallFate {
    Succeeds,
    Refused,
    /// The call takes effect, and then fails.
    AnswerLost,
}

#[derive(Default)]
struct FakeServer {
    /// A run's id is its place here.
    runs: RefCell<Vec<FakeRun>>,
    /// What becomes of the next calls. After these, all succeed.
    fates: RefCell<VecDeque<CallFate>>,
    /// Batches with this value or with this name are invalid.
    bad_value: Option<f64>,
    bad_key: Option<&'static str>,
}

#[derive(Clone, Default)]
struct FakeRun {
    params: BTreeMap<String, String>,
    tags: BTreeMap<String, String>,
    /// By name, step and time. As in MLflow, a row that is sent again is stored once.
    values: BTreeMap<(String, i64, i64), f64>,
    /// The final status and its time, and how many values the run had when that was set.
    ending: Option<(RunStatus, Option<i64>, usize)>,
    is_deleted: bool,
}

impl FakeServer {
    fn call<T>(&self, effect: impl FnOnce(&mut Vec<FakeRun>) -> Result<T>) -> Result<T> {
        let away = || MlflowError::new(ErrorClass::Unreachable, "the fake is away");
        match self.fates.borrow_mut().pop_front().unwrap_or(CallFate::Succeeds) {
            CallFate::Succeeds => effect(&mut self.runs.borrow_mut()),
            CallFate::Refused => Err(away()),
            CallFate::AnswerLost => effect(&mut self.runs.borrow_mut()).and(Err(away())),
        }
    }

    fn on_run<T>(&self, id: &str, effect: impl FnOnce(&mut FakeRun) -> Result<T>) -> Result<T> {
        self.call(|runs| match runs.get_mut(id.parse::<usize>().unwrap()) {
            Some(run) => effect(run),
            None => Err(MlflowError::new(ErrorClass::NotFound, "no such run")),
        })
    }

    #[track_caller]
    fn only_run(&self) -> FakeRun {
        assert_eq!(self.runs.borrow().len(), 1);
        self.runs.borrow()[0].clone()
    }
}

impl FakeRun {
    fn remote(&self, id: impl ToString) -> RemoteRun {
        let list = |texts: &BTreeMap<String, String>| {
            Vec::from_iter(texts.iter().map(|(key, value)| KeyValue::new(key, value)))
        };
        let mut keys = Vec::from_iter(self.values.keys().map(|(key, ..)| key));
        keys.dedup();
        let metrics = Vec::from_iter(keys.iter().map(|key| json!({"key": key})));
        let (status, end, _) = self.ending.unwrap_or((RunStatus::Running, None, 0));
        let info = json!({
            "run_id": id.to_string(), "experiment_id": "0", "status": status, "end_time": end,
        });
        let data =
            json!({"metrics": metrics, "params": list(&self.params), "tags": list(&self.tags)});
        serde_json::from_value(json!({"info": info, "data": data})).unwrap()
    }

    fn numbers(&self, name: &str) -> Vec<f64> {
        self.values.iter().filter(|((key, ..), _)| key == name).map(|(_, value)| *value).collect()
    }
}

fn pairs(texts: &[KeyValue]) -> impl Iterator<Item = (String, String)> {
    texts.iter().map(|text| (text.key.clone(), text.value.clone()))
}

impl TrackingServer for FakeServer {
    fn open_experiment(&self, _: &str) -> Result<String> {
        self.call(|_| Ok("0".to_owned()))
    }

    fn runs_with_tag(&self, _: &str, key: &str, value: &str) -> Result<Vec<RemoteRun>> {
        self.call(|runs| {
            let all = runs.iter().enumerate().map(|(id, run)| run.remote(id));
            Ok(all.filter(|run| run.tag(key) == Some(value)).collect())
        })
    }

    fn get_run(&self, id: &str) -> Result<RemoteRun> {
        self.on_run(id, |run| Ok(run.remote(id)))
    }

    fn create_run(&self, _: &str, _: &str, _: i64, tags: &[KeyValue]) -> Result<RemoteRun> {
        self.call(|runs| {
            let id = runs.len();
            runs.push(FakeRun { tags: pairs(tags).collect(), ..FakeRun::default() });
            Ok(runs[id].remote(id))
        })
    }

    fn log_batch(&self, id: &str, entries: LogEntries) -> Result<()> {
        self.on_run(id, |run| {
            let is_bad = match entries {
                LogEntries::Metrics(values) => values
                    .iter()
                    .any(|it| Some(it.value) == self.bad_value || Some(it.key) == self.bad_key),
                LogEntries::Params(texts) | LogEntries::Tags(texts) => {
                    texts.iter().any(|it| Some(&*it.key) == self.bad_key)
                }
            };
            match entries {
                _ if is_bad || run.is_deleted => {
                    return Err(MlflowError::new(ErrorClass::Invalid, "invalid"));
                }
                LogEntries::Metrics(values) => {
                    assert!(values.len() <= 1000);
                    let rows =
                        values.iter().map(|it| ((it.key.into(), it.step, it.timestamp), it.value));
                    run.values.extend(rows);
                }
                LogEntries::Params(texts) => run.params.extend(pairs(texts)),
                LogEntries::Tags(texts) => run.tags.extend(pairs(texts)),
            }
            Ok(())
        })
    }

    fn set_status(&self, id: &str, status: RunStatus, end_millis: Option<i64>) -> Result<()> {
        self.on_run(id, |run| {
            run.ending = Some((status, end_millis, run.values.len()));
            Ok(())
        })
    }

    fn history(&self, id: &str, name: &str) -> Result<Vec<(i64, f64)>> {
        self.on_run(id, |run| {
            let rows = run.values.iter().filter(|((key, ..), _)| key == name);
            Ok(rows.map(|((_, step, _), value)| (*step, *value)).collect())
        })
    }
}

fn summary(outcome: Outcome) -> Summary {
    Summary {
        parameters: serde_json::from_value(json!({"lr": "0.1", "seed": "7"})).unwrap(),
        started: Some(Timestamp::UNIX_EPOCH),
        ..Summary::new(1, outcome)
    }
}

fn upload(outcome: Outcome, checkpoint: UploadCheckpoint) -> RunUpload {
    let origin = RunOrigin::new(1, RunPlace::default(), 1);
    let mut upload = RunUpload::new(origin, &summary(outcome), checkpoint);
    upload.has_all_values = outcome != Outcome::Running;
    upload
}

/// Each loss is its own position. Three share a step, and all were read at the same moment.
fn push_losses(upload: &mut RunUpload, positions: std::ops::Range<u64>) {
    for position in positions {
        let (value, step) = (&position.to_string(), Some(Step::Whole(position as i64 / 3)));
        let observation =
            Observation::new("loss", Value::Printed(value), Timestamp::UNIX_EPOCH, step);
        upload.push(Row { position, series: 0, index: position, observation });
    }
}

fn push_other(upload: &mut RunUpload, name: &str, index: u64, value: &str) {
    let observation = Observation::new(name, Value::Printed(value), Timestamp::UNIX_EPOCH, None);
    upload.push(Row { position: 0, series: 1, index, observation });
}

fn send(upload: &mut RunUpload, server: &FakeServer, extent: UploadExtent) -> Result<()> {
    while upload.advance(server, extent)? {}
    Ok(())
}

fn send_all(upload: &mut RunUpload, server: &FakeServer) {
    send(upload, server, UploadExtent::Everything).unwrap();
}

fn numbers(range: impl Iterator<Item = u32>) -> Vec<f64> {
    range.map(f64::from).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]
    #[test]
    fn one_run_gets_each_value_once_whatever_calls_fail_and_wherever_the_collector_is_killed(
        fates in prop::collection::vec(
            prop::sample::select(&[CallFate::Succeeds, CallFate::Refused, CallFate::AnswerLost]),
            0..24,
        ),
        kills in prop::collection::vec(prop::bool::weighted(0.3), 0..24),
    ) {
        const COUNT: u64 = 2500;
        let server = FakeServer { fates: RefCell::new(fates.into()), ..FakeServer::default() };
        let resume = |(position, saved): &(u64, String)| {
            let mut upload = upload(Outcome::Succeeded, serde_json::from_str(saved).unwrap());
            push_losses(&mut upload, *position..COUNT);
            upload
        };
        let mut cursor = (0, json!(UploadCheckpoint::default()).to_string());
        let mut upload = resume(&cursor);
        let mut kills = kills.into_iter();
        // A kill comes after a step, and before its checkpoint is saved.
        while !matches!(upload.advance(&server, UploadExtent::Everything), Ok(false)) {
            if kills.next() == Some(true) {
                upload = resume(&cursor);
            }
            cursor = (upload.held_from().unwrap_or(COUNT), json!(upload.checkpoint()).to_string());
        }

        let run = server.only_run();
        prop_assert!(run.numbers("loss") == numbers(0..2500));
        prop_assert_eq!(run.ending, Some((RunStatus::Finished, Some(0), 2500)));
        prop_assert_eq!((&*run.params["lr"], &*run.tags[DELIVERY_TAG]), ("0.1", "complete"));
        prop_assert!(upload.shortfalls().is_empty());
    }
}

#[test]
fn a_batch_that_is_not_full_waits_and_a_run_that_goes_on_stays_partial() {
    let (server, mut upload) =
        (FakeServer::default(), upload(Outcome::Running, Default::default()));
    push_losses(&mut upload, 0..1200);
    send(&mut upload, &server, UploadExtent::FullBatches).unwrap();
    assert_eq!((upload.sent_values, upload.held_from()), (1000, Some(1000)));
    send_all(&mut upload, &server);
    let run = server.only_run();
    assert_eq!((run.values.len(), run.ending, &*run.tags[DELIVERY_TAG]), (1200, None, "partial"));
}

#[test]
fn a_refused_value_or_parameter_and_a_text_cost_only_themselves() {
    let server = FakeServer { bad_value: Some(37.0), bad_key: Some("lr"), ..FakeServer::default() };
    let mut upload = upload(Outcome::Succeeded, Default::default());
    push_losses(&mut upload, 0..100);
    push_other(&mut upload, "phase", 0, "warm");
    send_all(&mut upload, &server);

    let run = server.only_run();
    assert_eq!(run.numbers("loss"), numbers((0..100).filter(|&value| value != 37)));
    assert_eq!(Vec::from_iter(run.params.keys()), ["seed"]);
    assert_eq!(run.tags[DELIVERY_TAG], "partial");
    assert_eq!(
        upload.shortfalls(),
        [
            "it stores only numbers, so text values were left out, such as those of phase",
            "it refused 2 of the values, parameters and tags: invalid",
        ]
    );
}

#[test]
fn a_name_that_is_always_refused_is_given_up_after_a_few_calls() {
    let server = FakeServer { bad_key: Some("odd"), ..FakeServer::default() };
    let mut upload = upload(Outcome::Succeeded, Default::default());
    (0..500).for_each(|index| push_other(&mut upload, "odd", index, "1"));
    push_losses(&mut upload, 0..3);
    let steps = (0..).take_while(|_| upload.advance(&server, UploadExtent::Everything).unwrap());
    assert!(steps.count() < 30);
    assert_eq!(server.only_run().numbers("loss"), [0.0, 1.0, 2.0]);
    assert!(upload.shortfalls()[0].starts_with("it refused 500 "));
}

#[test]
fn values_wait_while_their_run_is_deleted() {
    let (server, mut upload) =
        (FakeServer::default(), upload(Outcome::Running, Default::default()));
    send_all(&mut upload, &server);
    server.runs.borrow_mut()[0].is_deleted = true;
    push_losses(&mut upload, 0..5);
    let error = send(&mut upload, &server, UploadExtent::Everything).unwrap_err();
    assert!(error.message.ends_with("restore it"), "{error}");

    server.runs.borrow_mut()[0].is_deleted = false;
    send_all(&mut upload, &server);
    assert_eq!((server.only_run().numbers("loss"), upload.shortfalls()), (numbers(0..5), vec![]));
}

#[test]
fn a_saved_id_that_now_names_another_run_is_not_written_to() {
    let (server, mut first) = (FakeServer::default(), upload(Outcome::Running, Default::default()));
    send_all(&mut first, &server);
    server.runs.borrow_mut()[0] = FakeRun::default();

    let mut resumed = upload(Outcome::Succeeded, first.checkpoint());
    push_losses(&mut resumed, 0..2);
    send_all(&mut resumed, &server);
    let runs = server.runs.borrow();
    assert!(runs[0].values.is_empty() && runs[0].tags.is_empty() && runs[0].ending.is_none());
    assert_eq!(runs[1].numbers("loss"), [0.0, 1.0]);
    assert!(resumed.shortfalls()[0].starts_with("it lost the run"));
}

#[test]
fn a_description_that_someone_wrote_during_the_run_stays() {
    let (server, mut upload) =
        (FakeServer::default(), upload(Outcome::Running, Default::default()));
    send_all(&mut upload, &server);
    server.runs.borrow_mut()[0].tags.insert(NOTE_TAG.into(), "mine".into());
    upload.describe(&Summary { exit_code: Some(1), ..summary(Outcome::Failed) });
    send_all(&mut upload, &server);
    let run = server.only_run();
    assert_eq!((&*run.tags[NOTE_TAG], &*run.tags["trialtap.outcome"]), ("mine", "failed"));
}

#[test]
fn an_export_sends_only_what_the_server_lacks_and_can_defer_to_its_ending() {
    let (server, mut first) = (FakeServer::default(), upload(Outcome::Failed, Default::default()));
    push_losses(&mut first, 0..4);
    send_all(&mut first, &server);

    let mut export = upload(Outcome::Running, Default::default());
    export.compare_with_server(&server, true).unwrap();
    push_losses(&mut export, 0..10);
    send_all(&mut export, &server);
    let run = server.only_run();
    assert_eq!((export.sent_values, run.numbers("loss")), (6, numbers(0..10)));
    assert_eq!(run.ending.map(|(status, ..)| status), Some(RunStatus::Failed));
    assert_eq!(run.tags["trialtap.outcome"], "failed");
}
