//! Each way to get trialtap, tried as a user would. `make test-dist` makes the files and runs these.
#![allow(clippy::unwrap_used)]

#[path = "../support/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use server::Server;
use support::{Ran, repo, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist() -> PathBuf {
    std::env::var_os("DIST").expect("DIST is not set: use `make test-dist`").into()
}

/// Runs a script in `dir`. It has `$DIST`, `$VERSION`, `$REPO`, and `$ARCH` as Kubernetes names it.
#[track_caller]
fn shell(dir: &Path, script: &str) -> Ran {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let mut bash = Command::new("bash");
    bash.args(["-ec", script]).current_dir(dir).env("DIST", dist()).env("REPO", repo(""));
    run(bash.envs([("VERSION", VERSION), ("ARCH", arch)])).success()
}

/// Asserts that the programs in this directory can run, compare and serve, also through kubectl.
fn assert_work(programs: &Path) {
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        "export PATH={}:$PATH
        for lr in 1 2; do trialtap run --dir runs/$lr -- sh -c 'echo loss=0.$1' sh $lr --lr $lr; done
        trialtap-launch --dir launched -- echo as written
        trialtap compare runs
        kubectl trialtap status runs/2
        kubectl trialtap status --help",
        programs.display()
    );
    let printed = shell(dir.path(), &script).stdout;
    for part in ["as written", "* best: 1", "runs/2  succeeded", "Usage: kubectl trialtap status"] {
        assert!(printed.contains(part), "{part}: {printed}");
    }
    let server = Server::start_command(Command::new(programs.join("trialtap")).arg("serve"));
    let review = fs::read_to_string(repo("tests/fixtures/reviews/pod-bash-c.json")).unwrap();
    assert_eq!(server.post("/mutate-pod", &review).json()["response"]["patchType"], "JSONPatch");
}

#[test]
#[ignore = "needs the release's files: run `make test-dist`"]
fn the_wheel_works_in_a_new_virtual_environment() {
    let dir = tempfile::tempdir().unwrap();
    let install =
        "python3 -m venv venv; venv/bin/pip install --no-index --find-links $DIST trialtap";
    shell(dir.path(), install);
    assert_work(&dir.path().join("venv/bin"));
}

#[test]
#[ignore = "needs the release's files: run `make test-dist`"]
fn the_archives_programs_are_static_and_work() {
    let dir = tempfile::tempdir().unwrap();
    shell(dir.path(), "tar -xf $DIST/trialtap-$VERSION-linux-$ARCH.tar.gz --strip-components 1");
    let headers = shell(dir.path(), "readelf --program-headers *trialtap*").stdout;
    assert!(headers.contains("LOAD") && !headers.contains("INTERP"), "{headers}");
    assert!(dir.path().join("completions/_trialtap").is_file());
    assert_work(dir.path());
}

/// This installs the last commit, and not the working tree. A debug build in the tests' own
/// target directory finds its dependencies built, which spares minutes.
#[test]
#[ignore = "builds for a minute: run `make test-dist`"]
fn cargo_install_from_a_git_url_works() {
    let dir = tempfile::tempdir().unwrap();
    let install = "cargo install --locked --git file://$REPO --root . --debug --target-dir";
    shell(dir.path(), &format!("{install} {}/..", env!("CARGO_TARGET_TMPDIR")));
    assert_work(&dir.path().join("bin"));
}

#[test]
#[ignore = "needs the release's files: run `make test-dist`"]
fn the_packed_chart_runs_the_packed_image() {
    let manifest =
        shell(&dist(), "tar -xOf trialtap-$VERSION-image-$ARCH.tar manifest.json").json();
    let image = manifest[0]["RepoTags"][0].as_str().unwrap();
    let objects = shell(&dist(), "helm template trialtap trialtap-$VERSION.tgz").stdout;
    assert!(objects.contains(&format!(" image: \"{image}\"")), "{image}: {objects}");
}

#[test]
#[ignore = "needs the release's files: run `make test-dist`"]
fn every_file_has_its_checksum() {
    let checked = shell(&dist(), "sha256sum --check SHA256SUMS").stdout;
    assert_eq!(checked.lines().count(), fs::read_dir(dist()).unwrap().count() - 1);
}
