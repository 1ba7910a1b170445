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
    for metrics in ["loss", ""] {
        let (mut driven, path, _directory) = follow(metrics);
        let rows = "1,0.9,0.1\n".repeat(20_000);
        append(&path, format!("epoch,loss,lr\n{rows}epoch,lr,loss\n2,0.1,0.8\n"));
        driven.start_anew();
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

#[test]
fn each_file_that_a_pattern_matches_keeps_its_own_header_and_unfinished_line() {
    let directory = TempDir::new().unwrap();
    let path = |name: &str| directory.path().join(name);
    for version in ["version_0", "version_1", "version_2"] {
        fs::create_dir(path(version)).unwrap();
    }
    append(&path("version_0/metrics.csv"), "epoch,loss\n1,0.1\n");
    let pattern = path("version_*/metrics.csv").to_str().unwrap().into();
    let mut driven = Driven::new(Source::File(pattern), "loss,acc");
    driven.start_anew();
    for (name, piece, expected) in [
        ("version_1/metrics.csv", "epoch,loss\n1,0.9\n2,0.", "loss=0.9"),
        ("version_2/metrics.csv", "acc,epoch\n0.5,1\n", "acc=0.5"),
        ("version_2/other.csv", "acc,epoch\n0.1,1\n", ""),
        ("version_1/metrics.csv", "8\n", "loss=0.8"),
        ("version_2/metrics.csv", "0.6,2\n", "acc=0.6"),
    ] {
        append(&path(name), piece);
        assert_eq!(driven.restart().poll(), expected, "{piece}");
    }
    assert_eq!(driven.finish(), "");
    driven.assert_no_finding();
}
