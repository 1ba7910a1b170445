//! Each phase, rank and average is a series of its own, and settings are none.

use std::fmt::Write;
use std::ops::Range;

use serde_json::{Value, json};

use super::{pairs, print_in_run, rows, scan, status_of};
use crate::support::{run, trialtap};

/// `expected` has each value with its step, if it has one. There must be no finding.
#[track_caller]
fn check(metrics: &str, input: &str, expected: &str) {
    let ran = scan(&["-", "--metrics", metrics], input);
    let at = |row: &Value| row.get("step").map(|step| format!("@{step}")).unwrap_or_default();
    let found = pairs(&ran).into_iter().zip(rows(&ran)).map(|(pair, row)| pair + &at(&row));
    assert_eq!((&*Vec::from_iter(found).join(" "), &*ran.stderr), (expected, ""), "{input}");
}

fn is_stopped(rule: &str, output: &str) -> bool {
    let status = status_of(&["--stop", rule], output);
    status["state"] == "stopped" || status["findings"].to_string().contains("StopMissed")
}

#[test]
fn a_heading_holds_for_all_the_results_under_it() {
    let block = |split, acc| {
        format!(
            "2020-02-10 21:04:42,460 - train.log - INFO - evaluate:{split}\n\
             acc: {acc}; f1: 0.1\n  PARK: acc: 0.2; f1: 0.3\n"
        )
    };
    let input = block("dev", 0.5) + &block("test", 0.6);
    check("acc", &input, "acc=0.5 PARK/acc=0.2 test/acc=0.6 test/PARK/acc=0.2");
    let input = "[03.24.23|09:56:11] Training epoch: 0\n[03.24.23|09:56:12] \tloss: 2.5\n\
                 [03.24.23|09:56:31] Time consumption:\n[03.24.23|09:57:51] Eval epoch: 4\n\
                 [03.24.23|09:58:13] \tloss: 1.5\n";
    check("loss", input, "loss=2.5@0 val/loss=1.5@4");
}

#[test]
fn echoed_source_gives_no_value_but_a_class_of_the_data_does() {
    let input =
        "def main():\n    acc = 0.5\nfor x in data:\n    acc = 0.6\nclass 3:\n    acc = 0.9\n";
    check("acc", input, "acc=0.9");
    assert_eq!(pairs(&scan(&["-", "--metrics", "acc", "--format", "katib"], input)).len(), 3);
}

#[test]
fn a_value_with_no_count_has_the_step_that_training_has_reached() {
    let epoch = |it| {
        format!(
            "epoch [{it}/9] batch [5/180] loss 2.5\nepoch [{it}/9] batch [180/180] loss 1.5\nacc: 0.{it}\n"
        )
    };
    let expected = "loss=2.5@5 loss=1.5@180 acc=0.1@180 loss=2.5@185 loss=1.5@360 acc=0.2@360";
    check("loss,acc", &(epoch(1) + &epoch(2)), expected);
}

#[test]
fn a_rank_may_be_named_by_mpirun_or_at_the_end_of_the_line() {
    check("", "[1,0]<stdout>:loss: 2.3\n[1,1]<stdout>:loss: 2.4\n", "loss=2.3 rank1/loss=2.4");
    check("loss", "loss 2.3 lr 0.1 rank 0\nloss 2.4 lr 0.1 rank 1\n", "loss=2.3 rank1/loss=2.4");
}

#[test]
fn each_class_has_its_series_and_a_list_has_none() {
    let input = "Class [0 sky] IoU: 90.4\nClass [1 car] IoU: 74.6\nIoU:42.67  0.00  12.36\n";
    let mut found = pairs(&scan(&["-"], input));
    found.retain(|pair| pair.contains("IoU"));
    assert_eq!(found, ["IoU=90.4", "1/IoU=74.6"]);
}

#[test]
fn an_epochs_results_are_apart_from_its_batches_and_from_the_best() {
    let input = "(trainer:486) INFO: 1epoch:train:1-375batch: loss=2.3\n\
                 (trainer:243) INFO: 1epoch results: [train] loss=2.8\n";
    check("", input, "loss=2.3@375 epoch/loss=2.8@1");
    let input = "INFO:root:09:33:38 validation mcc:0.58\n\
                 INFO:root:09:33:49 Best model at epoch 3. Validation mcc:0.60\n";
    check("mcc", input, "mcc=0.58 best/mcc=0.60@3");
}

