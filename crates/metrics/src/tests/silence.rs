//! `Stalled` and the rules with `silent`, on a clock that the test gives.

use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::{InputLook, SilenceWatch};

const HALF_SECOND: Duration = Duration::from_millis(500);

struct WatchedRun {
    spec: Spec,
    tally: Tally,
    watch: SilenceWatch,
    now: Timestamp,
}

impl WatchedRun {
    fn new(fail: &str) -> Self {
        let mut spec = Spec::new(reading("auto", "", &[]));
        spec.fail = fail.parse().unwrap();
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        Self { tally: Tally::new(&spec), spec, watch: SilenceWatch::default(), now }
    }

    fn look(&mut self, after: Duration, look: InputLook) -> &mut Self {
        self.now += after;
        let look = InputLook { now: self.now, since_previous: after, ..look };
        self.watch.note(look, &self.tally, &self.spec);
        self
    }

    /// Looks twice a second, and finds nothing.
    fn silent_for(&mut self, seconds: f64) -> &mut Self {
        for _ in 0..(seconds * 2.0) as u32 {
            self.look(HALF_SECOND, InputLook::default());
        }
        self
    }

    fn prints(&mut self) -> &mut Self {
        self.look(HALF_SECOND, InputLook { output_at: Some(self.now), ..InputLook::default() })
    }

    /// A report that comes with no output, as from a file.
    fn reports(&mut self, name: &str, value: &str) -> &mut Self {
        self.tally.record(&Observation::new(name, super::value(value), self.now, None));
        self.look(HALF_SECOND, InputLook::default())
    }

    fn failure(&self) -> Option<String> {
        self.watch.met_rule(&self.spec)
    }

    fn stall(&self) -> Option<String> {
        self.watch.stall(&self.spec).map(|finding| finding.message)
    }

    /// Asserts that `test` first holds after exactly this much more silence.
    #[track_caller]
    fn assert_first_after(&mut self, seconds: f64, test: fn(&Self) -> Option<String>) -> String {
        assert_eq!(test(self.silent_for(seconds - 0.5)), None);
        test(self.silent_for(0.5)).unwrap()
    }
}

#[test]
fn a_stall_takes_five_minutes_and_five_times_the_longest_pause() {
    for (longest_pause, stall) in [(0.0, 300.0), (60.0, 300.0), (60.5, 302.5), (1000.0, 5000.0)] {
        let mut run = WatchedRun::new("");
        run.prints().silent_for(longest_pause).prints().silent_for(1.0).prints();
        run.assert_first_after(stall, WatchedRun::stall);
    }
}

#[test]
fn a_stall_keeps_its_words_and_goes_away_with_output_or_a_value() {
    let mut run = WatchedRun::new("");
    let message = run.silent_for(12.0).prints().assert_first_after(300.0, WatchedRun::stall);
    let expected = "the run may be hung: no output and no value has come since \
                    2026-01-01T00:00:12Z, and the longest pause before that was 12s";
    assert_eq!(message, expected);
    assert_eq!(run.silent_for(100.0).stall(), Some(message));
    assert_eq!(run.prints().stall(), None);
    run.assert_first_after(2000.0, WatchedRun::stall);
    assert_eq!(run.reports("loss", "1").stall(), None);
}

#[test]
fn only_a_run_that_never_printed_is_told_so() {
    let mut run = WatchedRun::new("silent 6m");
    assert!(run.assert_first_after(300.0, WatchedRun::stall).contains("printed nothing"));
    assert!(run.assert_first_after(60.0, WatchedRun::failure).contains("printed nothing"));
    assert!(!run.prints().silent_for(2000.0).stall().unwrap().contains("printed nothing"));
}

#[test]
fn a_run_whose_source_is_a_file_is_told_to_flush() {
    let mut run = WatchedRun::new("silent 5m");
    let source = Source::File("/out/log.csv".into());
    run.spec.reading =
        Reading::new(Default::default(), source, Default::default(), vec![]).unwrap();
    for message in [run.silent_for(300.0).stall(), run.failure()] {
        assert!(message.unwrap().ends_with("writes to `/out/log.csv`, have it flush"));
    }
}

#[test]
fn with_no_launcher_only_a_run_that_had_values_stalls() {
    let mut run = WatchedRun::new("");
    run.spec.wrapped = false;
    assert_eq!(run.silent_for(400.0).stall(), None);
    assert!(
        run.reports("a", "1").assert_first_after(2000.0, WatchedRun::stall).contains("no value")
    );
}

#[test]
fn silent_counts_from_the_start_and_from_any_output_or_report() {
    let starts: [fn(&mut WatchedRun) -> &mut WatchedRun; 4] = [
        |run| run,
        |run| run.silent_for(599.5).prints(),
        |run| run.silent_for(599.5).reports("a", "1"),
        |run| run.silent_for(599.5).reports("a", "nan"),
    ];
    for start in starts {
        let cause = start(&mut WatchedRun::new("silent 10m"))
            .assert_first_after(600.0, WatchedRun::failure);
        assert!(cause.starts_with("`silent 10m` was met: "), "{cause}");
    }
}

#[test]
fn a_metrics_silence_counts_from_its_first_report_whatever_else_comes() {
    let mut run = WatchedRun::new("loss silent 10s");
    assert_eq!(run.reports("other", "1").silent_for(5000.0).failure(), None);
    run.reports("loss", "1").silent_for(9.5).reports("loss", "nan").prints().reports("other", "2");
    let cause = run.assert_first_after(9.0, WatchedRun::failure);
    assert!(cause.starts_with("`loss silent 10s` was met: no new value of `loss`"), "{cause}");
}

#[test]
fn time_in_which_the_collector_could_not_look_is_no_silence() {
    let hour = Duration::from_secs(3600);
    let behind = InputLook { has_backlog: true, ..InputLook::default() };
    let blind = InputLook { may_have_missed_values: true, ..InputLook::default() };
    for rule in ["silent 10s", "loss silent 10s"] {
        for (after, look, left) in
            [(hour, InputLook::default(), 4.0), (hour, behind, 5.0), (HALF_SECOND, blind, 10.0)]
        {
            let mut run = WatchedRun::new(rule);
            run.reports("loss", "1").silent_for(5.0).look(after, look);
            run.assert_first_after(left, WatchedRun::failure);
        }
    }
}

proptest! {
    /// A restart goes back to the saved state, and reads again what has come since.
    #[test]
    fn no_restart_or_freeze_meets_a_rule_before_its_time(
        events in prop::collection::vec((0..6_u8, 1..20_u64), 1..80),
        rule in prop::sample::select(&["silent 8s", "loss silent 8s"][..]),
    ) {
        let mut run = WatchedRun::new(rule);
        let mut last_report_at = run.reports("loss", "1").now;
        let mut saved = run.watch.clone();
        for (kind, amount) in events {
            match kind {
                0 => last_report_at = run.reports("loss", "1").now,
                1 => saved = restored(&run.watch),
                2 => {
                    run.watch = saved.clone();
                    run.now += Duration::from_secs(amount);
                    run.look(Duration::ZERO, InputLook::default());
                }
                3 => _ = run.look(Duration::from_secs(amount), InputLook::default()),
                _ => _ = run.silent_for(amount as f64 / 2.0),
            }
            let silence = run.now.duration_since(last_report_at);
            prop_assert!(run.failure().is_none() || silence.as_secs() >= 8, "{silence}");
        }
        prop_assert!(run.silent_for(8.0).failure().is_some());
    }
}
