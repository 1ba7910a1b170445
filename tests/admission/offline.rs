//! `trialtap inject`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, repo, run_with_input, trialtap};
use crate::webhook::{annotated, merged, pod};

fn inject(input: &str, flags: &[&str]) -> Ran {
    run_with_input(trialtap(&["inject", "-"]).args(flags), input.as_bytes())
}

fn fixture(name: &str) -> String {
    fs::read_to_string(repo("tests/fixtures").join(name)).unwrap()
}

#[test]
fn its_own_output_is_left_as_it_is() {
    let once = inject(&fixture("manifests/workloads.yaml"), &[]).success().stdout;
    let twice = inject(&once, &[]).success();
    assert_eq!(twice.stdout, once);
    assert_eq!(twice.stderr.matches("[already_injected]").count(), 2, "{}", twice.stderr);
    assert_eq!(inject(&once, &["-o", "patch"]).stdout, "[]\n[]\n[]\n");
    assert_eq!(inject(&once, &["-o", "diff"]).stdout, "");
}

#[test]
fn yaml_keeps_every_word() {
    let long = "word  ".repeat(60);
    let words = [
        "",
        " a ",
        "yes",
        "n",
        "off",
        "~",
        "null",
        "010",
        "0x1f",
        "1_000",
        "1e3",
        ".5",
        "1:20",
        "2026-01-02",
        "a: b",
        "- a",
        "# a",
        "a #b",
        "*a",
        "<<",
        "a\n",
        "a\n\n",
        " a\n b",
        "\n",
        "a\r\nb",
        "a \nb",
        "\ta\n",
        "\u{1b}[0m",
        "é\u{85}\u{2028}",
        &long,
    ];
    let yaml = inject(&pod(&[], json!({"args": words}), json!({})).to_string(), &[]).success().stdout;
    assert_eq!(inject(&yaml, &["-o", "json"]).json()["spec"]["containers"][0]["args"], json!(words), "{yaml}");
}

#[test]
fn the_patch_of_a_trials_job_applies_to_the_document() {
    let mut job = fixture("reviews/trial-job.json").parse::<Value>().unwrap()["request"]["object"].take();
    job = merged(job, json!({"spec": {"template": {"metadata": null}}}));
    let objects = repo("tests/fixtures/objects");
    let output =
        |form| inject(&job.to_string(), &["--objects", objects.to_str().unwrap(), "-o", form]).success().json();
    let (patch, after) = (output("patch"), output("json"));
    json_patch::patch(&mut job, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
    assert_eq!(job, after);
    assert_eq!(job["spec"]["podReplacementPolicy"], "Failed");
    assert_eq!(job["spec"]["template"]["spec"]["initContainers"][0]["name"], "metrics-logger-and-collector");
}

#[test]
fn after_a_denial_nothing_is_printed() {
    let ran = inject(&json!([annotated(&[]), annotated(&[("container", "\u{1b}[2J")])]).to_string(), &[]);
    assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
    assert!(ran.stderr.starts_with("denied: pod/p: annotation") && !ran.stderr.contains('\u{1b}'), "{ran:?}");
}

#[test]
fn mistakes_are_named() {
    let job = fixture("manifests/job.yaml");
    let cases = [
        (job.replace(r#""true""#, "true"), 1, r#"expected a string, at `"#),
        (job.replace("-c]", "-c, 5]"), 1, r#""-c",5"#),
        (job.replace(r#""true""#, r#""yes""#), 0, "has no label"),
        (job.replace("  name: mnist", "\tname: [mnist"), 1, "line 4"),
        (String::new(), 1, "no object"),
    ];
    for (input, code, cause) in cases {
        let ran = inject(&input, &[]);
        assert!(ran.code == code && ran.stderr.contains(cause), "{ran:?}");
    }
    for flag in ["--sidecar-memory=64MB", "--db-manager=http://db:1", "--delivery-timeout=0", "--image="] {
        assert_eq!(inject(&job, &[flag]).code, 2, "{flag}");
    }
}
