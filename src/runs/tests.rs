//! Reading a stored run from a position, and through files that are in no directory.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use trialtap_collector::record::AttemptFiles;
use trialtap_core::summary::Summary;
use trialtap_rundir::Entry;

use super::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released").join(name)
}

/// The values after `position`, and the gaps.
fn read(run: &Run, position: &mut Position) -> (Vec<String>, Vec<String>) {
    let mut values = Vec::new();
    let mut emit = |_: &str, attempt, it: &Observation| {
        values.push(format!("{attempt} {} {}", it.name, it.value));
        Ok(())
    };
    let gaps = run.read_values(AttemptScope::All, position, &mut emit).now_or_never();
    (values, gaps.unwrap().unwrap().iter().map(Gap::to_string).collect())
}

#[test]
fn a_reading_that_was_broken_off_goes_on_with_the_next_value() {
    let log = log_file::load(&fixture("finished/1/log.jsonl")).ok().unwrap();
    let stored = ["dadb726/runs/resumed", "d03b80a/runs/resumed"];
    for run in
        stored.map(|name| directory::load(&fixture(name)).unwrap().remove(0)).iter().chain([&log])
    {
        let (all, gaps) = read(run, &mut Position::default());
        assert!(all.len() >= 3, "{all:?}");
        for taken in 0..=all.len() {
            let position = &mut Position::default();
            let mut room = 0..taken;
            let mut take_some = |_: &str, _, _: &Observation| {
                room.next().map(drop).ok_or_else(|| io::Error::other("enough"))
            };
            run.read_values(AttemptScope::All, position, &mut take_some).now_or_never();
            assert_eq!(read(run, position), (all[taken..].to_vec(), gaps.clone()));
        }
    }
}

/// An attempt whose record is in memory, as that of a download would be.
struct Download {
    summary: Summary,
    record: Mutex<Vec<u8>>,
}

impl AttemptFiles for Download {
    fn location(&self) -> String {
        "memory".to_owned()
    }

    fn summary(&self) -> io::Result<Summary> {
        Ok(self.summary.clone())
    }

    fn record_segments(&self) -> io::Result<Vec<u64>> {
        Ok(vec![0])
    }

    fn open(&self, entry: Entry) -> io::Result<File> {
        assert!(matches!(entry, Entry::Record(0)));
        let mut file = tempfile::tempfile()?;
        file.write_all(&self.record.lock().unwrap())?;
        file.rewind().map(|()| file)
    }
}

#[test]
fn a_record_that_grows_elsewhere_gives_each_value_once() {
    let path = fixture("d03b80a/runs/plain");
    let on_disk = directory::load(&path).unwrap().remove(0);
    let (all, _) = read(&on_disk, &mut Position::default());
    let files =
        Arc::new(Download { summary: on_disk.report.summary.clone(), record: Mutex::default() });
    let attempts = vec![StoredAttempt { number: 1, files: files.clone() }];
    let run = Run { place: Place::Stored(attempts), ..on_disk };

    let position = &mut Position::default();
    let mut pieces = Vec::new();
    for byte in fs::read(path.join("1/record.0")).unwrap() {
        files.record.lock().unwrap().push(byte);
        pieces.extend(Some(read(&run, position).0).filter(|values| !values.is_empty()));
    }
    assert!(pieces.len() > 1, "{pieces:?}");
    assert_eq!(pieces.concat(), all);
    assert_eq!(read(&run, position), (Vec::new(), Vec::new()));
}
