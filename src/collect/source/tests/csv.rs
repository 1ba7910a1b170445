//! A CSV file as the source, in the ways that loggers write one.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

fn follow(metrics: &str) -> (Driven, PathBuf, TempDir) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("metrics.csv");
    (Driven::new(Source::File(path.to_str().unwrap().into()), metrics), path, directory)
}

#[test]
fn a_file_that_grows_keeps_its_header_across_restarts() {
    let (mut driven, path, _directory) = follow("loss");
    for (piece, expected) in [
        ("epoch,lo", ""),
        ("ss\r\n", ""),
        ("1,0.", ""),
        ("9\r", "loss=0.9"),
        ("\n2,0.4\r\n", "loss=0.4"),
    ] {
        append(&path, piece);
        assert_eq!(driven.restart().poll(), expected);
    }
    driven.assert_no_finding();
}

#[test]
fn a_resumed_run_appends_under_the_last_header_of_the_earlier_one() {
    for (same_pod, metrics) in [(false, "loss"), (true, "loss"), (false, ""), (true, "")] {
        let (mut driven, path, _directory) = follow(metrics);
        let rows = "1,0.9,0.1\n".repeat(20_000);
        append(&path, format!("epoch,loss,lr\n{rows}epoch,lr,loss\n2,0.1,0.8\n"));
        if same_pod {
            driven.finish();
            driven.feed.next_attempt();
        } else {
            driven.feed.skip_older_than(SystemTime::now());
        }
        append(&path, "3,0.1,0.7\n");
        let expected = if metrics.is_empty() { "epoch=3 lr=0.1 loss=0.7" } else { "loss=0.7" };
        assert_eq!(driven.restart().finish(), expected);
    }
}

#[test]
fn a_file_that_is_written_again_with_more_columns_gives_each_value_once() {
    for restarts in [false, true] {
        let (mut driven, path, _directory) = follow("val_loss,loss,acc");
        for (version, expected) in [
            ("epoch,step,val_loss\r\n0,29,0.7\r\n", "val_loss=0.7"),
            ("epoch,loss,step,val_loss\r\n0,,29,0.7\r\n1,0.6,49,\r\n", "loss=0.6"),
            ("epoch,loss,step,val_loss\r\n0,,29,0.7\r\n1,0.6,49,\r\n1,,59,0.7\r\n", "val_loss=0.7"),
            (
                "acc,epoch,loss,step,val_loss\r\n,0,,29,0.7\r\n,1,0.6,49,\r\n,1,,59,0.7\r\n0.8,2,,60,\r\n",
                "acc=0.8",
            ),
        ] {
            fs::write(&path, version).unwrap();
            if restarts {
                driven.restart();
            }
            assert_eq!(driven.poll(), expected, "{version:?}");
        }
        assert_eq!(driven.finish(), "");
        driven.assert_no_finding();
    }
}
