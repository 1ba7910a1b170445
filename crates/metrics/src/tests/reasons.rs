use super::*;
use crate::prometheus;

fn reason(reading: &Reading, input: impl AsRef<[u8]>) -> String {
    findings(&Spec::new(reading.clone()), input).swap_remove(0).message
}

#[test]
fn each_kind_of_miss_has_its_own_reason() {
    for (format, metrics, input, expected) in [
        ("auto", "loss", "", "0 lines seen, so there was no output at all"),
        ("auto", "loss", "a\r\n\r\nlr=1\r\nb", "3 lines seen, none matched; names found: lr"),
        (
            "auto",
            "loss",
            "loss='mse'\nloss=nan",
            "only values that are not finite came, as in `loss=nan`",
        ),
        ("auto", "loss", "loss=None", "only values that are not numbers came, as in `loss=None`"),
        ("auto", "acc", "acc: 98/100", "not one plain number came, as in `acc: 98/100`"),
        (
            "auto",
            "loss",
            "loss='mse'\nlosses=3\nLoss=1",
            "the nearest is `Loss=1`: list the metric as `Loss`",
        ),
        ("auto", "val_accuracy", "val_loss=1 val_acc=2", "list the metric as `val_acc`"),
        ("auto", "val_loss", "Val Loss: 2", "list the metric as `Val Loss`"),
        ("auto", "acuracy", "accuracy=1", "list the metric as `accuracy`"),
        ("katib", "loss", "Loss: 1", "list the metric as `Loss`, and set the format to `auto`"),
        ("katib", "loss", "loss=tensor(1.5)", "not `loss=tensor(1.5)`: set the format to `auto`"),
        (
            "katib",
            "",
            "loss: 1",
            "no metric was found: 1 line seen, none matched; the format `katib` takes only",
        ),
        ("json", "loss", r#"{"val": {"loss": 1}}"#, "takes only the top level"),
        ("json", "loss", r#"{"loss": NaN}"#, r#"not finite came, as in `{"loss": NaN}`"#),
        ("auto", "loss", "epoch,acc\n1,2", "names found: epoch, acc"),
        ("auto", "loss", "epoch,loss", "`epoch,loss` has the name, but no value for it"),
        ("auto", "loss", "l\0\0\0o\0\0\0", "UTF-16 or UTF-32"),
        ("auto", "loss", "loss=\u{202e}\x07", r"`loss=\u{202e}\u{7}`"),
    ] {
        let reason = reason(&reading(format, metrics, &[]), input);
        assert!(reason.contains(expected), "{input:?}: {reason}");
    }
}

#[test]
fn the_filter_that_a_reason_offers_reads_the_value() {
    for (name, filters, input) in [
        ("val_loss", &[][..], "- val_loss: -7.5e-3"),
        ("loss", &[], "loss -7.5e-3"),
        ("loss", &[], "| loss │ -7.5e-3 |"),
        ("loss", &[], "the loss is -7.5e-3."),
        ("val_loss", &[], "'val_loss' reached -7.5e-3 (best 1)"),
        ("top (1)", &[], "top (1) -> -7.5e-3"),
        ("loss", &[], "{'loss': tensor(-7.5e-3)}"),
        ("loss", &[r"(\w+) is (\d+)"], "loss=-7.5e-3"),
    ] {
        let reason = reason(&reading("katib", name, filters), input);
        let offered = reason
            .split("the filter `")
            .nth(1)
            .and_then(|rest| rest.split('`').next())
            .expect(&reason);
        assert_eq!(
            pairs(&reading("katib", name, &[offered]), input),
            format!("{name}=-7.5e-3"),
            "{reason}"
        );
    }
}

#[test]
fn a_near_miss_is_found_after_a_long_log_and_within_a_long_line() {
    let input = format!("{}{}Final/Accuracy: 0.9", "lr=0.1\n".repeat(100_000), "x ".repeat(500));
    let reason = reason(&reading("auto", "accuracy", &[]), input);
    assert!(
        reason.contains("100001 lines seen") && reason.contains("x Final/Accuracy: 0.9`"),
        "{reason}"
    );
    assert!(reason.len() < 400, "{reason}");
}

#[test]
fn a_run_that_diverges_after_good_values_is_told_so() {
    let (rows, reader) =
        read(&reading("auto", "loss", &[]), b"loss='mse'\nloss=1\nloss=nan\nloss=inf", false, pair);
    assert_eq!(rows, ["loss=1"]);
    assert_eq!(
        skipped(&reader),
        ["skipped values that are not finite: 2, the first in `loss=nan`"]
    );
}

#[test]
fn another_listed_series_is_told_its_near_miss_at_once() {
    let spec = Spec::new(reading("auto", "loss,steps,f1", &[]));
    let (mut reader, mut tally) = (TextReader::new(&spec, Default::default()), Tally::new(&spec));
    prometheus::Samples::default().push(
        b"loss 1\nlr 2\nsteps_total 3\n",
        &mut reader.intake,
        &mut |row| _ = tally.record(row),
    );
    let findings = Adviser::new(&spec).missing_values(&reader, &tally, None);
    assert_eq!(
        findings[0].message,
        "no value for `steps`: the nearest name found is `steps_total`"
    );
    assert!(
        findings[1].message.starts_with("no value for `f1`: to see why, run `trialtap scan`"),
        "{findings:?}"
    );
}
