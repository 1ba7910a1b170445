use std::fs;
use std::sync::Arc;

use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};
use trialtap_core::storage_budget::LOG_BURST_MIB;
use trialtap_core::summary::{Outcome, Progress, Summary};
use trialtap_metrics::{Observation, Value};
use trialtap_rundir::RunDir;

use super::*;
use crate::record::{RecordReader, RecordState, RecordWriter, Retention};

/// A log sink in a pod, on a clock that the test sets.
struct LoggingPod {
    sink: LogSink,
    file: NamedTempFile,
    record: RecordWriter,
    tally: trialtap_metrics::Tally,
    reader: RecordReader,
    now: Instant,
    _folder: TempDir,
}

impl LoggingPod {
    fn new(copies_output: bool) -> Self {
        let file = NamedTempFile::new().unwrap();
        let folder = TempDir::new().unwrap();
        let attempt = RunDir::at(folder.path()).claim(Vec::new()).unwrap().attempt;
        let tally = trialtap_metrics::Tally::new(&Default::default());
        Self {
            sink: LogSink::new(Log::in_pod(file.reopen().unwrap()), copies_output),
            file,
            record: RecordWriter::resume(
                attempt.clone(),
                Retention::WHOLE,
                RecordState::default(),
                &tally,
            ),
            tally,
            reader: RecordReader::new(attempt, 0),
            now: Instant::now(),
            _folder: folder,
        }
    }

    fn observe(&mut self, name: &str, value: &str) {
        self.record.push(
            &Observation::new(name, Value::Printed(value), Timestamp::UNIX_EPOCH, None),
            &mut self.tally,
        );
    }

    /// Lets so much time pass, and gives the sink what was recorded.
    fn advance(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        self.record.flush();
        while let Some(block) = self.reader.next_block(&self.record.end()).unwrap() {
            self.sink.write_at(&Batch { block, has_gaps: false, early_outcome: None }, self.now);
        }
    }

    fn show(&mut self, is_urgent: bool) -> Option<Duration> {
        let mut summary = Summary::new(1, Outcome::Running);
        summary.findings.push(Finding::launcher_lost());
        let update = Update { summary: Arc::new(summary), notes: Vec::new(), is_urgent };
        self.sink.show_at(&update, self.now)
    }

    /// Lets a second pass, in which the command draws its progress bar and gets this summary.
    fn draw_bar(&mut self, summary: &mut Summary, second: i64) {
        self.advance(1000);
        let time = Timestamp::from_millisecond(1_800_000_000_123 + second * 1000).ok();
        summary.last_output_at = time;
        let counter = format!("step {second}/1000000");
        summary.progress = Some(Progress { percent: 1, counter, ends_at: time });
        self.show_running(summary);
    }

    fn show_running(&mut self, summary: &Summary) -> Option<Duration> {
        let summary = Arc::new(summary.clone());
        self.sink.show_at(&Update { summary, notes: Vec::new(), is_urgent: false }, self.now)
    }

    /// The summary as `status` puts it together.
    fn status(&self) -> Summary {
        let text = self.text();
        let mut summary = text.lines().rev().find_map(Summary::from_log_line).unwrap();
        if let Some(heartbeat) = Heartbeat::from_log_line(text.lines().last().unwrap().as_bytes()) {
            heartbeat.apply_to(&mut summary);
        }
        summary
    }

    fn text(&self) -> String {
        fs::read_to_string(self.file.path()).unwrap()
    }

