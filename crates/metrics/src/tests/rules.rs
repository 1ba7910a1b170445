//! Stop rules, fail rules and divergence, from text to verdict.

use super::*;

/// The tally after each line of `log`, where `|` ends a line. The state is saved and restored
/// between lines.
fn tallies(metrics: &str, stop: &str, fail: &str, log: &str) -> Vec<Tally> {
    let mut spec = Spec::new(reading("auto", metrics, &[]));
    (spec.stop, spec.fail) = (stop.parse().unwrap(), fail.parse().unwrap());
    let (mut state, mut tally) = (TextReaderState::default(), Tally::new(&spec));
    let read_line = |line: &str| {
        let mut reader = TextReader::new(&spec, restored(&state));
        reader.push(format!("{line}\n").as_bytes(), &mut |row| _ = tally.record(row));
        reader.release_all(&mut |row| _ = tally.record(row));
        (state, tally) = (reader.state(), restored(&tally));
        tally.clone()
    };
    log.split('|').map(read_line).collect()
}

/// The number of the line that first gave a cause, and that cause.
fn first(tallies: &[Tally], cause: impl Fn(&Tally) -> Option<String>) -> Option<(usize, String)> {
    let first = tallies.iter().position(|tally| cause(tally).is_some())?;
    assert!(tallies[first..].iter().all(|it| cause(it) == cause(&tallies[first])), "it stays met");
    Some((first + 1, cause(&tallies[first])?))
}

fn stop_cause(tally: &Tally) -> Option<String> {
    tally.verdict.stop_cause()
}

fn failure(tally: &Tally) -> Option<String> {
    tally.verdict.failure().map(str::to_owned)
}

#[test]
fn a_stop_comes_at_the_report_that_completes_a_group() {
    for (rules, log, expected) in [
        ("a not falling 2", "a=3|a=2|a=2", None),
        ("a not falling 2", "a=3|a=2|a=2|a=2.5", Some(4)),
        ("a not falling 2", "a=3|a=4|a=2.9|a=4|a=2.8|a=4", None),
        ("a not falling 2", "a=1|a=5|b=0|a=4", Some(4)),
        ("a not falling 2", "a=1|a=nan|a=-inf", Some(3)),
        ("a not rising 1", "a=1|a=2|a=3|a=3", Some(4)),
        ("a not rising 1", "a=1|a=inf", Some(2)),
        ("a not rising 1 after 4", "a=1|a=0|a=0|a=2|a=0", Some(5)),
        ("a not falling 2 after 2", "a=0.0|a=9|a=8|a=7|a=6", None),
        ("a>1", "a=inf|a=nan|a=1", None),
        ("a<1 after 2", "a=nan|a=0|a=0", Some(3)),
        ("a<1 or b<1", "a=2|b=0", Some(2)),
        ("a<1, b<1 or c<1, d<1", "a=0|c=0|d=2", None),
        ("a<1, b<1 or c<1, d<1", "a=0|c=0|d=0|b=0", Some(3)),
        ("a<1 or a>2, b not falling 1", "a=3|b=1|b=1", Some(3)),
    ] {
        let line = first(&tallies("", rules, "", log), stop_cause).map(|(line, _)| line);
        assert_eq!(line, expected, "{rules} on {log}");
    }
}

