mod directory;
mod endpoint;
mod file;

use super::*;
use crate::spec::{Format, Spec};

/// A feed as the collector drives it.
struct Driven {
    spec: Spec,
    feed: Feed,
    tally: Tally,
}

impl Driven {
    fn new(source: Source, metrics: &str) -> Self {
        let spec = Spec::new(Reading::new(metrics.parse().unwrap(), source, Format::Auto, Vec::new()).unwrap());
        Self { feed: Feed::open(&spec.reading, None), tally: Tally::new(&spec), spec }
    }

    /// The pairs that are new.
    fn read(&mut self, work: impl FnOnce(&mut Feed, &mut dyn FnMut(&Observation))) -> String {
        let mut pairs = Vec::new();
        work(&mut self.feed, &mut |row| {
            self.tally.record(row);
            pairs.push(format!("{}={}", row.name, row.value));
        });
        pairs.join(" ")
    }

    fn poll(&mut self) -> String {
        self.read(|feed, mut emit| while feed.poll(&mut emit) {})
    }

    fn finish(&mut self) -> String {
        self.read(|feed, mut emit| feed.finish(false, &mut emit))
    }

    /// As a killed collector would. The first poll after it is not held back by any interval.
    fn restart(&mut self) -> &mut Self {
        let saved = serde_json::to_string(&self.feed.state()).unwrap();
        self.feed = Feed::open(&self.spec.reading, Some(serde_json::from_str(&saved).unwrap()));
        self
    }

    #[track_caller]
    fn assert_finding(&self, code: FindingCode, part: &str) {
        let findings = self.feed.findings(&self.tally);
        assert!(findings.iter().any(|finding| finding.code == code && finding.message.contains(part)), "{findings:?}");
    }

    #[track_caller]
    fn assert_no_finding(&self) {
        assert_eq!(self.feed.findings(&self.tally), []);
    }
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    io::Write::write_all(&mut std::fs::File::options().create(true).append(true).open(path).unwrap(), bytes.as_ref())
        .unwrap();
}

#[test]
fn a_rules_metric_has_a_place_among_the_names_found_in_every_attempt() {
    let mut driven = Driven::new(Source::Stdout, "");
    driven.spec.stop = "loss<1".parse().unwrap();
    driven.feed = Feed::for_spec(&driven.spec, None);
    let input = (0..300).map(|index| format!("m{index}=1\n")).collect::<String>() + "loss=0\n";
    for _ in 0..2 {
        let pairs = driven.read(|feed, mut emit| feed.push_output(input.as_bytes(), &mut emit));
        assert!(pairs.ends_with(" m254=1 loss=0"), "{pairs}");
        driven.feed.next_attempt();
    }
}
