//! Which run wins, and which ones `wait --strict` refuses.

use std::fs;

use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{finding_codes, repo};

const TRACEBACK: &str = r#"Traceback (most recent call last):
  File "train.py", line 21, in <module>
    main()
ValueError: the batch is empty
"#;

/// Runs that print these texts, named by their positions.
fn printing(flags: &[&str], outputs: &[&str]) -> Runs {
    let runs = Runs::new();
    for (at, output) in outputs.iter().enumerate() {
        runs.print(&format!("runs/{at}"), flags, output, &[]);
    }
    runs
}

fn objective_and_best(runs: &Runs) -> Value {
    let json = runs.ask(&["compare", "runs", "-o", "json"]).success().json();
    json!([json["objective"], json["best"]])
}

fn steps(range: std::ops::RangeInclusive<u32>, total: u32) -> String {
    range.map(|step| format!("step {step}/{total} loss={:.4}\n", 1.0 / f64::from(step))).collect()
}

#[test]
fn a_nan_that_transformers_prints_as_0_is_a_divergence_and_loss_scaling_is_none() {
    let log = |pairs: &[(&str, &str)]| -> String {
        let line =
            |(loss, norm): &(&str, &str)| format!("{{'loss': '{loss}', 'grad_norm': '{norm}'}}\n");
        pairs.iter().map(line).collect()
    };
    let diverged = log(&[("2.1", "1.5"), ("0", "nan"), ("0", "nan")]);
    let scaled = log(&[("2.1", "nan"), ("2.2", "inf"), ("1.5", "0.9"), ("1.2", "inf")]);
    let true_zero = log(&[("0", "nan"), ("0.02", "0.5"), ("0", "0.4")]);
    for flags in [&[][..], &["--metrics", "loss"]] {
        let runs = printing(flags, &[&diverged, &scaled]);
        runs.print("zero", flags, &true_zero, &[]);
        assert_eq!(objective_and_best(&runs), json!(["loss", "runs/1"]));
        assert_eq!(runs.judged("runs/0"), (vec!["Diverged".to_owned()], 1));
        assert_eq!([runs.judged("runs/1"), runs.judged("zero")], [(vec![], 0), (vec![], 0)]);
    }
    let gave_up = printing(&[], &[&(steps(1..=3, 6) + "Loss is nan, stopping training\n")]);
    assert_eq!(gave_up.judged("runs/0"), (vec!["Diverged".to_owned()], 1));
    let never_a_number = printing(&[], &["step 1 loss=nan acc=0.9\nstep 2 loss=nan acc=0.9\n"]);
    assert_eq!(never_a_number.judged("runs/0"), (vec!["Diverged".to_owned()], 1));
}

#[test]
fn the_objective_is_of_validation_or_else_a_reward_or_else_a_loss_and_never_a_setting() {
    for (template, objective, best) in [
        ("loss=0.@ reward=0.1\nloss=0.0@ reward=0.@\n", "reward", 1),
        ("eval_loss=0.@ eval_reward=0.@\n", "eval_reward", 1),
        ("reward=0.1 acc=0.1\nreward=0.@ acc=0.@\nval_loss=0.@\n", "val_loss", 0),
        ("acc=0.1 loss=0.9\nacc=0.@ loss=0.@\ntrain_loss=0.@\n", "loss", 0),
        ("Namespace(lr=0.1, loss=0.0)\nloss=0.9\nloss=0.@\n", "loss", 0),
        ("iou=0.7\nepoch 1 box_loss=0.9\nepoch 2 box_loss=0.@\n", "box_loss", 0),
        ("IoU=0.50\nIoU=0.75\nloss=0.9\nloss=0.@\nbbox_mAP=0.@\n", "bbox_mAP", 1),
        ("iteration 1 | lm loss: 0.9 |\niteration 2 | lm loss: 0.@ |\n", "lm loss", 0),
        ("exact_match=0.@\n", "exact_match", 1),
        ("Training accuracy: 0.9@\nCV accuracy: 0.@\n", "CV accuracy", 1),
        ("Accuracy on test set: 0.@\n", "Accuracy on test set", 1),
        ("Fold 1 accuracy: 0.9\nFold 2 accuracy: 0.@\nMean accuracy: 0.@5\n", "Mean accuracy", 1),
        ("val_auc=0.5 val_loss=0.9\nval_auc=0.6 val_loss=0.8\nval_loss=0.@\n", "val_loss", 0),
        ("step=1 episodic_return=0.1\nstep=2 episodic_return=@.5\n", "episodic_return", 1),
    ] {
        let runs = printing(&[], &[&template.replace('@', "3"), &template.replace('@', "7")]);
        let expected = json!([objective, format!("runs/{best}")]);
        assert_eq!(objective_and_best(&runs), expected, "{template}");
    }
    let runs = Runs::new();
    for (name, threshold, score) in [("a", "0.7", 1), ("b", "0.5", 2)] {
        let output = format!("iou={threshold}\nscore={score}.5\n");
        runs.print(&format!("runs/{name}"), &[], &output, &["--iou", threshold]);
    }
    assert_eq!(objective_and_best(&runs), json!(["score", null]));
    let trainers = repo("tests/fixtures/trainers");
    for (trainer, objective) in [
        ("trl-grpo", "reward"),
        ("trl", "eval_loss"),
        ("transformers", "eval_loss"),
        ("stable-baselines", "rollout/ep_rew_mean"),
    ] {
        let runs = printing(
            &[],
            &[&fs::read_to_string(trainers.join(trainer).join("output.log")).unwrap()],
        );
        assert_eq!(objective_and_best(&runs), json!([objective, "runs/0"]));
        assert_eq!(runs.judged("runs/0"), (vec![], 0), "{trainer}");
    }
}

