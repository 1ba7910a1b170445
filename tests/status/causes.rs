//! The causes of real PyTorch failures, from their output played again, and `trialtap logs`.

use std::fs;

use serde_json::{Value, json};

use crate::runs::Runs;
use crate::support::{finding_codes, repo, run};

#[test]
fn each_real_failure_has_one_finding_that_leads_with_its_cause_and_its_rank() {
    let runs = Runs::new();
    for (log, cause, rank, lead) in [
        ("hang", json!("timeout"), json!(1), "rank 1 hung, and rank 0 timed out waiting for it: `"),
        (
            "raise",
            json!("exception"),
            json!(1),
            "rank 1 raised an exception (in next_batch, train.py:",
        ),
        ("shm", json!("shared_memory"), json!(1), "/dev/shm, which holds "),
        ("disk", json!("disk_full"), json!(1), ""),
        // Here the kernel has counted no kill, so a lack of memory would be a guess.
        ("memory", Value::Null, json!(1), "rank 1 was ended by signal 9: `"),
        (
            "raise-other-pod",
            json!("lost_peer"),
            Value::Null,
            "rank 0 lost its connection to another",
        ),
    ] {
        let path = repo(&format!("tests/fixtures/failures/{log}.log"));
        runs.add(log, &[], "cat $1; exit 1", &[path.to_str().unwrap()]);
        let status = runs.status(log);
        let finding = &status["findings"][0];
        assert_eq!(finding_codes(&status), ["CommandFailed"]);
        assert_eq!((&finding["cause"], &finding["rank"]), (&cause, &rank), "{finding:#}");
        let message = finding["message"].as_str().unwrap();
        assert!(message.starts_with(lead), "{message}");
        let page = runs.ask(&["compare", log, "-o", "html"]).stdout;
        assert!(page.contains(&message[..30]), "{log}");

        // Behind `tee` the status is lost, and the cause is not.
        runs.add(log, &[], "cat $1 | cat", &[path.to_str().unwrap()]);
        let finding = &runs.status(log)["findings"][0];
        assert_eq!(
            (&finding["code"], &finding["cause"]),
            (&json!("ErrorInOutput"), &cause),
            "{log}"
        );
    }
}

#[test]
fn a_rank_that_exits_with_a_code_of_its_own_is_named() {
    let (runs, log) = (Runs::new(), repo("tests/fixtures/failures/memory.log"));
    runs.add("r", &[], "sed 's/: -9 /: 3 /' $1; exit 1", &[log.to_str().unwrap()]);
    let finding = &runs.status("r")["findings"][0];
    assert!(finding["message"].as_str().unwrap().starts_with("rank 1 exited with code 3"));
    assert_eq!(finding["rank"], 1);
}

#[test]
fn a_failure_with_no_sign_of_its_cause_gets_none() {
    let runs = Runs::new();
    runs.add("r", &[], "echo CUDA out of memory, trying less; echo step 1 loss=1; exit 2", &[]);
    let last_output = ["CUDA out of memory, trying less", "step 1 loss=1"];
    let message = "the command exited with code 2";
    assert_eq!(
        runs.status("r")["findings"],
        json!([{"code": "CommandFailed", "message": message, "last_output": last_output}])
    );
}

#[test]
fn logs_gives_the_start_and_the_end_masked_and_says_what_it_left_out() {
    let runs = Runs::new();
    let script = r"echo start $HF_TOKEN; printf 'password=\033[1mhunter2x\033[0m\n'
        seq 400000; for n in 1 50; do printf '\r%s%%|#|' $n; done; printf '\r100%%|##|\nno end'";
    let mut command = runs.command(&["run", "--dir", "r", "--", "sh", "-c", script]);
    run(command.env("HF_TOKEN", "abcdefgh12345678")).success();
    let logs = runs.ask(&["logs", "r"]).success();
    assert!(logs.stdout.starts_with("start ***\npassword=***\n1\n2\n"), "{:.99}", logs.stdout);
    assert!(logs.stdout.ends_with("\n400000\n100%|##|\nno end\n") && logs.stderr.is_empty());
    assert!(logs.stdout.contains("\n[trialtap: 1.6 MiB of output left out here]\n"));
    assert!(fs::metadata(runs.path("r/1/output")).unwrap().len() < (1 << 20) + 200);

    runs.add("two", &[], "echo first; exit 1", &[]);
    runs.add("two", &[], "echo second", &[]);
    let both = "==> two, attempt 1 <==\nfirst\n==> two, attempt 2 <==\nsecond\n";
    assert_eq!(runs.ask(&["logs", "two"]).success().stdout, both);

    fs::write(runs.path("two/1/output"), "damaged").unwrap();
    let damaged = runs.ask(&["logs", "two"]);
    assert!(damaged.stdout.ends_with("second\n") && damaged.stderr.contains("is damaged"));
    fs::remove_file(runs.path("r/1/output")).unwrap();
    let absent = runs.ask(&["logs", "r"]);
    assert!(absent.stderr.contains("no output was kept"), "{absent:?}");
    assert_eq!([damaged.code, absent.code, runs.ask(&["logs", "nowhere"]).code], [1; 3]);
}