#[test]
fn passes_of_two_lengths_in_one_epoch_are_said_to_be_mixed() {
    let ran = scan(&["-"], "[Epoch 1 Batch 270/274] loss=0.4\n[Batch 10/131] loss=0.5\n");
    assert!(ran.stderr.contains("`loss` mixes several series"), "{ran:?}");
}

#[test]
fn a_loggers_prefix_is_no_header() {
    let input = "    [2022-09-27 19:29:07,197 INFO] Saving checkpoint model_step_30000.pt\n    \
                 [2022-09-27 19:30:33,779 INFO] Step 30100/40000; acc:  58.71; ppl:  6.30;\n";
    check("", input, "acc=58.71@30100 ppl=6.30@30100");
}

#[test]
fn a_remark_makes_no_new_series() {
    let input =
        "epoch 1 val_loss=0.7\nepoch 2 val_loss=0.6 (saved)\nepoch 3 improved val_loss=0.5\n";
    check("val_loss", input, "val_loss=0.7@1 val_loss=0.6@2 val_loss=0.5@3");
}

#[test]
fn a_rule_on_a_bare_name_is_not_met_by_one_batch() {
    let pass = "Test: [0/19] Acc@1: 93.75 (93.75)\nTest: [19/19] Acc@1: 50.0 (71.2)\n";
    assert!(!is_stopped("Acc@1>90", pass) && is_stopped("Acc@1>70", pass));
}

#[test]
fn the_best_run_is_that_of_the_best_average() {
    let sweep = tempfile::tempdir().unwrap();
    for (name, batch, average) in [("lucky", "95.0", "71.2"), ("good", "80.0", "84.1")] {
        let output = format!(
            "Test: [0/19] Acc@1: {batch} ({batch})\nTest: [19/19] Acc@1: {batch} ({average})\n"
        );
        print_in_run(&sweep.path().join(name), &["--metrics", "Acc@1"], &output);
    }
    let table = run(trialtap(&["compare"]).arg(sweep.path())).success().stdout;
    let best = table.lines().find(|line| line.starts_with('*')).expect(&table);
    assert!(best.contains("good") && best.contains("84.1"), "{table}");
}

fn default_objective(output: &str) -> Value {
    let directory = tempfile::tempdir().unwrap();
    print_in_run(directory.path(), &[], output);
    run(trialtap(&["compare", "-o", "json"]).arg(directory.path())).json()["objective"].take()
}

#[test]
fn of_numbered_evaluation_sets_the_last_is_meant() {
    let lightgbm = "[1]\tvalid_0's auc: 0.9\tvalid_1's auc: 0.7\n[2]\tvalid_0's auc: 0.99\tvalid_1's auc: 0.6\n";
    assert_eq!(status_of(&["--metrics", "auc"], lightgbm)["objective"], "valid_1's/auc");
    let xgboost = "[0]\tvalidation_0-logloss:0.6\tvalidation_1-logloss:0.62\n";
    assert_eq!(default_objective(xgboost), "validation_1-logloss");
}

#[test]
fn one_batch_is_not_the_default_objective() {
    let mnist = "Train Epoch: 1 [0/384 (0%)]\tLoss: 1.44\nTest set: Average loss: 1.20\n";
    assert_eq!(default_objective(mnist), "Average loss");
    let bars = "Epoch 1/1 [Val]:  50%|#  | 1/2 [00:01<00:01, 1it/s, acc=1.0]\r\
                Epoch 1/1 [Val]: 100%|###| 2/2 [00:02<00:00, 1it/s, acc=0.5]\nEpoch 1: val_acc=0.75\n";
    assert_eq!(default_objective(bars), "val_acc");
    assert!(!is_stopped("acc>0.9", bars));
}

