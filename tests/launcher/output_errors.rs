//! Output that can't be passed on.

use serde_json::json;

use crate::rig::{Rig, finding};
use crate::support::{Ran, TRIALTAP, run};

/// `trialtap run` in a shell, with a redirection after it.
fn redirected(rig: &Rig, script: &str, redirection: &str) -> Ran {
    let line = format!("\"$0\" run --dir run -- sh -c \"$1\" {redirection}");
    run(&mut rig.command(&["sh", "-c", &line, TRIALTAP, script]))
}

#[test]
fn a_full_device_fails_a_good_run_and_is_named() {
    let rig = Rig::new(json!({}));
    let ran = redirected(&rig, "echo loss=1", ">/dev/full");
    assert!(ran.code == 125 && ran.stderr.contains("No space left on device"), "{ran:?}");
    let status = run(&mut rig.command(&[TRIALTAP, "status", "run", "-o", "json"])).json();
    assert_eq!(
        (&status["state"], &status["metrics"]["loss"]["latest"]),
        (&json!("failed"), &json!("1"))
    );
    assert!(
        finding(&status, "OutputFailed").unwrap().contains("No space left on device"),
        "{status}"
    );
}

#[test]
fn the_same_goes_for_standard_error_and_a_failed_command_keeps_its_status() {
    let rig = Rig::new(json!({}));
    assert_eq!(redirected(&rig, "echo loss=1 >&2", "2>/dev/full").code, 125);
    assert_eq!(redirected(&rig, "echo loss=1; exit 3", ">/dev/full").code, 3);
    assert_eq!(
        redirected(&rig, "echo loss=1 >&2", ">/dev/full").code,
        0,
        "nothing was written to the device"
    );
}

#[test]
fn run_says_that_a_background_job_can_print_no_more() {
    let rig = Rig::new(json!({}));
    let job = "while kill -0 $PPID 2>/dev/null; do sleep 0.05; done; echo late; : >lived";
    let ran = redirected(&rig, &format!("({job}) & echo loss=1"), "").success();
    assert!(
        ran.stderr.contains("can't print any more") && ran.stderr.contains("Redirect its output"),
        "{ran:?}"
    );

    let ran = redirected(&rig, &format!("({job}) >job.log 2>&1 & echo loss=1"), "").success();
    assert_eq!(ran.stderr, "");
    rig.await_file("lived");
}
