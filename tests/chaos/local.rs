//! The launcher and the collector as processes on the node.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::{Rig, finding};
use crate::support::{Background, run};
use crate::training::{Training, Verdict};
use crate::{SmallDisk, series, setting};

fn runs() -> u64 {
    setting("CHAOS_RUNS", 60)
}

/// Runs the command while `disturb` has its way with the collector, and gives back one that is to
/// finish the job.
fn beside(
    rig: &Rig,
    training: &Training,
    disturb: impl FnOnce(Background) -> Background,
) -> Verdict {
    let collector = rig.start_collector();
    let (ran, collector) = std::thread::scope(|scope| {
        let launcher =
            scope.spawn(|| run(&mut rig.launcher(&[], &["bash", "-c", &training.script(0.03)])));
        let collector = disturb(collector);
        (launcher.join().unwrap(), collector)
    });
    training.judge(&ran, &rig.end(collector))
}

fn kill_at_random(rig: &Rig, training: &Training, mut collector: Background) -> Background {
    for moment in training.moments(Duration::from_millis(250)).take(8) {
        std::thread::sleep(moment);
        drop(collector);
        collector = rig.start_collector();
    }
    collector
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_collector_is_killed() {
    series("process: collector killed 8 times", runs(), 4, |training| {
        let rig = Rig::new(json!({"metrics": ["loss"]}));
        let verdict = beside(&rig, training, |collector| kill_at_random(&rig, training, collector));
        assert_eq!(verdict, Verdict::Exact, "seed {}", training.seed);
        verdict
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_collector_is_frozen() {
    series("process: collector frozen for up to 8 s", runs(), 12, |training| {
        beside(&Rig::new(json!({"metrics": ["loss"]})), training, |collector| {
            let moments: Vec<_> = training.moments(Duration::from_secs(1)).take(2).collect();
            std::thread::sleep(moments[0]);
            collector.signal(Signal::SIGSTOP);
            std::thread::sleep(moments[1] * 8);
            collector.signal(Signal::SIGCONT);
            collector
        })
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn the_disk_is_full() {
    series("process: disk full, every second collector also killed", runs(), 4, |training| {
        let rig = Rig::new(json!({"metrics": ["loss"]}));
        std::fs::create_dir(rig.path("run")).unwrap();
        let _disk = SmallDisk::mount(
            &rig.path("run"),
            fastrand::Rng::with_seed(training.seed).u64(32 << 10..1 << 20),
        );
        let kills = training.seed % 2 == 0;
        beside(&rig, training, |collector| {
            if kills { kill_at_random(&rig, training, collector) } else { collector }
        })
        .with_gap()
    });
}

#[test]
#[ignore = "needs a cluster: run `make chaos`"]
fn on_a_small_disk_the_record_gives_way_to_the_spool() {
    let rig = Rig::new(json!({}));
    std::fs::create_dir(rig.path("run")).unwrap();
    let _disk = SmallDisk::mount(&rig.path("run"), 12 << 20);
    let collector = rig.start_collector();
    let script = "for burst in $(seq 100); do seq -f loss=%0200.0f 1000; sleep 0.05; done";
    run(&mut rig.shell(script)).success();
    let summary = rig.end(collector);
    assert_eq!(summary["metrics"]["loss"]["count"], 100_000);
    assert!(finding(&summary, "RecordThinned").unwrap().contains("nearly full"), "{summary}");
    assert_eq!(finding(&summary, "OutputDropped"), None);
}