#[test]
fn a_failure_comes_at_the_first_report_that_meets_any_rule() {
    for (rules, log, expected) in [
        ("a=nan", "a=1|b=nan|a=1e308", None),
        ("a=nan", "a=1|a=NaN|a=1", Some(2)),
        ("a=nan", "a=-Infinity", Some(1)),
        ("a=nan", "a=1e999", Some(1)),
        ("a=nan after 3", "a=inf|a=nan|a=1|a=inf", Some(4)),
        ("a=nan after 3", "a=inf|a=nan|a=nan", Some(3)),
        ("a>100", "a=100|a=nan|a=-inf", None),
        ("a>100", "a=100|a=100.001", Some(2)),
        ("a>1e308", "a=inf", Some(1)),
        ("a<-1e308", "a=inf|a=-inf", Some(2)),
        ("a>100 after 3", "a=inf|a=500|a=500", Some(3)),
        ("a=0, b>1", "a=1|b=2", Some(2)),
        ("a=nan", r#"{"a": 1}|{"a": NaN}"#, Some(2)),
        ("a=nan", "epoch,a,b|1,0.5,1|2,nan,1", Some(3)),
        ("a=nan", r#"  File "t.py", line 3|    a=nan"#, None),
    ] {
        let line = first(&tallies("", "", rules, log), failure).map(|(line, _)| line);
        assert_eq!(line, expected, "{rules} on {log}");
    }
}

#[test]
fn a_fail_rule_is_still_met_once_a_stop_has_been_called_for() {
    let last = tallies("a", "a<1", "a>5", "a=0|a=9").pop().unwrap();
    assert!(last.verdict.calls_for_stop() && failure(&last).is_some());
}

#[test]
fn a_cause_names_each_rule_of_its_group_with_the_report_as_printed() {
    let log = "step 1 a=0.50 c=0|step 2 b=0.7|step 3 b=0.8";
    let (_, cause) =
        first(&tallies("", "c<1, d<1 or a<1, b not falling 1", "", log), stop_cause).unwrap();
    let expected = "`a<1` was met by a=0.50 at step 1, and \
                    `b not falling 1` was met by b=0.8 at step 3 (the best was 0.7 at step 2)";
    assert_eq!(cause, expected);
    let (_, cause) = first(&tallies("a", "", "a>1e3", "Epoch 7/9|a: Inf"), failure).unwrap();
    assert_eq!(cause, "`a>1000` was met by a=inf at epoch 7");
}

#[test]
fn a_run_has_diverged_if_its_last_report_is_not_finite() {
    // The expected values are for a run that goes on, and for one that has ended.
    for (metrics, log, expected) in [
        ("loss", "loss=1|loss=nan", (true, true)),
        ("loss", "loss=nan", (true, true)),
        ("loss", "loss=1|loss=inf", (false, true)),
        ("loss", "loss=1|loss=inf|loss=inf", (true, true)),
        ("loss", "loss=1|loss=inf|loss=1", (false, false)),
        ("loss", "loss=nan|loss=nan|loss=1", (false, false)),
        ("score", "score=1|score=nan", (true, true)),
        ("acc,loss", "acc=1 loss=1|acc=1 loss=nan|loss=nan", (true, true)),
        ("loss,acc", "acc=1 loss=1|acc=nan loss=1", (false, false)),
        ("", "loss=nan|loss=nan", (true, true)),
        ("", "acc=1 loss=1|acc=1 loss=nan", (true, true)),
        ("", "best_loss=inf max_norm=inf|max_norm=inf|loss=1", (false, false)),
        ("", "loss=2 grad_norm=1|loss=1 grad_norm=inf", (false, false)),
        ("", "loss=2 grad_norm=1|loss=0 grad_norm=nan", (false, true)),
        ("", "loss=2 grad_norm=1|grad_norm=nan|grad_norm=inf|grad_norm=inf", (true, true)),
        ("", "loss=2 grad_norm=nan|loss=3 grad_norm=nan|loss=2 grad_norm=inf", (false, true)),
        ("", "loss=2 grad_norm=nan|loss=3 grad_norm=nan|loss=0 grad_norm=1", (false, false)),
    ] {
        let last = tallies(metrics, "", "", log).pop().unwrap();
        let found = (last.divergence(true).is_some(), last.divergence(false).is_some());
        assert_eq!(found, expected, "{metrics} on {log}");
    }
}

#[test]
fn a_divergence_tells_where_it_began_and_no_nan_is_counted_as_a_value() {
    let log = "epoch 1 norm=1 loss=0.9|epoch 2 norm=1 loss=inf|epoch 3 norm=2 loss=0.5|\
               epoch 4 norm=nan loss=inf|epoch 5 norm=nan loss=nan";
    let last = tallies("", "", "", log).pop().unwrap();
    let expected = "training has diverged: `loss` is nan since epoch 4, and its last number was 0.5. \
                    Also not finite: norm";
    assert_eq!(last.divergence(true).unwrap().message, expected);
    let loss = &last.summaries()["loss"];
    assert_eq!((loss.count, &*loss.latest, &*loss.current()), (2, "0.5", "nan since epoch 4"));
}

#[test]
fn a_fail_rule_whose_metric_never_came_is_reported() {
    let mut spec = Spec::new(reading("auto", "", &[]));
    spec.fail = "los=nan, acc silent 1m, loss=nan".parse().unwrap();
    let messages: Vec<_> =
        findings(&spec, "loss=1\nacc=2\n").into_iter().map(|it| it.message).collect();
    let expected = "the fail rule on `los` could never be met: it had no value; the nearest name found is `loss`";
    assert_eq!(messages, [expected]);
}

#[test]
fn a_value_that_a_bar_repeats_in_a_new_epoch_is_in_doubt_for_a_rule_on_it() {
    let frame = |epoch, done| format!("\rEpoch {epoch}: {done}%|█| [00:01<00:01, a=1.1, b=2]");
    let log = [frame(1, 50), frame(1, 100), frame(2, 0), frame(2, 100), frame(3, 0)].concat();
    let mut spec = Spec::new(reading("auto", "a,b", &[]));
    spec.fail = "a silent 1m".parse().unwrap();
    let mut reader = TextReader::new(&spec, TextReaderState::default());
    reader.push(format!("{log}\n").as_bytes(), &mut |_| {});
    assert_eq!(reader.doubtful_values(), 2);
}

#[test]
fn a_listed_metric_that_was_only_nan_is_said_to_have_been() {
    let found = findings(&Spec::new(reading("auto", "a,b", &[])), "a=1 b=nan\n");
    assert_eq!(found[0].message, "no value for `b`: it was only ever `nan` or `inf`");
}