#[test]
fn a_value_that_is_not_finite_is_no_part_of_the_next_name() {
    for separator in [": ", " ", "="] {
        let line = |(epoch, loss)| {
            format!("epoch {epoch} loss{separator}{loss} acc{separator}0.{epoch}\n")
        };
        let input = String::from_iter([(1, "0.9"), (2, "nan"), (3, "-inf")].map(line));
        for list in ["", "acc"] {
            let mut found = pairs(&scan(&["-", "--metrics", list], &input));
            found.retain(|pair| pair.contains("acc"));
            assert_eq!(found, ["acc=0.1", "acc=0.2", "acc=0.3"], "{input}");
        }
    }
}

#[test]
fn a_heading_tells_apart_two_lines_of_one_epoch() {
    let epoch =
        |it| format!("epoch {it} loss 1.3\nEvaluating on validation set...\nepoch {it} loss 1.2\n");
    check("loss", &(epoch(0) + &epoch(1)), "loss=1.3@0 val/loss=1.2@0 loss=1.3@1 val/loss=1.2@1");
    check("loss", "epoch 0 loss 1.3\nEvaluating...\nepoch 1 loss 1.2\n", "loss=1.3@0 loss=1.2@1");
    check("HR", "Test After Training: (HR:0.9)\nTrain: HR:0.5\n", "HR=0.9 train/HR=0.5");
}

#[test]
fn a_number_in_parentheses_is_an_average_unless_it_is_a_change() {
    check("loss", "Averaged stats: loss: 1.30  (1.36)\n", "loss=1.30 avg/loss=1.36");
    check("loss", "loss: 1.24 (-0.45)\nloss: 1.6 (+0.36)\n", "loss=1.24 loss=1.6");
}

#[test]
fn the_zero_that_a_program_starts_from_is_no_result() {
    check("loss", "lr: 0.05\nloss: 0.0\nepoch 1 loss: 0.9\n", "loss=0.9@1");
    check("loss", "loss: 0.0\nloss: 0.5\n", "loss=0.0 loss=0.5");
}

#[test]
fn a_validation_value_that_training_lines_repeat_is_no_plateau() {
    let line =
        |step: usize| format!("step {step} train_loss=1.{step} val_loss=0.{}\n", 9 - step / 10);
    assert!(!is_stopped("val_loss not falling 5", &String::from_iter((0..40).map(line))));
    let worse = String::from_iter((0..9).map(|step| format!("step {step} val_loss=0.{step}\n")));
    assert!(is_stopped("val_loss not falling 5", &worse));
}

#[test]
fn a_number_that_other_text_has_run_into_is_no_value() {
    assert_eq!(
        pairs(&scan(&["-", "--metrics", "loss"], "loss=12.5\nloss=1finished\n")),
        ["loss=12.5"]
    );
}

#[test]
fn with_no_list_a_duration_troubles_nobody() {
    let input =
        "step 1 train_runtime=5.9 time=0.5\nTotal time: 0:00:55\ntrain_runtime = 0:00:05.94\n";
    assert_eq!(status_of(&[], input)["findings"], json!([]));
}

#[test]
fn what_tells_of_the_process_is_no_metric() {
    let input = "Epoch 0: 100%|██| 3/3 [00:01<00:00, 3it/s, v_num=0, loss=0.5]`max_epochs=1` reached.\n\
                 For debugging consider passing CUDA_LAUNCH_BLOCKING=1.\nsocket closed, err=-3\n\
                 failed (exitcode: 1) local_rank: 0 (pid: 77) of binary: python\n\
                 \x20 rank      : 0 (local_rank: 0)\n  exitcode  : 1 (pid: 77)\n";
    check("", input, "loss=0.5@0");
}

#[test]
fn with_no_list_names_are_whole_and_spaced_pairs_count() {
    check("", "lm loss: 6.4 | learning rate: 3e-4\n", "lm loss=6.4 learning rate=3e-4");
    let input = "step 1/200 | loss 10.9 | norm 1.3\nstep 2/200 | loss 10.1 | norm 1.2\n";
    check("", input, "loss=10.9@1 norm=1.3@1 loss=10.1@2 norm=1.2@2");
}

#[test]
fn a_value_that_never_changes_is_kept_however_often_it_comes() {
    assert_eq!(pairs(&scan(&["-"], "skipped=0\n".repeat(3000))).len(), 3000);
}

