//! The command, the parameters and the times that a local run keeps.

use jiff::Timestamp;
use serde_json::json;

use crate::runs::Runs;
use crate::support::run;

#[test]
fn a_run_keeps_its_command_its_times_and_its_parameters() {
    let runs = Runs::new();
    let before = Timestamp::now();
    let flags = ["--param", "data=a,b=c", "--param", "seed=2", "--goal", "maximize"];
    runs.add("d", &flags, "sleep 0.3; true --wd 0.5", &["--lr=0.1", "seed=1"]);
    let status = runs.status("d");
    assert_eq!(
        status["command"],
        json!(["sh", "-c", "sleep 0.3; true --wd 0.5", "sh", "--lr=0.1", "seed=1"])
    );
    assert_eq!(
        status["parameters"],
        json!({"data": "a,b=c", "seed": "2", "wd": "0.5", "lr": "0.1"})
    );
    assert_eq!(status["goal"], "maximize");
    let time = |field: &str| status[field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(time("started").duration_since(before).as_millis() > -100, "{status}");
    assert!(time("ended").duration_since(time("started")).as_millis() >= 250, "{status}");

    let text = runs.ask(&["status", "d"]).success().stdout;
    for line in [
        "command     sh -c 'sleep 0.3; true --wd 0.5' sh --lr=0.1",
        "seed=2 wd=0.5 lr=0.1\n",
        "ran for",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn no_secret_and_no_unused_variable_reaches_a_file() {
    let runs = Runs::new();
    // The command checks that it got the secrets as they were.
    let script = r#"HF_TOKEN=SECRET1; sh -c 'sleep 0.5; :' sh --data "$PLAIN"; echo loss=${#2}"#;
    let mut command = runs.command(&["run", "--dir", "d", "--param", "api_key=SECRET2", "--"]);
    command.args(["sh", "-c", script, "sh", "--password", "SECRET3", "--db=pg://me:SECRET4@db/x"]);
    command.args(["--x=SECRET5abc"]).env("MY_TOKEN", "SECRET5abc").env("UNUSED", "SECRET6");
    command.env("PLAIN", "SECRET7d41d8cd98f00b204e98");
    assert_eq!(run(&mut command).success().stdout, "loss=7\n");

    let search = run(std::process::Command::new("grep").args(["-r", "SECRET"]).arg(runs.path("d")));
    assert_eq!((search.code, search.stdout.as_str()), (1, ""));
    let expected = json!({"api_key": "***", "HF_TOKEN": "***", "password": "***", "db": "pg://me:***@db/x", "x": "***", "data": "***"});
    assert_eq!(runs.status("d")["parameters"], expected);
}

#[test]
fn a_value_that_a_script_computes_is_taken_from_its_program_unless_it_changes() {
    let runs = Runs::new();
    let script = r#"names=adam,sgd; for fold in 1 2; do sh -c 'sleep 1; :' sh --lr "0.$((2 + 3))" -o ${names%,*} --fold $fold; done"#;
    runs.add("d", &[], script, &[]);
    assert_eq!(
        runs.status("d")["parameters"],
        json!({"names": "adam,sgd", "lr": "0.5", "o": "adam"})
    );
}

#[test]
fn a_long_script_is_kept_whole_and_is_not_in_every_summary() {
    let runs = Runs::new();
    let script = format!("echo loss=1 # {}\ntrue --lr 3", "x".repeat(50_000));
    runs.add("d", &[], &script, &[]);
    let status = runs.status("d");
    assert_eq!([&status["command"][2], &status["parameters"]["lr"]], [&script, "3"]);
    assert!(runs.path("d/1/log.jsonl").metadata().unwrap().len() < 2000);
    assert!(runs.ask(&["status", "d"]).success().stdout.len() < 2000);
}

#[test]
fn a_bad_goal_or_parameter_is_refused_before_the_command_runs() {
    let runs = Runs::new();
    for (flag, value, fix) in [("--goal", "best", "`minimize`"), ("--param", "lr", "NAME=VALUE")] {
        let ran = runs.ask(&["run", "--dir", "d", flag, value, "--", "echo", "ran"]);
        assert!(ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains(fix), "{ran:?}");
    }
}
