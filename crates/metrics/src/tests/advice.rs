use trialtap_core::spec::{Goal, Host, KatibTarget};

use super::*;

fn messages(spec: &Spec, input: &str) -> String {
    findings(spec, input).into_iter().map(|finding| finding.message + "\n").collect()
}

fn advice(metrics: &str, input: &str) -> String {
    messages(&Spec::new(reading("auto", metrics, &[])), input)
}

#[track_caller]
fn text_after<'a>(message: &'a str, words: &str) -> &'a str {
    message.split(words).nth(1).and_then(|rest| rest.split('`').next()).expect(message)
}

#[test]
fn a_filter_is_offered_with_the_values_that_it_reads() {
    for (metrics, input, expected) in [
        ("Accuracy", "Accuracy at step 990: 0.9572", "Accuracy=0.9572"),
        ("Accuracy", "Accuracy of the network on the 10000 test images: 54 %", "Accuracy=54"),
        ("loss,tps", "loss: 7.2 tps: 7,034", "loss=7.2 tps=7034"),
        ("top 1,f1", "top 1 -> 0.5\nf1=0.25", "top 1=0.5 f1=0.25"),
        ("bleu", "bleu (test): 27.1", "bleu=27.1"),
    ] {
        let message = advice(metrics, input);
        assert_eq!(message.matches("the filter `").count(), 1, "{message}");
        let filter = text_after(&message, "the filter `");
        assert_eq!(pairs(&reading("auto", metrics, &[filter]), input), expected, "{message}");
        assert!(expected.contains(
            message.split("` reads ").nth(1).unwrap().split([',', '\n']).next().unwrap()
        ));
    }
}

#[test]
fn no_advice_leads_to_another_number() {
    for (metrics, input) in [
        ("mAP50", "  Class  Images  Box(P  R  mAP50  mAP50-95): 100%|██| 4/4 [00:01<00:00]"),
        ("mAP50", "Computing mAP50: 100%|██| 4/4 [00:01<00:00]\nComputing mAP50: 100% ━━ 4/4"),
        ("box_loss", "engine: box=7.5, cls_loss=0.5"),
        ("Accuracy", "Accuracy: 9848/10000 (98%)"),
        (
            "loss",
            "loss (batch 32 of 90) 100%|██|\ncomputing loss for 64 samples\nloss [32] 0.5 0.6",
        ),
        ("top1", "top5=0.9"),
        ("val loss", "nll_loss=2.9"),
        ("score", "score=(train=0.5, test=0.4)"),
        ("loss", "the loss 3 epochs ago\nloss improved from 0.5 to 0.4\nloss at 500 steps"),
    ] {
        let message = advice(metrics, input);
        assert!(
            message.contains("has no value")
                && !message.contains("reads")
                && !message.contains("filter"),
            "{message}"
        );
    }
}

#[test]
fn another_name_or_format_is_tried_on_a_table_too() {
    let csv = "epoch,val_accuracy\n1,0.5\n";
    assert!(advice("val_acc", csv).contains("list the metric as `val_accuracy`"));
    assert!(advice("loss", "loss\n0.5\n").contains("set the format to `csv`"));
    let under_katib = messages(&Spec::new(reading("katib", "val_accuracy", &[])), csv);
    assert!(
        under_katib.contains("`auto`") && under_katib.contains("reads val_accuracy=0.5"),
        "{under_katib}"
    );
}

#[test]
fn advice_names_a_flag_an_annotation_or_the_experiment() {
    let pod = Spec::new(reading("katib", "loss", &[]));
    let mut local = pod.clone();
    local.host = Host::Local;
    let mut trial = pod.clone();
    trial.trial = Some(KatibTarget {
        name: "t".into(),
        goal: Goal::Minimize,
        db_manager: String::new(),
        early_stopping: None,
        sole_reporter: false,
    });
    for (spec, format, filters) in [
        (local, "with --format", "with --filter,"),
        (pod, "annotation trialtap.dev/format", "annotation trialtap.dev/filters"),
        (trial, "annotation trialtap.dev/format", "the Experiment's metricsFormat"),
    ] {
        let message = messages(&spec, "loss: 1");
        assert!(message.contains(format) && message.contains(filters), "{message}");
        assert_eq!(message.contains("--"), spec.host == Host::Local, "{message}");
    }
}
