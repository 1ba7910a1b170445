use trialtap_core::finding::FindingCode;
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
        (
            "Accuracy,loss",
            "Average loss: 0.04, Accuracy: 9848/10000 (98%)",
            "loss=0.04 Accuracy=98",
        ),
        ("HellaSwag", "HellaSwag: 2955/10042 = 0.294264", "HellaSwag=0.294264"),
        (
            "AP",
            "Precision (AP) @[ IoU=0.50 | area= all ] = 0.561\nPrecision (AP) @[ IoU=0.75 | area= all ] = 0.3",
            "AP=0.561",
        ),
        ("loss,tps", "loss: 7.2 tps: 7,034", "loss=7.2 tps=7034"),
        ("acc", "|piqa|1|acc   |↑  |0.41|±  |0.01|", "acc=0.41"),
        ("top 1,f1", "top 1 -> 0.5\nthe f1 is 0.25", "top 1=0.5 f1=0.25"),
        (
            "loss,bleu,ppl",
            "| loss 3.5 |\nbleu (test): 27.1\nppl reached 7.5",
            "loss=3.5 bleu=27.1 ppl=7.5",
        ),
    ] {
        let message = advice(metrics, input);
        assert_eq!(message.matches("the filter `").count(), 1, "{message}");
        let filter = text_after(&message, "the filter `");
        assert_eq!(pairs(&reading("auto", metrics, &[filter]), input), expected, "{message}");
        let value = expected.rsplit(' ').next().unwrap();
        assert!(message.contains(value) && !message.contains("1234.5"), "{message}");
    }
}

#[test]
fn no_advice_leads_to_another_number() {
    for (metrics, input) in [
        ("mAP50", "  Class  Images  Box(P  R  mAP50  mAP50-95): 100%|██| 4/4 [00:01<00:00]"),
        ("mAP50", "Computing mAP50: 100%|██| 4/4 [00:01<00:00]\nComputing mAP50: 100% ━━ 4/4"),
        ("box_loss", "engine: box=7.5, cls_loss=0.5"),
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
fn a_filter_that_would_cost_another_name_its_values_says_so() {
    let message = advice("acc,loss", "step,loss\n1,0.5\nacc is 0.9");
    assert!(message.contains("reads acc=0.9, but no longer loss"), "{message}");
    let input = "1.5 avg loss, 0.001 rate\nmAP is 0.6";
    let message = advice("avg loss,mAP", input);
    assert_eq!(
        pairs(&reading("auto", "avg loss,mAP", &[text_after(&message, "the filter `")]), input),
        "mAP=0.6"
    );
    assert!(message.contains("but no longer avg loss"), "{message}");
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

#[test]
fn ranks_and_phases_are_told_the_lines_that_pick_one() {
    for (name, input, expected) in [
        ("loss", "rank=10 step=1 loss=0.8\nrank=1 step=1 loss=0.9\n", "loss=0.9"),
        ("loss", "[default0]:loss=0.9\n[default1]:loss=0.8\n", "loss=0.9"),
        ("loss", "60/60 ━━ 0s 3ms/step - loss: 0.4\n5/5 ━━ 0s 2ms/step - loss: 0.7\n", "loss=0.4"),
        ("acc", "Epoch: [0][1/5] acc: 0.1\nTest: [1/5] acc: 0.3\n", "acc=0.3"),
        ("Loss", "Train: 4 [1/9]  Loss: 3.4\nTest: [0/7]  Time: 1  Loss: 2.9\n", "Loss=2.9"),
    ] {
        let found = findings(&Spec::new(reading("auto", name, &[])), input);
        assert_eq!(found[0].code, FindingCode::SeriesMixed);
        let pattern = text_after(&found[0].message, "trialtap.dev/lines to `").parse().ok();
        let chosen = reading("auto", name, &[]).with_lines(pattern).unwrap();
        assert_eq!(pairs(&chosen, input), expected);
        assert_eq!(findings(&Spec::new(chosen), input), []);
    }
}

#[test]
fn two_words_before_one_name_are_two_series() {
    for (input, both) in [
        (
            "loss: 0.62 [480/480]\nAccuracy: 70%, Avg loss: 0.64",
            "`loss` and `Avg loss`: list `Avg loss` too",
        ),
        ("Surrogate loss: -0.01\nValue loss: 16.9", "`Surrogate loss` and `Value loss`"),
    ] {
        assert!(advice("loss", input).contains(both), "{}", advice("loss", input));
    }
    for input in [
        "loss=1\nfinal loss=2\nINFO loss=3",
        "net=a loss=1\nnet=b loss=2",
        "train.py loss=1\ntest_f=1 loss=2",
    ] {
        assert_eq!(advice("loss", input), "", "{input}");
    }
}

#[test]
fn a_rule_on_a_batchs_value_is_told_of_the_average_beside_it() {
    let (mut spec, input) = (Spec::new(reading("auto", "acc1", &[])), "acc1: 81.25 (71.90)");
    assert_eq!(findings(&spec, input), []);
    spec.stop = "acc1>80".parse().unwrap();
    let message = messages(&spec, input);
    assert!(message.starts_with("`acc1` is read as 81.25"), "{message}");
    assert_eq!(
        pairs(&reading("auto", "acc1", &[text_after(&message, "the filter `")]), input),
        "acc1=71.90"
    );
}
