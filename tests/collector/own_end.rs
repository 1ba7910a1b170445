//! A sidecar that may end by itself does so only when the kubelet can't start it again.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::Rig;
use crate::support::{Background, free_port, run};

fn start_collector(rig: &Rig) -> Background {
    let log = std::fs::File::create(rig.path("log")).unwrap();
    Background::start(rig.collector().env("TRIALTAP_END_WITH_LAUNCHER", "true").stdout(log))
}

/// A collector that ends by itself does so well within two seconds.
#[track_caller]
fn assert_waits_for_term(rig: &Rig, mut collector: Background) {
    rig.await_file("run/1/done");
    sleep(Duration::from_secs(2));
    assert_eq!(collector.0.try_wait().unwrap(), None);
    assert_eq!(rig.end(collector)["metrics"]["loss"]["latest"], "1");
}

#[test]
fn it_ends_after_the_launcher_with_the_whole_result_however_the_command_ends() {
    for (ending, outcome) in [("true", "succeeded"), ("exit 3", "failed")] {
        let rig = Rig::new(json!({}));
        let mut collector = start_collector(&rig);
        run(&mut rig.shell(&format!("echo loss=2; sleep 0.3; echo loss=1; {ending}")));
        assert_eq!(collector.wait(60), 0);
        assert_eq!(rig.logged("loss"), ["2", "1"]);
        assert_eq!(rig.message()["outcome"], outcome);
    }
}

#[test]
fn it_stays_unless_it_is_allowed_to_end() {
    let rig = Rig::new(json!({}));
    let collector = Background::start(rig.collector().env("TRIALTAP_END_WITH_LAUNCHER", "false"));
    run(&mut rig.shell("echo loss=1")).success();
    assert_waits_for_term(&rig, collector);
}

#[test]
fn it_stays_while_a_process_outlives_the_command() {
    let rig = Rig::new(json!({}));
    let collector = start_collector(&rig);
    run(&mut rig.shell("sleep 5 >/dev/null 2>&1 & echo loss=1")).success();
    assert_waits_for_term(&rig, collector);
}

#[test]
fn it_stays_while_the_launcher_lives() {
    let rig = Rig::new(json!({}));
    let launcher = Background::start(&mut rig.shell("echo loss=1"));
    rig.await_file("run/1/exit");
    launcher.signal(Signal::SIGSTOP);
    assert_waits_for_term(&rig, start_collector(&rig));
}

#[test]
fn it_stays_when_a_destination_lacks_values() {
    let rig = Rig::new(json!({"mlflow": {"url": format!("http://127.0.0.1:{}", free_port())}}));
    let collector = start_collector(&rig);
    run(&mut rig.shell("echo loss=1")).success();
    assert_waits_for_term(&rig, collector);
}

#[test]
fn once_restarted_it_stays_so_that_it_is_restarted_no_more() {
    let rig = Rig::new(json!({}));
    let mut collector = start_collector(&rig);
    run(&mut rig.shell("echo loss=1")).success();
    assert_eq!(collector.wait(60), 0);
    assert_waits_for_term(&rig, start_collector(&rig));
}
