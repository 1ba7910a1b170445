mod csv;
mod directory;
mod endpoint;
mod file;

use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use trialtap_core::finding::FindingCode;
use trialtap_core::spec::{Format, Reading, Source, Spec};
use trialtap_metrics::{LastLine, Observation, Tally};
use trialtap_rundir::access::{FileWatch, Neighbours, SourcePattern};

use super::*;

/// A source reader with its tally, driven as the collector drives it.
struct Driven {
    spec: Spec,
    source: SourceReader,
    tally: Tally,
}

impl Driven {
    fn new(source: Source, metrics: &str) -> Self {
        let spec = Spec::new(
            Reading::new(metrics.parse().unwrap(), source, Format::Auto, Vec::new()).unwrap(),
        );
        Self { source: Self::source(&spec, Timestamp::MIN), tally: Tally::new(&spec), spec }
    }

    fn source(spec: &Spec, start: Timestamp) -> SourceReader {
        let supply = spec.reading.source().path().map_or(Supply::None, |(path, holds_events)| {
            let mut watch =
                FileWatch::new(SourcePattern::new(path, holds_events), Neighbours::Nobody);
            watch.note_earlier_files(start);
            Supply::Own(Box::new(watch))
        });
        SourceReader::new(spec, SourceState::default(), supply)
    }

    /// Begins another attempt, for which all that is on the disk is an earlier run's.
    fn start_anew(&mut self) {
        (self.source, self.tally) =
            (Self::source(&self.spec, Timestamp::MAX), Tally::new(&self.spec));
    }

    fn with_rules(mut self, rules: &str) -> Self {
        self.spec.stop = rules.parse().unwrap();
        (self.source, self.tally) =
            (Self::source(&self.spec, Timestamp::MIN), Tally::new(&self.spec));
        self
    }

    /// Does some work on the source, and returns the `name=value` pairs that it emitted.
    fn read(
        &mut self,
        work: impl FnOnce(&mut SourceReader, &mut dyn FnMut(&Observation)),
    ) -> String {
        let mut pairs = Vec::new();
        work(&mut self.source, &mut |row| {
            self.tally.record(row);
            if row.value.printed().is_some() {
                pairs.push(format!("{}={}", row.name, row.value));
            }
        });
        pairs.join(" ")
    }

    fn poll(&mut self) -> String {
        self.read(|source, mut emit| while source.poll(&mut emit) {})
    }

    fn finish(&mut self) -> String {
        self.read(|source, mut emit| {
            while source.drain_step(&mut emit) {}
            source.finish(LastLine::Whole, &mut emit);
        })
    }

    /// Goes on from the saved state, as a restarted collector does. The next poll waits for no
    /// interval.
    fn restart(&mut self) -> &mut Self {
        let saved = serde_json::to_string(&self.source.state()).unwrap();
        let mut supply = std::mem::replace(&mut self.source.supply, Supply::None);
        if let Supply::Own(watch) = &mut supply {
            watch.start_over();
        }
        self.source = SourceReader::new(&self.spec, serde_json::from_str(&saved).unwrap(), supply);
        self
    }

    #[track_caller]
    fn assert_finding(&self, code: FindingCode, part: &str) {
        let findings = self.source.findings(&self.tally);
        assert!(
            findings.iter().any(|finding| finding.code == code && finding.message.contains(part)),
            "{findings:?}"
        );
    }

    #[track_caller]
    fn assert_no_finding(&self) {
        assert_eq!(self.source.findings(&self.tally), []);
    }
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

#[test]
fn a_rules_metric_has_a_place_among_the_names_found() {
    let mut driven = Driven::new(Source::Stdout, "").with_rules("loss<1");
    let input = (0..300).map(|index| format!("m{index}=1\n")).collect::<String>() + "loss=0\n";
    let pairs = driven.read(|source, mut emit| source.push_output(input.as_bytes(), &mut emit));
    assert_eq!(pairs, "loss=0");
    assert_eq!(pairs.split(' ').count() + driven.finish().split(' ').count(), 256);
}

#[test]
fn with_no_list_a_rules_name_is_read_from_text_as_a_listed_one_is() {
    for (format, rules, input, expected) in [
        (
            Format::Auto,
            "val loss<1",
            "loss: 2 val loss : 0 interval loss=3\n",
            "loss=2 val loss=0 interval loss=3",
        ),
        (
            Format::Auto,
            "s auc>0, valid_1's auc>0",
            "[1]\tvalid_1's auc: 0.9\n",
            "valid_1's auc=0.9",
        ),
        (
            Format::Auto,
            "loss<1",
            "val/loss=2 'val loss': 3 'loss': 0\n",
            "val/loss=2 val loss=3 loss=0",
        ),
        (Format::Auto, "val:loss<1, gpu<1", "val:loss=0 gpu:0\n", "val:loss=0 gpu=0"),
        (Format::Katib, "val/loss<1", "train/loss=2 val/loss=0\n", "loss=2 val/loss=0"),
    ] {
        let mut driven = Driven::new(Source::Stdout, "");
        driven.spec.reading =
            Reading::new(Default::default(), Source::Stdout, format, Vec::new()).unwrap();
        let mut driven = driven.with_rules(rules);
        let read = |source: &mut SourceReader, mut emit: &mut dyn FnMut(&Observation)| {
            source.push_output(input.as_bytes(), &mut emit);
            source.finish(LastLine::Whole, &mut emit);
        };
        assert_eq!(driven.read(read), expected);
    }
}

#[test]
fn a_name_that_is_too_long_is_reported() {
    let (longest, too_long) = ("n".repeat(255), "n".repeat(256));
    for line in [
        format!("{longest}=1 {too_long}=2\n"),
        format!("{{\"{longest}\": 1, \"{too_long}\": 2}}\n"),
    ] {
        let mut driven = Driven::new(Source::Stdout, "");
        let pairs = driven.read(|source, mut emit| source.push_output(line.as_bytes(), &mut emit));
        assert_eq!(pairs + &driven.finish(), format!("{longest}=1"));
        driven.assert_finding(FindingCode::InputSkipped, "a name over 255 bytes");
    }
}
