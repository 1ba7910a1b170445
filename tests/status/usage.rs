//! Usage and the rule `gpu idle`, on real local runs with a stand-in for `nvidia-smi`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{Ran, finding_codes, run};

const BUSY: &str = "0, GPU-a, 97, 61440, 81559, 612.34, 700.00, NVIDIA H100 80GB HBM3";
const IDLE: &str = "0, GPU-a, 0, 61440, 81559, 70.10, 700.00, NVIDIA H100 80GB HBM3";
const MIG: &str =
    "1, GPU-b, [N/A], [Insufficient Permissions], [Insufficient Permissions], 71.5, 700.00, H100";
const LOST: &str = "Unable to determine the device handle for GPU1: 0000:0B:00.0: Unknown Error";

/// Runs a script beside an `nvidia-smi` that is another script, and gives the run's status too.
fn beside_tool(tool: &str, flags: &[&str], script: &str) -> (Ran, Value, Runs) {
    let runs = Runs::new();
    let checks_flags = r#"[ "$1" = --format=csv,noheader,nounits ] || exit 2"#;
    fs::write(runs.path("nvidia-smi"), format!("#!/bin/sh\n{checks_flags}\n{tool}\n")).unwrap();
    fs::set_permissions(runs.path("nvidia-smi"), Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", runs.0.path().display(), std::env::var("PATH").unwrap());
    let words = [&["run", "--dir", "r"], flags, &["--", "sh", "-c", script]].concat();
    let ran = run(runs.command(&words).env("PATH", path).env_remove("CUDA_VISIBLE_DEVICES"));
    (ran, runs.status("r"), runs)
}

fn printing(lines: &[&str]) -> String {
    format!("printf '%s\\n' '{}'", lines.join("' '"))
}

/// Each case takes seconds, in which it only sleeps.
fn side_by_side<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(|| check(case)))));
}

#[test]
fn a_run_has_the_usage_of_its_own_processes_and_that_is_no_metric() {
    let script = "echo loss=1; held=$(head -c 30000000 /dev/zero | tr '\\0' x); \
                  timeout 1 sh -c 'while :; do :; done'; sleep 3";
    let (_, status, runs) = beside_tool(&printing(&[BUSY]), &[], script);
    let usage = &status["usage"];
    assert!((0.01..1.0).contains(&usage["cpu_cores"].as_f64().unwrap()), "{usage}");
    assert!((30_000_000..300_000_000).contains(&usage["memory_peak_bytes"].as_u64().unwrap()));
    for of_a_container in ["cpu_throttled_percent", "memory_limit_bytes", "shm_peak_bytes"] {
        assert_eq!(usage.get(of_a_container), None);
    }
    assert_eq!(Vec::from_iter(status["metrics"].as_object().unwrap().keys()), ["loss"]);
    assert!(finding_codes(&status).is_empty(), "{status}");

    let text = runs.ask(&["status", "r"]).stdout;
    let gpu = "1 NVIDIA H100 80GB HBM3: 97% used; memory up to 60 GiB of 79.6 GiB; 612 of 700 W";
    assert!(text.contains("\nusage       CPU 0.") && text.contains(gpu), "{text}");
    assert!(!runs.ask(&["export", "r"]).success().stdout.contains("system/"));
    for source in ["r", "r/1/log.jsonl"] {
        let rows = runs.ask(&["export", source, "--usage"]).success().stdout;
        let has = |name: &str, value: &str| {
            rows.lines().any(|row| row.contains(&format!(",1,{name},0,")) && row.ends_with(value))
        };
        assert!(has("system/gpu_0_power_usage_watts", ",612.3") && has("system/cpu_cores", ""));
        assert!(!rows.contains("loss") && !rows.contains("throttled"), "{rows}");
    }
}

#[test]
fn a_peak_of_memory_between_two_looks_counts() {
    let script = "sleep 1.3; dd if=/dev/zero of=/dev/null bs=200M count=1";
    let usage = &beside_tool("", &[], script).1["usage"];
    assert!(usage["memory_peak_bytes"].as_u64().unwrap() >= 200 << 20, "{usage}");
}