#[test]
fn runs_that_cannot_be_compared_have_no_best_and_the_table_says_why() {
    for (outputs, why) in [
        (["accuracy=12%\n", "accuracy=0.81\n"], "only one seems to be a percentage"),
        (["val_acc=0.5\n", "loss=0.1\n"], "other metrics, but no val_acc, in 1"),
    ] {
        let runs = printing(&[], &outputs);
        assert_eq!(objective_and_best(&runs)[1], Value::Null);
        let text = runs.ask(&["compare", "runs"]).success().stdout.replace('\n', " ");
        assert!(text.contains("No run is marked best, since ") && text.contains(why), "{text}");
    }
    let untrained = printing(&[], &["accuracy=0.1%\n", "accuracy=76.2%\n"]);
    assert_eq!(objective_and_best(&untrained), json!(["accuracy", "runs/1"]));
}

#[test]
fn an_error_that_training_does_not_survive_is_a_flaw_whatever_the_exit_status() {
    let caught = TRACEBACK.replace("<module>", "upload");
    let ignored = format!("Exception ignored in: <function __del__>\n{TRACEBACK}");
    let killed = "bash: line 1:    12 Killed                  python train.py\n";
    for (output, has_died) in [
        (steps(1..=30, 200) + TRACEBACK, true),
        (steps(1..=30, 200) + TRACEBACK + "test_accuracy=0.5\n", true),
        (steps(1..=30, 200) + TRACEBACK + &steps(31..=31, 200), true),
        (steps(1..=30, 200) + &caught, true),
        (steps(1..=30, 200) + killed, true),
        (steps(1..=30, 200) + "Error: a shard is missing\n", true),
        (
            steps(1..=30, 30)
                + &TRACEBACK.replace("ValueError: the batch is empty", "KeyboardInterrupt"),
            true,
        ),
        (steps(1..=30, 30) + TRACEBACK, true),
        (steps(1..=30, 200) + "Early stopping at step 30\n" + &caught, false),
        (format!("loss=0.5\nloss=0.01\n{TRACEBACK}"), true),
        (steps(1..=30, 200) + TRACEBACK + &steps(31..=200, 200), false),
        (TRACEBACK.to_owned() + &steps(1..=30, 200), false),
        (steps(1..=30, 30) + &caught, false),
        (steps(1..=30, 200) + &ignored, false),
    ] {
        let runs = printing(&[], &[&output, "loss=0.9\nloss=0.5\n"]);
        let codes = Vec::from_iter(has_died.then(|| "ErrorInOutput".to_owned()));
        assert_eq!(runs.judged("runs/0"), (codes, has_died.into()), "{output}");
        let json = runs.ask(&["compare", "runs", "--metrics", "loss", "-o", "json"]).json();
        assert_eq!(json["best"], if has_died { "runs/1" } else { "runs/0" }, "{output}");
    }
}

#[test]
fn several_trainings_in_one_command_are_a_flaw_and_steps_within_epochs_are_none() {
    let multirun = fs::read_to_string(repo("tests/fixtures/sweeps/hydra/multirun.log")).unwrap();
    let second_stage = "epoch 1 loss=0.68 acc=0.60\nepoch 2 loss=0.67 acc=0.66\n\
                        epoch 1 loss=0.63 acc=0.61\nepoch 2 loss=0.55 acc=0.70\n";
    let later_epoch = "step 1 loss=0.19\nstep 2 loss=0.15\nstep 3 loss=0.1\n";
    for (output, words, is_several) in [
        (multirun, &[][..], true),
        (steps(1..=5, 5) + &steps(1..=5, 5).replace('\n', "7\n"), &[], true),
        ("acc=0.5\nacc=0.7\n".to_owned(), &["t.py", "-m", "seed=1,2"], true),
        (steps(1..=5, 5) + later_epoch, &[], false),
        (second_stage.to_owned(), &[], false),
        (steps(1..=2, 99) + &steps(1..=99, 99).replace('\n', "1\n"), &[], false),
    ] {
        let runs = Runs::new();
        runs.print("r", &[], &output, words);
        let (codes, strict) = runs.judged("r");
        assert_eq!(
            (codes.contains(&"SeveralTrainings".to_owned()), strict == 1),
            (is_several, is_several),
            "{output}"
        );
    }
}

