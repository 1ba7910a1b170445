//! The export in pandas, and the page of `compare` in Chromium.

use std::process::Stdio;

use tempfile::TempDir;

use crate::support::{python, repo, run, trialtap};

const MARKUP: &str = "</script><img src=x onerror=alert(1)>";

/// Three runs in `runs`, as the scripts in results/ expect them.
fn three_runs() -> TempDir {
    let folder = TempDir::new().unwrap();
    let curve = |scale: &str| {
        format!(
            r#"seq 5000 | awk '{{ print "step", $1, "loss=" ($1 == 3333 ? 77 : {scale} / $1), "gain=" (-$1 / 8) }}'"#
        )
    };
    for (name, rate, tag, script) in [
        ("fast", "1e-1", MARKUP, curve("2")),
        ("slow", "0.02", "=1+1", curve("5")),
        (
            "broken",
            "3",
            "x",
            "echo step 1 loss=0.00001; echo 'ValueError: <b>boom</b>'; exit 1".into(),
        ),
    ] {
        let mut command =
            trialtap(&["run", "--dir", &format!("runs/{name}"), "--metrics", "loss,gain"]);
        command.args(["--", "sh", "-c", &script, "sh", "--lr", rate, "--tag", tag]);
        let output = std::fs::File::create(folder.path().join(format!("{name}.out"))).unwrap();
        command.current_dir(&folder).stdout(output).stderr(Stdio::null()).status().unwrap();
    }
    folder
}

fn save(folder: &TempDir, args: &[&str], file: &str) {
    let printed = run(trialtap(args).arg("runs").current_dir(folder)).success().stdout;
    std::fs::write(folder.path().join(file), printed).unwrap();
}

fn check(folder: &TempDir, script: &str) {
    run(python().arg(repo("tests/interop/results").join(script)).current_dir(folder)).success();
}

#[test]
#[ignore = "needs Python's packages: run `make interop`"]
fn pandas_reads_the_export_with_no_options() {
    let folder = three_runs();
    save(&folder, &["export"], "values.csv");
    save(&folder, &["export", "-o", "jsonl"], "values.jsonl");
    save(&folder, &["compare", "-o", "csv"], "runs.csv");
    check(&folder, "frames.py");
}

#[test]
#[ignore = "needs Chromium: run `make interop`"]
fn the_page_works_in_a_browser_and_loads_nothing() {
    let folder = three_runs();
    save(&folder, &["compare", "-o", "html"], "page.html");
    check(&folder, "page.py");
}

#[test]
#[ignore = "needs Python: run `make interop`"]
fn the_tutorials_commands_print_what_it_shows() {
    let dir = tempfile::tempdir().unwrap();
    crate::tutorial::follow(1..=5, dir.path());
    let read = |name| std::fs::read_to_string(dir.path().join("runs").join(name)).unwrap();
    assert!(read("sweep.html").contains("lr-0.003"));
    assert_eq!(read("sweep.csv").lines().count(), 1 + 4 * 30 * 2);
}
