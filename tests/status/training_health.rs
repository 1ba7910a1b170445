//! Divergence, rules, progress and `wait --strict`, on real local runs.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{Background, eventually, finding_codes, repo};

#[test]
fn a_diverged_run_still_succeeds_but_shows_nan_and_fails_a_strict_wait() {
    let runs = Runs::new();
    let script = "for e in $(seq 6); do echo epoch $e loss=0.$((9 - e)); done; \
                  for e in $(seq 7 20); do echo epoch $e loss=nan; done";
    runs.add("r", &["--metrics", "loss"], script, &[]);
    let json = runs.status("r");
    assert_eq!((&json["state"], finding_codes(&json)), (&json!("succeeded"), vec!["Diverged"]));
    let streak = json!({"latest": "nan", "reports": 14, "since_step": 7});
    assert_eq!(json["metrics"]["loss"]["not_finite"], streak);
    let text = runs.ask(&["status", "r"]).success().stdout;
    assert!(text.contains("6  0.3  0.8  nan since epoch 7"), "{text}");

    runs.ask(&["wait", "r"]).success();
    let strict = runs.ask(&["wait", "r", "--strict"]);
    assert_eq!((strict.code, &*strict.stdout), (1, ""));
    assert!(strict.stderr.ends_with("the result can't be trusted: it diverged\n"), "{strict:?}");
}

#[test]
fn a_strict_wait_passes_only_a_whole_result() {
    let runs = Runs::new();
    for (metrics, script, doubt) in [
        ("loss", "echo loss=1; echo loss=inf; echo loss=0.5", None),
        ("loss,acc", "echo loss=1", None),
        ("loss", "echo lost=1", Some("it has no value for its objective")),
        ("", "true", Some("it has no value for its objective")),
        ("acc,loss", "echo acc=0.1 loss=nan", Some("it diverged")),
        ("loss", "echo loss=1; echo loss=1,234", Some("it has incomplete values")),
    ] {
        runs.add("r", &["--metrics", metrics], script, &[]);
        let strict = runs.ask(&["wait", "r", "--strict"]);
        assert_eq!(strict.code, i32::from(doubt.is_some()), "{script}: {strict:?}");
        assert!(strict.stderr.contains(doubt.unwrap_or_default()), "{script}: {strict:?}");
    }
}

#[test]
fn a_run_that_a_rule_ended_names_the_rule_and_the_value() {
    let runs = Runs::new();
    let script = "for v in 0.5 0.4 0.45 0.41; do echo val_loss=$v; done; exec sleep 600";
    let run_with =
        |flag, rules| runs.ask(&["run", "--dir", "r", flag, rules, "--", "sh", "-c", script]);

    let cause = "`val_loss not falling 2` was met by val_loss=0.41 (the best was 0.4)";
    let stopped = run_with("--stop", "val_loss<0.1 or val_loss not falling 2").success();
    assert!(stopped.stderr.contains(cause), "{stopped:?}");
    assert_eq!(runs.status("r")["stopped_by"], cause);
    assert!(runs.ask(&["status", "r"]).stdout.contains(cause));
    assert!(runs.ask(&["wait", "r", "--strict"]).success().stderr.contains(cause));

    let cause = "the fail rule `val_loss>0.42 after 2` was met by val_loss=0.45";
    let failed = run_with("--fail", "val_loss>0.42 after 2");
    assert_eq!((failed.code, failed.stderr), (70, format!("trialtap: {cause}\n")));
    let json = runs.status("r");
    assert_eq!((&json["state"], &json["exit_code"]), (&json!("failed"), &json!(70)));
    assert_eq!(
        (finding_codes(&json), &json["findings"][0]["message"]),
        (vec!["FailRuleMet"], &json!(cause))
    );

    let late = runs.ask(&["run", "--dir", "r", "--fail", "a=nan", "--", "echo", "a=nan"]);
    assert_eq!((late.code, runs.ask(&["wait", "r"]).code), (70, 1));
    let script = "trap 'echo a=nan; exit 0' TERM; echo a=0; sleep 600 & wait";
    runs.add("r", &["--stop", "a<1", "--fail", "a=nan"], script, &[]);
    assert_eq!(runs.status("r")["exit_code"], 70);
    runs.add("r", &["--stop", "a<1"], "echo a=0.5; printf a=0.4; exec sleep 600", &[]);
    assert!(runs.ask(&["wait", "r", "--strict"]).success().stderr.contains("last digits"));
    let script = "trap 'sleep 3; exit 0' TERM; echo a=0; sleep 600 & wait";
    runs.add("r", &["--stop", "a<1", "--fail", "silent 2s"], script, &[]);
    assert_eq!(runs.status("r")["state"], "stopped");
    let invalid = run_with("--fail", "silent soon");
    assert!(invalid.code == 2 && invalid.stderr.contains("at character 8"), "{invalid:?}");
}