#[test]
fn steps_that_a_later_attempt_does_again_count_once_and_are_still_exported() {
    let line = |(step, loss): (u32, &str)| format!("step {step} loss={loss}\n");
    let first: String = [(1, "0.9"), (2, "0.3"), (3, "0.5"), (4, "0.01")].map(line).concat();
    for (second, words, expected) in [
        (vec![(1, "0.95"), (2, "0.8")], &["--lr=1"][..], json!([null, null])),
        (vec![(4, "0.6"), (5, "0.4")], &["--lr=1", "--resume", "last.pt"], json!(["0.3", 5])),
        (vec![(5, "0.4")], &["--lr=1", "--run-name=pod-b"], json!(["0.01", 5])),
        (vec![(5, "1.67")], &["--lr=1", "--wd=0.5"], json!([null, null])),
    ] {
        let runs = Runs::new();
        fs::write(runs.path("output"), &first).unwrap();
        fs::write(runs.path("status"), "exit 1").unwrap();
        runs.add("runs/a", &[], "cat output; . ./status", &["--lr=1"]);
        fs::write(runs.path("output"), String::from_iter(second.iter().copied().map(line)))
            .unwrap();
        fs::write(runs.path("status"), "").unwrap();
        runs.add("runs/a", &[], "cat output; . ./status", words);

        let status = runs.status("runs");
        let joined = &status["resumed"]["metrics"]["loss"];
        assert_eq!(json!([joined["min"], joined["count"]]), expected, "{status:#}");
        assert_eq!(runs.ask(&["compare", "runs", "-o", "json"]).json()["runs"][0], status);
        assert_eq!(
            runs.ask(&["export", "runs"]).success().stdout.lines().count(),
            5 + second.len()
        );
        let page = runs.ask(&["compare", "runs", "-o", "html"]).success().stdout;
        assert_eq!(page.contains(r#""0.01"]"#), expected[0] == "0.01");
    }
}

#[test]
fn a_finished_run_that_is_resumed_with_nothing_left_to_do_keeps_its_result() {
    let runs = printing(&[], &[&steps(1..=4, 4)]);
    runs.print("runs/0", &[], "Resumed from the last step\n", &["--resume", "last.pt"]);
    assert_eq!(
        (objective_and_best(&runs), runs.judged("runs")),
        (json!(["loss", "runs/0"]), (vec![], 0))
    );
}

#[test]
fn a_healthy_sweep_is_a_table_and_one_line_and_a_shared_finding_is_said_once() {
    let healthy = printing(&[], &["loss=0.5\n", "loss=0.4\n"]).ask(&["compare", "runs"]).success();
    let lines: Vec<_> = healthy.stdout.lines().collect();
    assert_eq!((&lines[3..], &*healthy.stderr), (&["", "* best: 1, by the lowest loss"][..], ""));

    let runs = printing(
        &[],
        &["step 1 loss=0.5\nstep 2 loss=nan\n", "step 7 loss=0.4\nstep 8 loss=inf\n"],
    );
    let text = runs.ask(&["compare", "runs"]).success().stdout;
    assert_eq!(text.matches("training has diverged").count(), 1, "{text}");
    assert!(text.contains("Diverged  1, 0\n  as in 0: "), "{text}");
}

#[test]
fn wait_says_a_finding_once_however_its_count_grows() {
    let runs = Runs::new();
    let script = "for n in 1 2 3; do echo loss=0.$n; echo loss=0,${n}x; sleep 0.6; done";
    let waited = std::thread::scope(|scope| {
        scope.spawn(|| runs.add("r", &["--metrics", "loss"], script, &[]));
        runs.ask(&["wait", "./r", "--timeout", "60"]).success()
    });
    // It is said when it comes, and with the result.
    assert!((1..=2).contains(&waited.stderr.matches("InputSkipped").count()), "{waited:?}");
}

#[test]
fn a_directory_of_runs_is_one_group_for_status_and_wait() {
    let runs = printing(&[], &["loss=0.5\n", "loss=0.4\nloss=nan\n"]);
    let status = runs.status("runs");
    assert_eq!(
        json!([status["state"], status["runs"][1]["target"]]),
        json!(["succeeded", "runs/1"])
    );
    assert_eq!(finding_codes(&status), ["Diverged"]);
    assert_eq!(
        [&[][..], &["--strict"]].map(|it| runs.ask(&[&["wait", "runs"], it].concat()).code),
        [0, 1]
    );
}

#[test]
fn an_absurd_attempt_in_a_log_costs_no_memory() {
    let runs = Runs::new();
    let summary =
        json!({"version": 1, "outcome": "succeeded", "attempt": 4_000_000_000_u32, "metrics": {}});
    fs::write(runs.path("log"), json!({"trialtap_summary": summary}).to_string()).unwrap();
    let ran = runs.ask(&["export", "log"]);
    assert!(ran.code == 1 && ran.stderr.contains("attempts 1 to 3999999999"), "{ran:?}");
}