#[test]
fn a_listed_setting_is_said_to_be_one() {
    let ran =
        scan(&["-", "--metrics", "loss,lr"], "Namespace(lr=0.1, loss=0.0)\nepoch 1 loss=0.9\n");
    assert_eq!(pairs(&ran), ["loss=0.9"]);
    assert!(
        ran.stderr.contains("only among settings") && !ran.stderr.contains("filter"),
        "{ran:?}"
    );
}

#[test]
fn one_writers_lines_are_not_taken_for_shuffled_ones() {
    let input = "Epoch 1/2\n60/60 - 0s - 3ms/step - loss: 0.84\nEpoch 2/2\n\
                 60/60 - 0s - 3ms/step - loss: 0.74\n8/8 - 0s - 3ms/step - loss: 0.9\n";
    check("loss", input, "loss=0.84@1 loss=0.74@2 test/loss=0.9@2");
}

#[test]
fn ranks_in_lockstep_give_no_false_value() {
    let whole = |step| format!("rank 0 step {step} loss: 1.{step}0\n");
    let lockstep = |step| format!(" {step}rank  loss:2  1.{step}0step\n");
    for lead in [0, 20] {
        let input = String::from_iter((100..100 + lead).map(whole))
            + "rank 0 step 225rank  loss:2  1.2250step\n"
            + &String::from_iter((226..900).map(lockstep))
            + " 900 loss: 1.9000\n"
            + &String::from_iter((901..999).map(whole));
        let ran = scan(&["-", "--metrics", "loss"], input);
        assert!(pairs(&ran).iter().all(|pair| pair.starts_with("loss=1.")), "{ran:?}");
        assert!(pairs(&ran).len() > 90 && ran.stderr.contains("shuffled"), "{ran:?}");
    }
}

#[test]
fn a_shuffle_is_known_even_if_its_other_half_comes_far_later() {
    let rows = |steps: Range<u32>| {
        String::from_iter(steps.map(|step| format!("{step},1.{step:04},0.5\n")))
    };
    let lines = |steps: Range<u32>| {
        String::from_iter(steps.map(|it| format!("rank 1 step {it} loss: 1.{it:04}\n")))
    };
    for input in [
        String::from_iter((0..900).map(|step| format!("6 step {step} loss: 1.5000\n")))
            + "loss: 42.5867\n 6step  step387  1loss:  loss:2.7533 \n",
        "30 step  step0  0loss:  loss:1.4759 \n3 step0  7step  loss:7  2.6749loss:\n".to_owned(),
        format!("rank 7 step 0 loss:{}7rank  step1  1step  loss:19  1.3017loss:\n", lines(0..9)),
        format!("step,loss,acc\n{}2,1.84110,0.5\n{},1.4759,0.5\n", rows(0..2), rows(3..900)),
        format!("step,loss,acc\n{}8,01.9532,0.5\n{},1.4759,0.5\n", rows(0..8), rows(9..900)),
        format!(
            "{}rank 0 rank 3 step 0 loss: 1.4759\n{}rank 1 step 459 loss: 331 loss: 1.5311\n",
            lines(0..9),
            lines(9..900)
        ),
    ] {
        let ran = scan(&["-", "--metrics", "loss"], input);
        assert!(pairs(&ran).iter().all(|pair| pair.len() == "loss=1.0000".len()), "{ran:?}");
        assert!(ran.stderr.contains("shuffled"), "{}", ran.stderr);
    }
    let blip = |step| format!("{step},{}\n", if step == 300 { "0.9875" } else { "1.0" });
    let blip = "step,acc\n".to_owned() + &String::from_iter((0..900).map(blip));
    assert_eq!(pairs(&scan(&["-", "--metrics", "acc"], blip)).len(), 900);
    let spike = format!("step,loss,acc\n0,120.5000,0.5\n{}", rows(1..900));
    assert_eq!(pairs(&scan(&["-", "--metrics", "loss"], spike)).len(), 900);
}

#[test]
fn many_ranks_crowd_out_no_other_metric() {
    let mut output = String::new();
    for (step, rank) in (0..2).flat_map(|step| (0..300).map(move |rank| (step, rank))) {
        writeln!(output, "[rank {rank}] step {step} loss=1.{step} acc=0.{step} lr=0.{step}1")
            .unwrap();
    }
    let status = status_of(&[], &(output + "[rank 0] step 2 bleu=27.5\n"));
    let first = Vec::from_iter(status["metrics"].as_object().unwrap().keys().take(4));
    assert_eq!(first, ["loss", "acc", "lr", "bleu"]);
}

