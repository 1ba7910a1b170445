//! The parts of a release that need no tool to test.

use std::fs;
use std::process::Command;

use crate::support::{repo, run, trialtap};
use crate::{captures, help};

#[test]
fn the_chart_and_the_makefile_have_this_version() {
    let read = |file| fs::read_to_string(repo(file)).unwrap();
    let mut versions =
        captures(r"(?m)^(?:version|appVersion): (\S+)", &read("manifests/chart/Chart.yaml"));
    versions.extend(captures(r"IMAGE \?= \S+:(\S+)", &read("Makefile")));
    assert_eq!(versions, [env!("CARGO_PKG_VERSION"); 3]);
}

#[test]
fn a_static_build_is_refused_with_a_glibc_before_2_34() {
    let headers = tempfile::tempdir().unwrap();
    for (minor, is_refused) in [(28, true), (33, true), (34, false)] {
        fs::write(headers.path().join("limits.h"), format!("#define __GLIBC_MINOR__ {minor}\n"))
            .unwrap();
        let ran =
            run(Command::new(repo("release/check-glibc")).args(["cc", "-I"]).arg(headers.path()));
        assert_eq!(ran.code, i32::from(is_refused), "{ran:?}");
        assert_eq!(ran.stderr.contains("resolve no host name"), is_refused, "{ran:?}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(&mut trialtap(&["completions", "bash"])).success().stdout;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    for (typed, expected) in [("exp", "export\n"), ("run --sto", "--stop\n")] {
        let complete = format!(
            r#"source "$0"; COMP_WORDS=(trialtap {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _trialtap trialtap "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[0]}}""#
        );
        let ran = run(Command::new("bash").args(["-c", &complete]).arg(file.path()));
        assert_eq!(ran.success().stdout, expected);
    }
}

#[test]
fn the_kubectl_plugin_passes_on_words_and_status_and_says_when_it_is_alone() {
    let plugin = env!("CARGO_BIN_EXE_kubectl-trialtap");
    let dir = tempfile::tempdir().unwrap();
    let words = ["run", "--dir", "run", "--", "sh", "-c", "echo \"$0\"; exit 3", "a b"];
    let ran = run(Command::new(plugin).args(words).current_dir(&dir));
    assert_eq!((ran.code, &*ran.stdout), (3, "a b\n"));

    let ran =
        run(Command::new("sh").args(["-c", "cp \"$0\" alone; ./alone", plugin]).current_dir(&dir));
    assert!(
        ran.code == 1 && ran.stderr.contains("keep trialtap and kubectl-trialtap together"),
        "{ran:?}"
    );
}

#[test]
fn the_chart_knows_every_variable_of_serve() {
    let checks = fs::read_to_string(repo("manifests/chart/templates/_checks.tpl")).unwrap();
    let variables = |text| std::collections::BTreeSet::from_iter(captures(r"(TRIALTAP_\w+)", text));
    assert_eq!(variables(&checks), variables(&help(&["serve"])));
}