#[test]
fn a_running_run_shows_its_progress_and_its_last_signs_everywhere() {
    let runs = Runs::new();
    let script = "echo Epoch 1/1000 loss=0.9; until [ -e go ]; do sleep 0.1; done; sleep 2; \
                  echo Epoch 2/1000 loss=0.8; exec sleep 600";
    let mut command = runs.command(&["run", "--dir", "r", "--", "sh", "-c", script]);
    let running = Background::start(command.stdout(Stdio::null()));
    let await_status = |test: fn(&Value) -> bool| {
        let ask = || runs.ask(&["status", "r", "-o", "json"]).stdout.parse::<Value>().ok();
        eventually("the status", 60, || ask().filter(test))
    };
    let early = await_status(|it| it["progress"].is_object());
    assert_eq!(early["progress"], json!({"percent": 0}));
    fs::write(runs.path("go"), "").unwrap();
    let later = await_status(|it| it["progress"]["remaining_seconds"].is_u64());
    assert!(later["progress"]["remaining_seconds"].as_u64() > Some(1500), "{later}");
    assert!(later["last_output_at"].as_str() > early["last_output_at"].as_str());

    let text = runs.ask(&["status", "r"]).stdout;
    for part in ["progress    0% (epoch 2/1000), about ", "\nlast line   ", "s ago\nlast value  "] {
        assert!(text.contains(part), "{text}");
    }
    let waited = runs.ask(&["wait", "r", "--timeout", "1s"]).stderr;
    assert_eq!(waited.matches("progress: 0% (epoch 2/1000), about ").count(), 1, "{waited}");
    for (format, part) in [("table", " left"), ("html", " left)"), ("csv", "remaining_seconds")] {
        let compared = runs.ask(&["compare", "r", "-o", format]).success().stdout;
        assert!(compared.contains(part), "{compared}");
    }
    running.signal(nix::sys::signal::Signal::SIGTERM);
    await_status(|it| it["state"] == "failed" && it["progress"] == json!({"percent": 0}));
}

/// Two samples are there to show a last report that is not finite, and so are not healthy.
#[test]
fn no_healthy_log_among_the_fixtures_diverges_or_stalls() {
    let mut logs = Vec::new();
    for file in ["logs.json", "layouts.json"] {
        let cases: Value =
            fs::read_to_string(repo("tests/fixtures").join(file)).unwrap().parse().unwrap();
        for case in cases.as_array().unwrap() {
            let text = |field: &str| case[field].as_str().unwrap().to_owned();
            let names: Vec<String> = serde_json::from_value(case["metrics"].clone()).unwrap();
            let filters: Vec<String> =
                serde_json::from_value(case["filters"].clone()).unwrap_or_default();
            let mut flags = vec![
                format!("--format={}", text("format")),
                format!("--metrics={}", names.join(",")),
            ];
            flags.extend(filters.iter().map(|filter| format!("--filter={filter}")));
            logs.push((text("id"), text("input").into_bytes(), Vec::new()));
            logs.push((text("id"), text("input").into_bytes(), flags));
        }
    }
    for folder in fs::read_dir(repo("tests/fixtures/trainers")).unwrap().map(Result::unwrap) {
        if let Ok(log) = fs::read(folder.path().join("output.log")) {
            logs.push((folder.file_name().display().to_string(), log, Vec::new()));
        }
    }
    assert!(logs.len() > 170, "{}", logs.len());

    let runs = Runs::new();
    for (number, (id, log, flags)) in logs.into_iter().enumerate() {
        fs::write(runs.path("log"), log).unwrap();
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        runs.add(&number.to_string(), &flags, "cat log", &[]);
        let json = runs.status(&number.to_string());
        assert_eq!(json["state"], "succeeded", "{id}");
        assert!(!finding_codes(&json).contains(&"Stalled"), "{id}: {json}");
        let has_diverged = finding_codes(&json).contains(&"Diverged");
        let must_diverge = id == "not-a-number" || id == "only-nan";
        assert!(!json.to_string().contains(r#""cause":"#), "{id}: {json}");
        for code in
            ["ErrorInOutput", "SeveralTrainings", "CpuThrottled", "MemoryNearLimit", "GpuIdle"]
        {
            assert!(!finding_codes(&json).contains(&code), "{id}: {json}");
        }
        assert_eq!(has_diverged, must_diverge, "{id}: {json}");
    }
}