#[test]
fn a_live_runs_times_are_those_of_arrival_unless_a_line_names_its_zone() {
    let directory = tempfile::tempdir().unwrap();
    print_in_run(
        directory.path(),
        &[],
        "2020-03-04 10:15:02,491 loss=0.5\n2020-03-04T10:15:02Z acc=0.5\n",
    );
    let table = run(trialtap(&["export"]).arg(directory.path())).success().stdout;
    let is_of_2020 =
        |name| table.lines().any(|row| row.contains(name) && row.contains("2020-03-04"));
    assert!(table.contains("loss") && !is_of_2020("loss") && is_of_2020("acc"), "{table}");
}

#[test]
fn a_table_is_read_as_a_spreadsheet_or_numpy_saves_it() {
    for input in ["STEP,LOSS\r\n1,0.5\r\n", "step;loss\n1;0,5\n", "# step  loss\n  1  0.5\n"] {
        check("loss", input, "loss=0.5@1");
    }
    let ran = scan(&["-", "--metrics", "loss"], "step,loss\n１,0.5\n");
    assert!(ran.stderr.contains("１,0.5"), "{ran:?}");
}

#[test]
fn input_past_a_limit_is_told_the_limit() {
    let header = format!("step,{}loss\n1,{}0.5\n", "name,".repeat(14_000), "1,".repeat(14_000));
    for (input, limit) in
        [(header, "64 KiB"), (format!("loss=1 {}\n", "x".repeat(2 << 20)), "1 MiB")]
    {
        let ran = scan(&["-", "--metrics", "loss"], input);
        assert!(ran.stderr.contains(limit) && !ran.stderr.contains("no output"), "{ran:?}");
    }
}

#[test]
fn every_column_that_names_data_or_a_rank_parts_the_rows() {
    let table = |columns: &str, [first, second]: [&str; 2]| {
        format!(
            "epoch,{columns},loss\n1,{first},0.5\n1,{second},0.6\n2,{first},0.4\n2,{second},0.7\n"
        )
    };
    for (columns, cells, name) in [
        ("dataset", ["cifar", "svhn"], "svhn/loss"),
        ("Task,split", ["mnli,val", "qqp,val"], "qqp/loss"),
        ("split,rank", ["val,0", "val,1"], "rank1/loss"),
    ] {
        let input = table(columns, cells);
        check("loss", &input, &format!("loss=0.5@1 {name}=0.6@1 loss=0.4@2 {name}=0.7@2"));
        check(name, &input, &format!("{name}=0.6@1 {name}=0.7@2"));
        let unlisted = rows(&scan(&["-"], &input));
        let name_of = |value| &unlisted.iter().find(|row| row["value"] == value).unwrap()["name"];
        assert!(name_of("0.5") == name_of("0.4") && name_of("0.6") == name_of("0.7"), "{input}");
        assert_ne!(name_of("0.5"), name_of("0.6"), "{input}");
    }
    let input = "step,dataset,metric,value\n1,cifar,acc,0.5\n1,svhn,acc,0.6\n";
    check("acc", input, "acc=0.5@1 svhn/acc=0.6@1");
}

#[test]
fn a_name_that_each_line_has_several_times_is_said_to_be_mixed() {
    for count in ["epoch=", "Batch=", "samples="] {
        let input = format!("{count}1 error=0.13 error=0.14\n{count}2 error=0.11 error=0.12\n");
        let ran = scan(&["-"], &input);
        assert!(ran.stderr.contains("`error` mixes several series"), "{input}: {ran:?}");
    }
    check("loss", "epoch=1 loss=0.3 lr=1\nepoch=1 loss=0.2 lr=1\n", "loss=0.3@1 loss=0.2@1");
}

#[test]
fn a_time_that_is_named_like_a_count_keeps_its_rank() {
    let input = "[proc 0]forward: 0.472, update: 0.198\n[proc 3]forward: 0.489, update: 0.202\n";
    check("update", input, "update=0.198 rank3/update=0.202");
}

