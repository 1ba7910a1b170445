//! Byte-order marks and UTF-16: a file that a person hands over is decoded, and output is not.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::{pairs, scan};
use crate::support::{repo, run, run_with_input, trialtap};

/// The text as Windows tools save it: UTF-8 and both kinds of UTF-16, each with its mark.
fn with_marks(text: &str) -> [Vec<u8>; 3] {
    let marked = format!("\u{feff}{text}");
    [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ]
}

fn saved(directory: &TempDir, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join("saved");
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn scan_reads_a_marked_file_from_its_path_or_from_stdin() {
    let directory = TempDir::new().unwrap();
    // The long line crosses the decoder's buffer, perhaps in the middle of a surrogate pair.
    let long = format!("上 {}\r\nloss=0.5\r\n损失=2", "🔥".repeat(10_000));
    for (flags, text, expected) in [
        (&["--metrics", "loss,损失"][..], long.as_str(), "loss=0.5 损失=2"),
        (&["--format", "json"], " {\"\\u635f\\u5931\": \" 2 \", \"loss\": 3}\r\n", "损失=2 loss=3"),
        (&["--filter", "^(.*):(.*)$"], " a b : c d \n", "a b=c d"),
    ] {
        for bytes in with_marks(text) {
            let path = saved(&directory, &bytes);
            let from_path = scan(&[&[path.to_str().unwrap()], flags].concat(), "");
            let from_stdin = scan(&[&["-"], flags].concat(), &bytes);
            for ran in [from_path, from_stdin] {
                assert_eq!((pairs(&ran).join(" "), ran.stderr.as_str()), (expected.into(), ""));
            }
        }
    }
}

#[test]
fn scan_names_the_cause_for_utf16_with_no_mark() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = "loss=0.5\r\n".encode_utf16().flat_map(to_bytes).collect();
        let ran = scan(&["-"], bytes);
        assert!(ran.code == 1 && ran.stdout.is_empty() && ran.stderr.contains("UTF-16"), "{ran:?}");
    }
}

#[test]
fn inject_reads_a_marked_file_as_it_reads_a_plain_one() {
    let directory = TempDir::new().unwrap();
    let inject = |bytes: &[u8]| run(trialtap(&["inject"]).arg(saved(&directory, bytes)));
    let text = std::fs::read_to_string(repo("tests/fixtures/manifests/job.yaml")).unwrap();
    let plain = inject(text.as_bytes()).success();
    assert!(plain.stdout.contains("/trialtap/launch"), "{plain:?}");
    for bytes in with_marks(&text) {
        assert_eq!(inject(&bytes), plain);
    }
}

#[test]
fn doctor_reads_a_marked_file_as_it_reads_a_plain_one() {
    let container = json!({"name": "train", "image": "train:1", "command": ["python", "é.py"]});
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod}});
    let experiment = json!({
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"name": "saved-on-windows"},
        "spec": {
            "objective": {"type": "minimize", "objectiveMetricName": "loss"},
            "trialTemplate": {"primaryContainerName": "train", "trialSpec": job},
        },
    });
    let doctor = |bytes: &[u8]| run_with_input(&mut trialtap(&["doctor", "-"]), bytes);
    let plain = doctor(experiment.to_string().as_bytes()).success();
    assert!(plain.stdout.contains("saved-on-windows"), "{plain:?}");
    for bytes in with_marks(&experiment.to_string()) {
        assert_eq!(doctor(&bytes), plain);
    }
}

#[test]
fn a_commands_output_is_never_taken_for_utf16() {
    let directory = TempDir::new().unwrap();
    let run_on = |output: &[u8]| {
        let mut command = trialtap(&["run", "--metrics", "loss", "--dir"]);
        command.arg(directory.path().join("run")).args(["--", "cat"]);
        run(command.arg(saved(&directory, output))).success().stderr
    };
    assert_eq!(run_on(b"\xff\xfea\0b\0c\0\nloss=1\n"), "");
    let [utf16, ..] = with_marks("loss=1\n");
    let message = run_on(&utf16);
    assert!(message.contains("no value") && message.contains("UTF-16"), "{message}");
}