#[test]
fn a_tool_that_fails_in_any_way_costs_only_its_samples() {
    let busy = json!({
        "index": 0, "name": "NVIDIA H100 80GB HBM3", "utilization_percent": 97.0,
        "memory_peak_bytes": 61440_u64 << 20, "memory_limit_bytes": 81559_u64 << 20,
        "power_watts": 612.3, "power_limit_watts": 700.0,
    });
    let mig = json!({"index": 1, "name": "H100", "power_watts": 71.5, "power_limit_watts": 700.0});
    let cases = [
        (printing(&[BUSY, MIG]), json!([busy, mig])),
        (printing(&[BUSY, LOST]) + "; exit 15", json!([busy])),
        (
            printing(&["0, GPU-a, nan, -1, 1e99, , 900%, a, b"]),
            json!([{"index": 0, "name": "a, b"}]),
        ),
        (printing(&["Field \"x\" is not a valid field to query."]) + "; exit 2", Value::Null),
        ("head -c 999999 /dev/urandom".to_owned(), Value::Null),
        ("yes".to_owned(), Value::Null),
        ("trap '' TERM; sleep 600 & echo $! > child; wait".to_owned(), Value::Null),
    ];
    side_by_side(&cases, |(tool, gpus)| {
        let start = Instant::now();
        let (ran, status, runs) = beside_tool(tool, &[], "echo loss=1; sleep 3");
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "loss=1\n", ""), "{tool}");
        assert_eq!(&status["usage"]["gpus"], gpus, "{tool}");
        assert!(status["usage"]["cpu_cores"].is_number() && finding_codes(&status).is_empty());
        assert!(start.elapsed().as_secs() < 10, "{tool}");
        if let Ok(pid) = fs::read_to_string(runs.path("child")) {
            let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
            assert!(
                stat.map_or(true, |stat| stat.contains(") Z ")),
                "the tool has outlived the run"
            );
        }
    });
}

#[test]
fn the_rule_gpu_idle_acts_only_on_gpus_that_were_all_measured() {
    let second_idle = IDLE.replace("0, GPU-a", "1, GPU-b");
    let loses_one =
        format!("{}; mkdir seen && {}; true", printing(&[IDLE]), printing(&[&second_idle]));
    let cases = [
        (printing(&[IDLE, &second_idle]), 70, &["FailRuleMet"][..]),
        (printing(&[BUSY, &second_idle]), 0, &[]),
        (printing(&[IDLE, MIG]), 0, &["GpuUnmeasured"]),
        (printing(&[IDLE]) + "; exit 15", 0, &["GpuUnmeasured"]),
        (printing(&[IDLE, LOST]), 0, &["GpuUnmeasured"]),
        (loses_one, 0, &["GpuUnmeasured"]),
        ("exec sleep 600".to_owned(), 0, &["GpuUnmeasured"]),
    ];
    side_by_side(&cases, |(tool, code, findings)| {
        let script = "echo loss=1; exec sleep 22";
        let (ran, status, runs) = beside_tool(tool, &["--fail", "gpu idle 5s"], script);
        assert_eq!((ran.code, &*finding_codes(&status)), (*code, *findings), "{tool}: {ran:?}");
        assert_eq!(runs.ask(&["wait", "r", "--strict"]).code, i32::from(*code != 0));
        assert_eq!(ran.stderr.contains("GPU 1 is at 0% use and 70 W"), *code != 0, "{ran:?}");
    });
}

#[test]
fn usage_ends_no_silence_and_a_program_that_is_not_python_shows_its_state() {
    let script = "echo loss=1; sleep 600 | cat";
    let (ran, status, _) = beside_tool(&printing(&[BUSY]), &["--fail", "silent 3s"], script);
    assert!(status["usage"]["gpus"].is_array());
    assert_eq!(ran.code, 70);
    assert!(ran.stderr.contains("A `sleep` process is sleeping"), "{ran:?}");
    let stacks = status["findings"][0]["stacks"].as_array().unwrap();
    assert_eq!((stacks.len(), &stacks[0]["process"]["reason"]), (1, &json!("it is not Python")));

    let flags = ["--fail", "silent 2s", "--usage", "false"];
    let (ran, status, runs) = beside_tool("touch called", &flags, script);
    assert_eq!(
        (ran.code, status.get("usage"), status["findings"][0].get("stacks")),
        (70, None, None)
    );
    assert!(!runs.path("called").exists());
}

#[test]
fn a_rule_on_gpus_that_could_never_act_is_refused() {
    let runs = Runs::new();
    for (flags, hint) in [
        (&["--fail", "gpu idle 30m", "--usage", "false"][..], "needs the GPUs to be sampled"),
        (&["--stop", "gpu idle 30m"], "works only in `fail`"),
        (&["--fail", "gpu idle"], "expected only a duration"),
        (&["--fail", "gpu idle soon"], "at character 10"),
    ] {
        let ran = runs.ask(&[&["run", "--dir", "r"], flags, &["true"]].concat());
        assert!(ran.code == 2 && ran.stderr.contains(hint), "{ran:?}");
    }
    for rules in ["GPU Idle 30m or loss=nan", "loss=nan, gpu idle 1h30m", "gpu idle time>5"] {
        runs.ask(&["run", "--dir", "r", "--fail", rules, "true"]).success();
    }
}
