use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;

fn follow() -> (Driven, PathBuf, TempDir) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("metrics.log");
    (Driven::new(Source::File(path.to_str().unwrap().into()), "a"), path, directory)
}

fn replace(path: &Path, text: &str) {
    fs::write(path.with_extension("new"), text).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

#[test]
fn a_file_may_appear_late_and_grow_in_pieces() {
    let (mut driven, path, _directory) = follow();
    assert_eq!(driven.poll(), "");
    driven.assert_finding(FindingCode::ObjectiveMissing, "metrics.log never appeared");
    append(&path, "a=1\na=0.");
    assert_eq!(driven.poll(), "a=1");
    append(&path, "25\na=3");
    assert_eq!(driven.poll(), "a=0.25");
    assert_eq!(driven.finish(), "a=3");
    assert_eq!(driven.finish(), "");
    driven.assert_no_finding();
}

#[test]
fn a_file_that_is_rewritten_is_read_again_whatever_its_new_size() {
    let (mut driven, path, _directory) = follow();
    for (text, expected) in
        [("a=10\n", "a=10"), ("a=20\n", "a=20"), ("a=3\n", "a=3"), ("a=4 a=5\n", "a=4 a=5")]
    {
        fs::write(&path, text).unwrap();
        assert_eq!(driven.poll(), expected);
    }
}

#[test]
fn truncation_keeps_a_lone_value_but_not_a_line_caught_halfway() {
    let (mut driven, path, _directory) = follow();
    for (text, expected) in [("a=1", ""), ("a=2\na=0.", "a=1 a=2"), ("a=3\n", "a=3")] {
        fs::write(&path, text).unwrap();
        assert_eq!(driven.poll(), expected);
    }
    driven.assert_finding(FindingCode::InputSkipped, "`a=0.`");
}

#[test]
fn a_rotated_file_is_read_to_its_end_even_across_a_restart() {
    for restart in [false, true] {
        let (mut driven, path, _directory) = follow();
        append(&path, "a=1\n");
        assert_eq!(driven.poll(), "a=1");
        fs::rename(&path, path.with_extension("1")).unwrap();
        append(&path, "");
        assert_eq!(driven.poll(), "");
        append(&path.with_extension("1"), "a=2\n");
        append(&path, "a=1\na=2\na=3\n");
        assert_eq!(
            if restart { driven.restart() } else { &mut driven }.finish(),
            "a=2 a=1 a=2 a=3"
        );
    }
}

#[test]
fn a_rotated_file_is_not_read_again_under_a_name_that_the_pattern_matches_too() {
    let (_, path, _directory) = follow();
    let mut driven = Driven::new(Source::File(format!("{}*", path.display())), "a");
    for number in 1..5 {
        append(&path, format!("a={number}\n"));
        assert_eq!(driven.poll(), format!("a={number}"));
        fs::rename(&path, path.with_extension(format!("log.{number}"))).unwrap();
    }
    assert_eq!(driven.finish(), "");
}

#[test]
fn a_file_replaced_by_a_longer_copy_gives_only_what_is_new() {
    let (mut driven, path, _directory) = follow();
    for (text, expected) in
        [("a=1\n", "a=1"), ("a=1\na=2\n", "a=2"), ("a=3\n", "a=3"), ("a=4\na=5\n", "a=4 a=5")]
    {
        replace(&path, text);
        assert_eq!(driven.poll(), expected);
    }
}

#[test]
fn what_an_earlier_run_wrote_counts_only_if_it_is_written_again() {
    let rewrite = |path: &Path| {
        fs::write(path, "a=1\n").unwrap();
        // The clock that stamps files moves in ticks of some milliseconds.
        File::open(path).unwrap().set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
    };
    let add: fn(&Path) = |path| append(path, "a=2\n");
    for (change, expected) in [(add, "a=2"), (rewrite, "a=1")] {
        let (mut driven, path, _directory) = follow();
        append(&path, "a=1\n");
        driven.start_anew();
        assert_eq!(driven.restart().poll(), "");
        driven.assert_finding(FindingCode::ObjectiveMissing, "only what an earlier run wrote");
        change(&path);
        assert_eq!(driven.finish(), expected);
    }
}

#[test]
fn a_collector_that_starts_late_reads_from_the_beginning() {
    let (mut driven, path, _directory) = follow();
    append(&path, "a=1\n".repeat(100_000));
    driven.source = Driven::source(&driven.spec, Timestamp::now() - Duration::from_secs(10));
    driven.finish();
    assert_eq!(driven.tally.summaries()["a"].count, 100_000);
}

#[test]
fn a_source_that_cannot_be_read_gives_cause_and_fix_until_it_can() {
    let (mut driven, path, _directory) = follow();
    fs::create_dir(&path).unwrap();
    driven.poll();
    driven.assert_finding(FindingCode::SourceUnreadable, "it is a directory");
    fs::remove_dir(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    driven.poll();
    driven.assert_finding(FindingCode::SourceUnreadable, "not a regular file");
    replace(&path, "a=1\n");
    assert_eq!(driven.poll(), "a=1");
    driven.assert_no_finding();
}

/// The two ways to write a file anew.
const REWRITES: [fn(&Path, &str); 2] = [|path, text| fs::write(path, text).unwrap(), replace];

#[test]
fn each_version_of_a_file_of_the_latest_state_counts_wherever_it_differs() {
    let config = json!({"note": "x".repeat(2000)});
    let layouts: [&dyn Fn(u8) -> String; 3] = [
        &|epoch| format!("{{\"a\": 0.{epoch}, \"config\": {config}}}"),
        &|epoch| format!("{{\"config\": {config}, \"a\": 0.{epoch}}}\n"),
        &|epoch| format!("{{\"before\": {config}, \"a\": 0.{epoch}, \"after\": {config}}}\n"),
    ];
    for (rewrite, layout) in
        REWRITES.iter().flat_map(|rewrite| layouts.map(|layout| (rewrite, layout)))
    {
        let (mut driven, path, _directory) = follow();
        for epoch in 1..=8 {
            rewrite(&path, &layout(epoch));
            assert_eq!(driven.poll(), format!("a=0.{epoch}"));
        }
        assert_eq!(driven.finish(), "");
    }
}

#[test]
fn a_history_that_is_written_again_each_epoch_gives_each_value_once() {
    // A heading that changes keeps a version from beginning as the one before did.
    for (rewrite, has_heading) in
        REWRITES.iter().flat_map(|rewrite| [(rewrite, false), (rewrite, true)])
    {
        let (mut driven, path, _directory) = follow();
        let (mut history, mut read) = (String::new(), Vec::new());
        for epoch in 0..60 {
            history += &format!("a={}\n", epoch / 2);
            if epoch % 3 == 0 {
                rewrite(&path, "");
                read.push(driven.poll());
            }
            rewrite(
                &path,
                &if has_heading {
                    format!("# after epoch {epoch}\n{history}")
                } else {
                    history.clone()
                },
            );
            read.push(if epoch % 7 == 0 { driven.restart() } else { &mut driven }.poll());
        }
        read.push(driven.finish());
        assert!(read.join(" ").split_whitespace().eq(history.lines()), "{read:?}");
    }
}

/// One object a line, as `json.dump` writes a list with `indent`: the last line has no end.
fn listing(values: impl IntoIterator<Item = u32>) -> String {
    format!(
        "[\n{}]",
        values.into_iter().map(|value| format!("{{\"a\": {value}}},\n")).collect::<String>()
    )
}

#[test]
fn a_history_gives_each_value_once_wherever_the_new_one_stands() {
    let by_text =
        |epoch| BTreeMap::from_iter((0..=epoch).map(|it: u32| (it.to_string(), it))).into_values();
    let orders: [(&str, &dyn Fn(u32) -> String); 3] = [
        ("newest first", &|epoch| listing((0..=epoch).rev())),
        ("sorted as text", &|epoch| listing(by_text(epoch))),
        ("the last five", &|epoch| listing(epoch.saturating_sub(4)..=epoch)),
    ];
    for (order, version) in orders {
        let (mut driven, path, _directory) = follow();
        for epoch in 0..120 {
            replace(&path, &version(epoch));
            assert_eq!(driven.poll(), format!("a={epoch}"), "{order}");
        }
        assert_eq!(driven.finish(), "");
        driven.assert_no_finding();
    }
}

#[test]
fn two_histories_of_one_name_give_each_value_once_even_across_restarts() {
    let (mut driven, path, _directory) = follow();
    for epoch in 0..12 {
        replace(&path, &listing((0..=epoch).chain(100..=100 + epoch)));
        assert_eq!(driven.restart().poll(), format!("a={epoch} a={}", 100 + epoch));
    }
}

#[test]
fn a_long_reordered_history_that_a_restarted_collector_cannot_compare_is_a_finding_and_no_repeat() {
    let (mut driven, path, _directory) = follow();
    replace(&path, &listing((0..100).rev()));
    driven.poll();
    replace(&path, &listing((0..101).rev()));
    assert_eq!(driven.restart().poll(), "a=100");
    driven.assert_finding(FindingCode::InputSkipped, "rewrites");
    replace(&path, &listing((0..102).rev()));
    assert_eq!(driven.poll(), "a=101");
}

#[test]
fn a_file_that_starts_afresh_keeps_values_that_the_old_one_happened_to_have() {
    let (mut driven, path, _directory) = follow();
    fs::write(&path, "a=1\na=2\na=3\na=4\na=5\n").unwrap();
    driven.poll();
    fs::write(&path, "a=4\na=9\n").unwrap();
    assert_eq!(driven.poll(), "a=4 a=9");
    append(&path, "a=2\na=3\na=5\n");
    assert_eq!(driven.poll(), "a=2 a=3 a=5");
}

#[test]
fn data_that_lands_after_the_file_has_grown_is_waited_for() {
    let (mut driven, path, _directory) = follow();
    append(&path, "a=0.5\na=0.1\0\0\0\na=2\n");
    assert_eq!(driven.poll(), "a=0.5");
    File::options().write(true).open(&path).unwrap().write_all_at(b"234", 11).unwrap();
    assert_eq!(driven.poll(), "a=0.1234 a=2");
    driven.assert_no_finding();
}

#[test]
fn data_that_never_lands_costs_its_line_and_is_a_finding() {
    let (mut driven, path, _directory) = follow();
    append(&path, "a=0.5\na=0.1\0\0\0\na=2\n");
    assert_eq!(driven.finish(), "a=0.5 a=2");
    driven.assert_finding(FindingCode::InputSkipped, "NUL bytes");
}

#[test]
fn a_utf8_mark_costs_no_value_however_it_arrives() {
    for (format, filter, line) in [
        (Format::Auto, None, "a=1\n"),
        (Format::Json, None, "{\"a\": 1}"),
        (Format::Auto, Some(r"^(\w+) (\d+)$"), "a 1\n"),
    ] {
        let text = format!("\u{feff}{line}");
        for first_write in 0..=4 {
            let (mut driven, path, _directory) = follow();
            let source = driven.spec.reading.source().clone();
            let filters = filter.iter().map(|filter| filter.parse().unwrap()).collect();
            driven.spec.reading =
                Reading::new("a".parse().unwrap(), source, format, filters).unwrap();
            append(&path, &text.as_bytes()[..first_write]);
            assert_eq!(driven.restart().poll(), "");
            append(&path, &text.as_bytes()[first_write..]);
            assert_eq!(driven.restart().poll(), "a=1", "{line:?} after {first_write} bytes");
            driven.assert_no_finding();
        }
    }
}

#[test]
fn a_lone_value_after_a_utf8_mark_counts_as_whole_when_the_file_is_rewritten() {
    let (mut driven, path, _directory) = follow();
    for (text, expected) in [("\u{feff}a=1", ""), ("\u{feff}a=2", "a=1")] {
        fs::write(&path, text).unwrap();
        assert_eq!(driven.restart().poll(), expected);
    }
    assert_eq!(driven.finish(), "a=2");
    driven.assert_no_finding();
}

#[test]
fn a_file_in_utf16_gives_no_value_and_names_the_cause() {
    for (text, code) in [
        ("\u{feff}a=12\r\na=34\r\n", FindingCode::SourceUnreadable),
        ("a=12\r\na=34\r\n", FindingCode::InputSkipped),
    ] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let (mut driven, path, _directory) = follow();
            append(&path, text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>());
            assert_eq!(driven.finish(), "");
            driven.assert_finding(code.clone(), "is UTF-16");
            replace(&path, "a=5\n");
            assert_eq!(driven.finish(), "a=5");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn no_restart_loses_or_repeats_a_value(
        steps in prop::collection::vec((1..900usize, any::<bool>()), 1..12),
    ) {
        let (mut driven, path, _directory) = follow();
        let pairs: Vec<_> = (0..400).map(|value| format!("a={value}")).collect();
        let text = pairs.join("\n");
        let (mut rest, mut read) = (text.as_bytes(), Vec::new());
        for (length, restart) in steps {
            append(&path, rest.split_off(..length.min(rest.len())).unwrap());
            read.push(if restart { driven.restart() } else { &mut driven }.poll());
        }
        append(&path, rest);
        read.push(driven.finish());
        let read = read.join(" ");
        prop_assert_eq!(read.split_whitespace().collect::<Vec<_>>(), pairs);
    }
}