    /// The sum of the counts that the notes begin with.
    fn left_out(&self) -> usize {
        let text = self.text();
        let notes = text.lines().filter_map(|line| line.strip_prefix(r#"{"trialtap_note":""#));
        notes.map(|note| note.split(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    #[track_caller]
    fn assert_within_rate(&self, seconds: u64) {
        let allowed = (LOG_BURST_MIB << 20) + seconds * LOG_BYTES_PER_SECOND;
        let stored = stored_size(self.text().as_bytes());
        assert!((allowed * 9 / 10..allowed + (128 << 10)).contains(&stored), "{stored}");
    }
}

#[test]
fn below_the_rate_every_value_is_logged_however_many_there_are() {
    let mut pod = LoggingPod::new(false);
    let value = "1".repeat(900);
    for _ in 0..60 {
        (0..240).for_each(|_| pod.observe("loss", &value));
        pod.advance(1000);
        pod.show(false);
    }
    assert!(pod.text().len() as u64 > LOG_BURST_MIB << 20);
    assert_eq!((pod.text().matches(r#"{"name":"loss""#).count(), pod.left_out()), (14_400, 0));
}

#[test]
fn past_the_rate_values_are_left_out_with_a_note_and_a_rare_metric_is_spared() {
    let mut pod = LoggingPod::new(false);
    let value = "1".repeat(900);
    for _ in 0..200 {
        (0..200).for_each(|_| pod.observe("loss", &value));
        pod.observe("accuracy", "0.5");
        pod.advance(100);
        pod.show(false);
    }
    pod.advance(3000);
    pod.show(false);
    pod.assert_within_rate(20);
    assert_eq!(pod.text().matches(r#"{"name":"accuracy""#).count(), 200);
    assert_eq!(pod.text().matches(r#"{"name":"loss""#).count() + pod.left_out(), 40_000);
}

#[test]
fn past_the_rate_a_trials_output_has_gaps_of_whole_lines_that_notes_account_for() {
    let mut pod = LoggingPod::new(true);
    let line = format!("{}\n", "x".repeat(99));
    for _ in 0..400 {
        pod.record.push_output(line.repeat(1000).as_bytes());
        pod.advance(50);
    }
    pod.show(true);
    pod.assert_within_rate(20);
    let text = pod.text();
    let copied: Vec<_> = text.lines().filter(|line| !line.starts_with('{')).collect();
    assert!(copied.iter().all(|line| line.len() == 99));
    assert_eq!(copied.len() * 100 + pod.left_out(), 40_000_000);
}

#[test]
fn a_log_that_may_be_rotated_repeats_its_summary_ever_more_seldom_and_a_small_one_does_not() {
    let mut pod = LoggingPod::new(false);
    pod.observe("loss", "1");
    pod.advance(0);
    assert_eq!(pod.show(false), None);

    (0..3000).for_each(|_| pod.observe("loss", "1"));
    pod.advance(0);
    let mut waits = Vec::new();
    for _ in 0..40 {
        let wait = pod.show(false).unwrap();
        waits.push(wait.as_secs());
        pod.now += wait;
    }
    assert_eq!(pod.text().matches("trialtap_summary").count(), 40);
    assert_eq!((&waits[..5], waits[39]), (&[3; 5][..], 600));
}

#[test]
fn a_block_that_is_left_out_whole_is_counted_and_calls_for_no_save() {
    let mut pod = LoggingPod::new(false);
    (0..100_000).for_each(|_| pod.observe("loss", "1"));
    pod.advance(0);
    assert!(pod.sink.needs_checkpoint());

    let left_out = pod.sink.left_out;
    (0..10).for_each(|_| pod.observe("loss", "1"));
    pod.advance(0);
    assert_eq!((pod.sink.needs_checkpoint(), pod.sink.left_out), (false, left_out + 10));

    pod.observe("loss", "1");
    pod.observe("rare", "1");
    pod.advance(0);
    assert_eq!((pod.sink.needs_checkpoint(), pod.sink.left_out), (true, left_out + 11));
}

/// A running summary of about so many bytes, with one metric.
fn summary_of_size(bytes: usize) -> Summary {
    let metrics = serde_json::json!({"loss": {"latest": "1", "count": 0}});
    Summary {
        command: vec!["x".repeat(bytes)],
        metrics: serde_json::from_value(metrics).unwrap(),
        last_value_at: Timestamp::from_millisecond(1_800_000_000_123).ok(),
        ..Summary::new(1, Outcome::Running)
    }
}

const DAY_SECONDS: i64 = 24 * 3600;

#[test]
fn the_log_of_a_quiet_run_lasts_for_days_and_still_shows_a_value_or_a_stall_at_once() {
    for (summary_bytes, days) in [(1000, 7), (30_000, 3)] {
        let mut pod = LoggingPod::new(false);
        let mut summary = summary_of_size(summary_bytes);
        for second in 0..DAY_SECONDS {
            pod.draw_bar(&mut summary, second);
            if second % 9973 == 0 {
                let lag = summary.last_output_at.unwrap() - pod.status().last_output_at.unwrap();
                assert!(lag.get_seconds() <= 20, "{lag}");
            }
        }
        let stored = stored_size(pod.text().as_bytes());
        assert!(stored < (10 << 20) / days, "{stored}");

        summary.metrics[0].count += 1;
        (0..3).for_each(|second| pod.draw_bar(&mut summary, DAY_SECONDS + second));
        assert_eq!(pod.status().metrics[0].count, 1);
        summary.findings.push(Finding::new(FindingCode::Stalled, "it may be hung"));
        pod.advance(3000);
        pod.show_running(&summary);
        assert_eq!(pod.status(), summary);
    }
}

#[test]
fn summaries_of_new_values_and_of_a_flickering_finding_keep_to_their_share_of_the_log() {
    let mut pod = LoggingPod::new(false);
    let mut summary = summary_of_size(2000);
    let seconds = DAY_SECONDS / 4;
    for second in 0..seconds {
        if second % 4 == 0 {
            pod.observe("loss", "1");
            summary.metrics[0].count += 1;
            if summary.findings.pop().is_none() {
                summary.findings.push(Finding::new(FindingCode::Diverged, "nan"));
            }
        }
        pod.draw_bar(&mut summary, second);
    }
    let text = pod.text();
    let bytes_of = |mark: &str| -> usize {
        text.lines().filter(|line| line.contains(mark)).map(|line| line.len() + 41).sum()
    };
    let allowed = (256 << 10) + 24 * seconds as usize + bytes_of(r#"{"name":"#) / 4;
    assert!(bytes_of("trialtap_summary") < allowed + allowed / 20);
    assert!(summary.metrics[0].count - pod.status().metrics[0].count < 25);

    // The budget is used up, and a stall still does not wait.
    summary.findings.push(Finding::new(FindingCode::Stalled, "it may be hung"));
    pod.advance(3000);
    pod.show_running(&summary);
    assert_eq!(pod.status(), summary);
}

#[test]
fn many_parameters_hardly_delay_the_summaries_and_a_reader_still_has_them_all() {
    let mut pod = LoggingPod::new(false);
    let mut summary = summary_of_size(1000);
    summary.parameters = (0..500).map(|at| (format!("setting_{at}"), "some-value")).collect();
    for second in 0..DAY_SECONDS / 4 {
        summary.metrics[0].count += 1;
        pod.draw_bar(&mut summary, second);
    }
    // The budget would hold fewer than 60 summaries with their parameters.
    let logged: Vec<_> = pod.text().lines().filter_map(Summary::from_log_line).collect();
    assert!(logged.len() > 250, "{}", logged.len());
    let last = logged[logged.len() - 16..].iter().cloned().reduce(|earlier, mut later| {
        later.inherit_parameters(&earlier);
        later
    });
    assert_eq!(last.unwrap().parameters, summary.parameters);
}