#[test]
fn the_first_part_of_a_duration_is_no_value() {
    let durations = "1 minute and 42.6 seconds|2 hours, 3 mins|1 min 5 s|1h 2min|2 days, 3:04:05|\
                     1 Minute 3 Seconds|1.0 minutes 3.0 seconds";
    for duration in durations.split('|') {
        let found = pairs(&scan(&["-"], format!("epoch=1 loss=0.5, time={duration}\n")));
        assert_eq!(found, ["epoch=1", "loss=0.5"], "{duration}");
    }
    check("time", "time=3 minutes, 5 samples\ntime=2 min, 4 s/it\n", "time=3 time=2");
}

#[test]
fn a_rule_on_a_name_of_training_is_met_by_its_first_value() {
    for name in ["train_loss", "Train/loss", "trn_loss"] {
        assert!(is_stopped(&format!("{name}<0.5"), &format!("[train] {name}=0.1\n")), "{name}");
    }
}

#[test]
fn a_value_that_is_printed_right_after_a_bar_mixes_nothing() {
    let frames =
        [" 33%|███▎      | 1/3 [00:00<00:00, 9.1it/s, loss=0.333]", "so far loss=0.333 ... "];
    for frame in frames {
        let line = |epoch| format!("\r{frame}Epoch {epoch}: loss=0.333{epoch}\n");
        let ran = scan(&["-"], String::from_iter((1..=4).map(line)));
        assert!(ran.stderr.is_empty() && pairs(&ran).contains(&"loss=0.3334".into()), "{ran:?}");
    }
}

#[test]
fn a_printed_data_frame_may_have_one_blank_before_a_column_of_text() {
    let expected = "loss=0.91@1 svhn/loss=0.84@1 loss=0.77@2";
    for input in [
        "   epoch dataset  loss\n0      1   cifar  0.91\n1      1    svhn  0.84\n2      2   cifar  0.77\n",
        " epoch dataset  loss\n     1   cifar  0.91\n     1    svhn  0.84\n     2   cifar  0.77\n",
        " epoch  loss dataset  acc\n     1  0.91   cifar  0.1\n     1  0.84    svhn  0.2\n     2  0.77   cifar  0.3\n",
        " epoch  loss dataset  acc\n     1  0.91   cifar 0.11\n     1  0.84    svhn 0.22\n     2  0.77   cifar 0.33\n",
    ] {
        check("loss", input, expected);
        let mut unlisted = pairs(&scan(&["-"], input));
        unlisted.retain(|pair| !pair.starts_with("epoch=") && !pair.contains("acc="));
        assert_eq!(unlisted, ["loss=0.91", "svhn/loss=0.84", "loss=0.77"], "{input}");
    }
}

#[test]
fn a_label_may_begin_with_a_digit_but_a_fraction_is_none() {
    check("", "task,loss,step\n0,0.9,1\n1,0.8,1\n", "loss=0.9@1 step=1@1 1/loss=0.8@1");
    let input = "step,dataset,loss\n1,20news,0.9\n1,20ng,0.8\n";
    check("", input, "step=1@1 loss=0.9@1 20ng/loss=0.8@1");
    check("loss", "step,phase,loss\n1,0.25,0.9\n2,0.5,0.8\n", "loss=0.9@1 loss=0.8@2");
    let input = "step,rank,mrr\n1,12.5,0.2\n2,9.5,0.3\n";
    check("mrr,rank", input, "rank=12.5@1 mrr=0.2@1 rank=9.5@2 mrr=0.3@2");
}

#[test]
fn the_scores_of_a_search_are_apart_and_a_checkpoints_path_is_no_name() {
    let input =
        "[CV 1/3] END C=0.1; accuracy: (train=0.782, test=0.746) f1: (train=0.729, test=0.691)\n";
    check("test", input, "test=0.746 f1/test=0.691");
    let input = "Epoch 0, global step 4: saving model to /out/checkpoints/epoch=0-step=4.ckpt\n";
    let found = pairs(&scan(&["-"], format!("loss=0.5\n{input}")));
    assert!(found.iter().all(|pair| !pair.contains("checkpoints")), "{found:?}");
}
