use std::fs;

use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::metrics::Observation;
use crate::record::{RecordReader, RecordState, RecordWriter, Retention};
use crate::rundir::RunDir;
use crate::storage_budget::LOG_BURST_MIB;
use crate::summary::Outcome;

/// A log sink in a pod, on a clock that the test sets.
struct LoggingPod {
    sink: LogSink,
    file: NamedTempFile,
    record: RecordWriter,
    reader: RecordReader,
    now: Instant,
    _folder: TempDir,
}

impl LoggingPod {
    fn new(copies_output: bool) -> Self {
        let file = NamedTempFile::new().unwrap();
        let folder = TempDir::new().unwrap();
        let attempt = RunDir::at(folder.path()).claim(Vec::new()).unwrap().attempt;
        Self {
            sink: LogSink::new(Log::in_pod(file.reopen().unwrap()), copies_output),
            file,
            record: RecordWriter::resume(attempt.clone(), Retention::WHOLE, RecordState::default()),
            reader: RecordReader::new(attempt, 0),
            now: Instant::now(),
            _folder: folder,
        }
    }

    fn observe(&mut self, name: &str, value: &str) {
        self.record
            .push(&Observation { name, value, time: Timestamp::UNIX_EPOCH, step: None }, None);
    }

    /// Lets so much time pass, and gives the sink what was recorded.
    fn advance(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        self.record.flush();
        while let Some(block) = self.reader.next_block(&self.record.end()).unwrap() {
            self.sink.write_at(&Batch { block, has_gaps: false }, self.now);
        }
    }

    fn show(&mut self, is_urgent: bool) -> Option<Duration> {
        let mut summary = Summary::new(1, Outcome::Running);
        summary.findings.push(Finding::launcher_lost());
        let update = Update { summary: Arc::new(summary), notes: Vec::new(), is_urgent };
        self.sink.show_at(&update, self.now)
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
    assert!(pod.sink.take_has_sent());

    let left_out = pod.sink.left_out;
    (0..10).for_each(|_| pod.observe("loss", "1"));
    pod.advance(0);
    assert_eq!((pod.sink.take_has_sent(), pod.sink.left_out), (false, left_out + 10));

    pod.observe("loss", "1");
    pod.observe("rare", "1");
    pod.advance(0);
    assert_eq!((pod.sink.take_has_sent(), pod.sink.left_out), (true, left_out + 11));
}
