//! What the releases dadb726 and d03b80a left behind: run directories, finished and not, and saved
//! copies. Their own programs wrote these fixtures, so they are never regenerated.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::rig::{Rig, finding};
use crate::support::{Ran, TRIALTAP, repo, run, trialtap};

#[test]
fn a_run_directory_of_format_version_1_opens_whole() {
    let status =
        run(trialtap(&["status", "-o", "json"]).arg(repo("tests/fixtures/released/finished")))
            .json();
    assert_eq!(status["state"], "failed");
    let loss =
        ["min", "max", "latest", "count"].map(|field| status["metrics"]["loss"][field].clone());
    assert_eq!(loss, [json!("0.25"), json!("0.90"), json!("0.50"), json!(3)]);
    assert!(status["findings"].to_string().contains("ValueError: bad rate"), "{status}");
}

/// A copy of a pod whose collector was killed after two of three values. The command then ended.
fn unfinished(name: &str) -> Rig {
    let fixture = repo("tests/fixtures/released").join(name);
    let rig =
        Rig::new(serde_json::from_slice(&fs::read(fixture.join("spec.json")).unwrap()).unwrap());
    run(rig.command(&["cp", "-r"]).arg(fixture.join(".")).arg(".")).success();
    rig
}

fn status(rig: &Rig) -> Value {
    run(&mut rig.command(&[TRIALTAP, "status", "run", "-o", "json"])).json()
}

#[test]
fn an_unfinished_run_directory_opens() {
    for name in ["output", "file", "tensorboard"] {
        let before = status(&unfinished(name));
        assert_eq!(before["metrics"]["loss"]["count"], 2, "{name}");
        assert!(finding(&before, "CollectorFailed").is_some(), "{before}");
    }
}

/// Each transcript has what d03b80a printed for these runs, but for the lines that tell an age.
/// dadb726 itself had the same `status`, and no `export`, `compare`, `--strict` or saved copy.
/// `changed.txt` has the answers that differ now, each for a reason that CHANGELOG.md gives.
#[test]
fn stored_runs_give_the_same_answers_as_they_did() {
    for release in ["dadb726", "d03b80a"] {
        let directory = repo("tests/fixtures/released").join(release);
        let texts = ["transcript.txt", "changed.txt"]
            .map(|it| fs::read_to_string(directory.join(it)).unwrap());
        let blocks = texts.iter().flat_map(|text| text.split("$ trialtap ").skip(1));
        let answers: BTreeMap<_, _> = blocks.map(|block| block.split_once('\n').unwrap()).collect();
        assert!(answers.len() > 20);
        for (command, expected) in answers {
            let words: Vec<_> = command.split(' ').collect();
            let Ran { code, stdout, stderr } = run(trialtap(&words).current_dir(&directory));
            let stdout: String =
                stdout.split_inclusive('\n').filter(|line| !line.ends_with(" ago\n")).collect();
            let answer = format!("{stdout}[stderr]\n{stderr}[exit {code}]\n");
            assert_eq!(answer, expected, "{release}: {command}");
        }
    }
}
