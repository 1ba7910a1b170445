//! What a real MLflow server holds after a run, as its own client reads it.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::destinations::{Mlflow, MlflowRun};
use crate::rig::{Rig, finding};
use crate::support::{Background, Ran, TRIALTAP, repo, run};

pub static MLFLOW: LazyLock<Mlflow> = LazyLock::new(|| Mlflow::start("127.0.0.1", &[], &[]));

/// `trialtap run` for a script, in the directory `EXPERIMENT/NAME` that `directory` gives.
pub fn training(rig: &Rig, directory: &str, flags: &[&str], script: &str) -> Command {
    rig.command(
        &[&[TRIALTAP, "run", "--dir", directory], flags, &["--", "sh", "-c", script]].concat(),
    )
}

pub fn export(rig: &Rig, words: &[&str]) -> Ran {
    run(&mut rig.command(&[&[TRIALTAP, "export", "--mlflow", &MLFLOW.url], words].concat()))
}

fn train(experiment: &str, flags: &[&str], script: &str) -> (Ran, MlflowRun) {
    let rig = Rig::new(json!({}));
    let flags = [&["--mlflow", &MLFLOW.url], flags].concat();
    let ran = run(&mut training(&rig, &format!("{experiment}/run"), &flags, script));
    (ran, MLFLOW.only_run(experiment))
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn a_run_shows_while_it_trains_and_ends_with_its_parameters_and_status() {
    let rig = Rig::new(json!({}));
    let flags = ["--mlflow", &MLFLOW.url, "--param", "lr=0.1", "--param", "api_key=hunter2"];
    let script =
        "echo step=10 loss=0.5; until [ -e go ]; do sleep 0.05; done; echo step=20 loss=0.25";
    let mut process = Background::start(&mut training(&rig, "live/lr-0.1", &flags, script));
    let so_far = MLFLOW.await_run("live", |run| run.latest.contains_key("loss"));
    assert_eq!((&*so_far.name, &*so_far.status), ("lr-0.1", "RUNNING"));
    rig.write("go", "");
    assert_eq!(process.wait(60), 0);

    let ended = MLFLOW.only_run("live");
    assert_eq!((ended.steps("loss"), ended.values("loss")), (vec![10, 20], vec![0.5, 0.25]));
    assert_eq!(json!(ended.params), json!({"lr": "0.1", "api_key": "***"}));
    assert_eq!((&*ended.status, &*ended.tags["trialtap.delivery"]), ("FINISHED", "complete"));
    assert!(ended.times.1.unwrap() > ended.times.0);
    assert!(ended.tags["trialtap.directory"].ends_with("/live/lr-0.1"));

    assert!(export(&rig, &["live"]).success().stdout.starts_with("lr-0.1: 0 new values, at http"));
    assert_eq!(MLFLOW.only_run("live"), ended);
    run(&mut training(&rig, "live/lr-0.1", &flags, "echo loss=9")).success();
    assert_eq!(MLFLOW.runs("live")[1].name, "lr-0.1 #2");
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn usage_becomes_system_metrics_once_whether_it_is_sent_live_or_exported() {
    let rig = Rig::new(json!({}));
    let for_two_samples = |directory: &str, flags: &[&str]| {
        let script =
            format!("echo loss=1; until [ -s {directory}/1/samples ]; do sleep 1; done; sleep 2");
        training(&rig, directory, flags, &script)
    };
    let mut kept = Background::start(&mut for_two_samples("usage-later/run", &[]));
    run(&mut for_two_samples("usage-live/run", &["--mlflow", &MLFLOW.url])).success();
    assert_eq!(kept.wait(60), 0);
    let live = MLFLOW.only_run("usage-live");
    for _ in 0..2 {
        export(&rig, &["usage-live", "usage-later"]).success();
    }
    assert_eq!(MLFLOW.only_run("usage-live"), live);
    for run in [live, MLFLOW.only_run("usage-later")] {
        assert_eq!(run.steps("system/cpu_utilization_percentage"), [0, 1]);
        assert!(run.values("system/system_memory_usage_megabytes")[0] > 0.1);
    }
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn each_kind_of_ending_has_its_status_and_its_cause() {
    let crash = "echo loss=1; echo 'KeyError: lr' >&2; exit 3";
    let (ran, crashed) = train("crashed", &[], crash);
    assert_eq!((ran.code, &*crashed.status), (3, "FAILED"));
    let cause =
        "the program raised an exception: `KeyError: lr`. Then the command exited with code 3";
    assert_eq!(crashed.tags["trialtap.cause"], cause);
    assert!(crashed.tags["trialtap.last_output"].contains("KeyError: lr"));
    assert!(crashed.tags["mlflow.note.content"].contains("    KeyError: lr"));

    let script = "echo loss=1; echo loss=nan; sleep 60";
    let (_, diverged) = train("diverged", &["--fail", "loss=nan"], script);
    assert_eq!((&*diverged.status, diverged.values("loss")), ("FAILED", vec![1.0]));
    assert!(diverged.tags["trialtap.findings"].contains("FailRuleMet"));
    let (_, stopped) = train("stopped", &["--stop", "loss<2"], script);
    assert_eq!((&*stopped.status, &*stopped.tags["trialtap.outcome"]), ("FINISHED", "stopped"));

    let rig = Rig::new(json!({}));
    let saves_on_term = "trap 'exit 0' TERM; touch ready; while :; do sleep 0.05; done";
    let mut evicted = Background::start(&mut training(
        &rig,
        "evicted/run",
        &["--mlflow", &MLFLOW.url],
        saves_on_term,
    ));
    rig.await_file("ready");
    evicted.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!((evicted.wait(60), &*MLFLOW.only_run("evicted").status), (0, "KILLED"));
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn a_run_is_killed_as_soon_as_it_is_told_to_end_since_it_may_outlast_its_grace_period() {
    let rig = Rig::new(json!({"mlflow": {"url": MLFLOW.url}, "mlflow_experiment": "slow to end"}));
    let _collector = rig.start_collector();
    let script = "trap : TERM; touch ready; until [ -e go ]; do sleep 0.05; done; echo loss=1";
    let mut launcher = Background::start(&mut rig.shell(script));
    rig.await_file("ready");
    launcher.signal(nix::sys::signal::Signal::SIGTERM);
    let killed = MLFLOW.await_run("slow to end", |run| run.status == "KILLED");
    assert_eq!(killed.tags["trialtap.delivery"], "partial");
    rig.write("go", "");
    launcher.wait(60);
    let ended = MLFLOW.await_run("slow to end", |run| run.tags["trialtap.delivery"] == "complete");
    assert_eq!((&*ended.status, ended.latest["loss"]), ("KILLED", 1.0));
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn names_that_mlflow_refuses_arrive_apart_and_lead_back_to_the_original() {
    let long = "x".repeat(127) + "!";
    let names = [
        "valid_1's auc",
        "mAP50(B)",
        "acc@1",
        "acc#1",
        "acc_1",
        "../x",
        "a//b",
        "हानि",
        "损失",
        &long,
    ];
    let lines = names.iter().zip(1..).map(|(name, value)| format!("{}\n", json!({*name: value})));
    let rig = Rig::new(json!({}));
    rig.write("lines", &lines.collect::<String>());
    let flags = ["--mlflow", &MLFLOW.url, "--param", "top@k=5"];
    assert_eq!(run(&mut training(&rig, "names/run", &flags, "cat lines")).success().stderr, "");

    let stored = MLFLOW.only_run("names");
    let original =
        |key: &String| stored.tags.get(&format!("trialtap.name.{key}")).unwrap_or(key).clone();
    let mut arrived: Vec<_> =
        stored.latest.iter().map(|(key, value)| (*value as usize, original(key))).collect();
    arrived.sort();
    assert_eq!(Vec::from_iter(arrived.into_iter().map(|(_, name)| name)), names);
    assert_eq!(Vec::from_iter(stored.params.values()), ["5"]);
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn fractional_epochs_and_equal_values_keep_their_order_and_their_number() {
    let script = r#"for it in 0.5:4 1.0:3 1.5:2 1.5:2.0 2.0:1; do echo "{'loss': ${it#*:}, 'epoch': ${it%:*}}"; done
        echo "{'eval_loss': 1, 'epoch': 2.0}"; echo step=900 other=1"#;
    let (_, stored) = train("epochs", &[], script);
    assert_eq!((stored.steps("eval_loss"), stored.steps("other")), (vec![2000], vec![900]));
    assert_eq!(stored.values("loss"), [4.0, 3.0, 2.0, 2.0, 1.0]);
    assert_eq!(stored.steps("loss"), [500, 1000, 1500, 1500, 2000]);
    assert_eq!((stored.latest["loss"], &*stored.tags["trialtap.step_factor.loss"]), (1.0, "1000"));
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn each_series_has_one_scale_that_never_goes_back() {
    let script = "for e in 1 2 2.99 4; do echo epoch=$e eval_loss=0.5; done
        for e in 1 2; do echo Epoch $e step ${e}00 loss=0.5; echo Epoch $e done loss=0.4; done";
    let (_, stored) = train("scales", &[], script);
    assert_eq!(stored.steps("eval_loss"), [1, 2, 3, 4]);
    assert_eq!((stored.steps("loss"), stored.steps("epoch/loss")), (vec![100, 200], vec![1, 2]));
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn a_text_value_costs_only_itself() {
    let script = "echo loss=1; echo phase=warmup; echo loss=skipped; echo loss=2";
    let (ran, stored) = train("texts", &["--filter", r"(\w+)=(\w+)"], script);
    assert_eq!((stored.values("loss"), stored.history.len()), (vec![1.0, 2.0], 1));
    assert_eq!(stored.tags["trialtap.delivery"], "partial");
    assert!(ran.success().stderr.contains("text values were left out"));
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn the_pods_of_one_job_get_a_run_each_and_only_their_tags_and_experiment_group_them() {
    let place = json!({"job": {"kind": "Job", "name": "sweep", "uid": "u-1"}, "image": "train:1"});
    let pod = |index: usize, exit_code: i32| {
        let rig = Rig::new(json!({"mlflow": {"url": MLFLOW.url}, "place": place}));
        let name = format!("sweep-{index}-{exit_code}");
        let index = index.to_string();
        let variables = [
            ("TRIALTAP_NAMESPACE", "team"),
            ("TRIALTAP_POD_NAME", &name),
            ("TRIALTAP_JOB_INDEX", &index),
        ];
        let collector =
            Background::start(rig.collector().envs(variables).stdout(std::process::Stdio::null()));
        run(&mut rig.shell(&format!("echo loss={index}; exit {exit_code}")));
        assert_eq!(finding(&rig.end(collector), "DeliveryFailed"), None);
    };
    std::thread::scope(|scope| {
        for index in 0..10 {
            scope.spawn(move || pod(index, (index == 4).into()));
        }
    });
    pod(4, 0);
    let runs = MLFLOW.runs("team/sweep");
    assert_eq!(runs.len(), 11);
    for run in runs {
        assert_eq!(run.values("loss"), [run.params["index"].parse::<f64>().unwrap()]);
        assert_eq!(run.status, if run.name == "sweep-4-1" { "FAILED" } else { "FINISHED" });
        assert_eq!(
            [&run.tags["trialtap.job"], &run.tags["trialtap.job_uid"]],
            ["job/sweep", "u-1"]
        );
        assert!(run.tags.keys().all(|key| !key.contains("parent")), "{:?}", run.tags);
    }
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn export_sends_directories_and_logs_once_whichever_release_wrote_them() {
    let rig = Rig::new(json!({}));
    run(&mut training(&rig, "later/a", &[], "seq 2500 | sed s/^/loss=/")).success();
    run(&mut training(&rig, "later/b", &[], "echo loss=1; echo loss=1; exit 2"));
    std::fs::copy(rig.path("later/b/1/log.jsonl"), rig.path("saved.log")).unwrap();
    let released = repo("tests/fixtures/released/finished");
    let send_all = || {
        export(&rig, &["saved.log", "later"]).success();
        export(&rig, &[released.to_str().unwrap(), "--mlflow-experiment", "released"]).success();
        (MLFLOW.runs("later"), MLFLOW.runs("released"))
    };
    let first = send_all();
    let ([a, b], [old, ..]) = (&first.0[..], &first.1[..]) else { panic!("{first:?}") };
    assert_eq!(a.values("loss"), Vec::from_iter((1..=2500).map(f64::from)));
    assert_eq!((&*b.status, b.values("loss")), ("FAILED", vec![1.0, 1.0]));
    assert!(!old.history.is_empty());
    assert_eq!(send_all(), first);

    let log = rig.read("saved.log");
    rig.write("rotated.log", log.split_once('\n').unwrap().1);
    let refused = export(&rig, &["rotated.log"]);
    assert!(refused.code == 1 && refused.stderr.contains("only 1 of the 2 values"), "{refused:?}");
}

#[test]
#[ignore = "needs MLflow: run `make interop`"]
fn no_quote_takes_a_secret_to_the_server() {
    let rig = Rig::new(json!({}));
    let script =
        "echo loss=1; echo \"{'a': '$MY_TOKEN', 'loss': inf}\"; set -x; false --x=$MY_TOKEN";
    let mut command = training(&rig, "secret/run", &["--mlflow", &MLFLOW.url], script);
    assert_eq!(
        run(command.args(["--y", "plum-tree-river"]).env("MY_TOKEN", "plum-tree-river")).code,
        1
    );
    let stored = MLFLOW.only_run("secret");
    assert!(stored.tags["trialtap.last_output"].contains("--x=***"));
    assert!(!format!("{stored:?}").contains("plum"), "{stored:?}");
}
