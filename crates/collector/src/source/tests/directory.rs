use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use tempfile::TempDir;
use trialtap_rundir::access::is_event_file;

use super::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tensorboard");
const LOSSES: &str = "loss=0.9 loss=0.5 loss=1e-7";

/// The file in which tensorboardX wrote the losses.
fn events() -> Vec<u8> {
    let mut paths = fs::read_dir(FIXTURE).unwrap().map(|entry| entry.unwrap().path());
    fs::read(paths.find(|path| is_event_file(path)).unwrap()).unwrap()
}

fn watch() -> (Driven, PathBuf, TempDir) {
    let directory = TempDir::new().unwrap();
    let driven = Driven::new(Source::Directory(directory.path().to_str().unwrap().into()), "loss");
    (driven, directory.path().join("events.out.tfevents.1"), directory)
}

#[test]
fn a_name_is_a_whole_tag_perhaps_after_whole_directories() {
    for (names, expected) in [
        ("validation/epoch_accuracy", "validation/epoch_accuracy=0.625"),
        ("tensorboard/fit/train/epoch_accuracy", "tensorboard/fit/train/epoch_accuracy=0.875"),
        ("rain/epoch_accuracy,fit/epoch_accuracy,epoch,accuracy,/loss", ""),
    ] {
        assert_eq!(Driven::new(Source::Directory(FIXTURE.into()), names).finish(), expected);
    }
}

#[test]
fn a_tag_that_several_runs_have_gives_a_series_for_each() {
    let read = |names| Driven::new(Source::Directory(FIXTURE.into()), names).finish();
    assert_eq!(read("epoch_accuracy"), "epoch_accuracy=0.875 val/epoch_accuracy=0.625");
    assert_eq!(read("val/epoch_accuracy"), "val/epoch_accuracy=0.625");
}

#[test]
fn with_no_list_a_rules_name_matches_tags_as_a_listed_one_does() {
    let mut driven = Driven::new(Source::Directory(FIXTURE.into()), "")
        .with_rules("train/epoch_accuracy>0.8, loss<1");
    let pairs = driven.finish();
    assert!(
        driven.tally.verdict.calls_for_stop() && pairs.contains("fit/train/epoch_accuracy=0.875"),
        "{pairs}"
    );
    assert_eq!(driven.tally.summaries()["loss"].count, 3, "{pairs}");
}

#[test]
fn damage_anywhere_costs_one_record() {
    let (mut driven, path, _directory) = watch();
    let events = events();
    for at in 0..events.len() {
        let mut damaged = events.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        driven = Driven::new(driven.spec.reading.source().clone(), "loss");
        let read = driven.finish();
        assert!(
            read.split(' ').count() >= 2 && read.split(' ').all(|pair| LOSSES.contains(pair)),
            "{at}: {read}"
        );
        driven.assert_finding(FindingCode::InputSkipped, "damaged or unfinished event records: 1,");
    }
}

#[test]
fn an_earlier_runs_files_are_passed_over() {
    let (mut driven, path, directory) = watch();
    driven.poll();
    driven.assert_finding(FindingCode::ObjectiveMissing, "no event file appeared");
    append(&path, events());
    driven.start_anew();
    assert_eq!(driven.restart().poll(), "");
    driven.assert_finding(FindingCode::ObjectiveMissing, "only what an earlier run wrote");
    std::os::unix::fs::symlink(directory.path(), directory.path().join("loop")).unwrap();
    append(&path.with_extension("2"), events());
    assert_eq!(driven.finish(), LOSSES);
}

#[test]
fn only_an_event_file_past_the_limit_is_warned_of() {
    let (mut driven, path, _directory) = watch();
    (0..4096).for_each(|index| append(&path.with_extension(index.to_string()), ""));
    // A subdirectory is walked after the files beside it.
    fs::create_dir(path.with_file_name("checkpoints")).unwrap();
    append(&path.with_file_name("checkpoints/last.pt"), "");
    driven.finish();
    assert!(
        driven
            .source
            .findings(&driven.tally)
            .iter()
            .all(|it| it.code == FindingCode::ObjectiveMissing)
    );
    append(&path.with_extension("4096"), "");
    driven.finish();
    driven.assert_finding(FindingCode::SourceUnreadable, "over 4096 files");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn a_file_may_be_caught_at_any_byte_and_the_collector_restarted(lengths in prop::collection::vec(0..90usize, 0..12)) {
        let (mut driven, path, _directory) = watch();
        let events = events();
        let (mut rest, mut read) = (&events[..], Vec::new());
        for length in lengths.into_iter().chain([events.len()]) {
            append(&path, rest.split_off(..length.min(rest.len())).unwrap());
            read.push(driven.restart().poll());
        }
        prop_assert_eq!(read.join(" ").split_whitespace().collect::<Vec<_>>().join(" "), LOSSES);
        prop_assert_eq!(driven.finish(), "");
        prop_assert!(driven.source.findings(&driven.tally).iter().all(|it| !it.message.contains("damaged")));
    }
}
