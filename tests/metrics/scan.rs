use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use super::{pairs, scan};
use crate::support::{Background, eventually, run, run_with_input, trialtap};

fn piped(args: &[&str]) -> Background {
    Background::start(
        trialtap(&["scan", "-"]).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()),
    )
}

#[test]
fn the_table_has_a_row_for_each_metric_with_a_value() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "acc=0.5 loss=2\nloss=1.0\nloss=1.5e0\n").unwrap();
    let ran = run(trialtap(&["scan", "--metrics", "loss, acc,f1"]).arg(file.path())).success();
    let expected = "METRIC  COUNT  MIN  MAX  LATEST  CURVE\n\
                    loss        3  1.0    2   1.5e0  █▁▅\n\
                    acc         1  0.5  0.5     0.5\n";
    assert_eq!(ran.stdout, expected);
    assert!(ran.stderr.starts_with("warning: no value for `f1`"), "{ran:?}");
}

#[test]
fn usage_errors_exit_2_and_name_the_cause() {
    for (args, cause) in [
        (&["-", "--filter", "(a)(b"][..], "at character 4"),
        (&["-", "--filter", "(a)(b)", "--format", "json"], "filters read text"),
        (&["-", "--format", "tensorboard"], "needs a directory"),
        (&["-", "--format", "yaml"], "use `auto`"),
        (&["no-such.log"], "can't open no-such.log"),
    ] {
        let ran = scan(args, "");
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{args:?}: {ran:?}");
    }
}

#[test]
fn redraws_are_seen_as_they_arrive_and_a_closed_output_ends_the_scan() {
    let mut child = piped(&["-o", "jsonl"]);
    let (mut stdin, mut stdout) =
        (child.0.stdin.take().unwrap(), BufReader::new(child.0.stdout.take().unwrap()));
    for (redraw, value) in [("\rloss=0.9\rloss=0.5", "0.9"), ("\r", "0.5")] {
        stdin.write_all(redraw.as_bytes()).unwrap();
        let mut row = String::new();
        stdout.read_line(&mut row).unwrap();
        assert!(row.contains(&format!(r#""value":"{value}""#)), "{row}");
    }
    drop(stdout);
    eventually("the scan to end", 20, || stdin.write_all(b"loss=1\n").err());
    assert_eq!(child.wait(20), 0);
}

#[test]
fn random_bytes_cost_only_themselves() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut input: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(300_000).collect();
    input.extend(b"\nloss=0.5\n{\"loss\": 0.25}\n");
    assert_eq!(
        pairs(&scan(&["-", "--metrics", "loss"], &input).success()),
        ["loss=0.5", "loss=0.25"]
    );
    assert_eq!(
        pairs(&scan(&["-", "--metrics", "loss", "--format", "json"], &input).success()),
        ["loss=0.25"]
    );
    assert!(
        !run_with_input(&mut trialtap(&["scan", "-"]), &input).success().stdout.contains('\x1b')
    );
}

#[test]
fn memory_stays_flat_over_an_endless_line_and_endless_redraws() {
    let mut child = piped(&["--metrics", "loss"]);
    let mut stdin = child.0.stdin.take().unwrap();
    // Only data is measured, since the resident code varies by 1 MiB with the page cache.
    let mut data_kib_after = |rounds: usize| {
        (0..rounds).for_each(|_| stdin.write_all(&[b'x'; 4 << 20]).unwrap());
        let within_the_line = child.kib("RssAnon");
        stdin.write_all("\rloss=0.5\rloss=0.6".repeat(rounds * 10_000).as_bytes()).unwrap();
        stdin.write_all(b"\r").unwrap();
        within_the_line.max(child.kib("RssAnon"))
    };
    // The first pass lets the allocator and the buffers reach their working size.
    let [_, early, late] = [3, 3, 19].map(&mut data_kib_after);
    assert!(late < early + 1024, "{early} KiB, then {late} KiB");
    drop(stdin);
    let mut table = String::new();
    child.0.stdout.take().unwrap().read_to_string(&mut table).unwrap();
    assert!(table.contains(" 500000 "), "{table}");
}

#[test]
fn memory_stays_flat_over_endless_tables_objects_and_mixed_lines() {
    let mut child = piped(&[]);
    let mut stdin = child.0.stdin.take().unwrap();
    let mut number = 0;
    let mut data_kib_after = |rounds: usize| {
        for _ in 0..rounds {
            number += 1;
            let word: String =
                number.to_string().bytes().map(|digit| char::from(digit + 49)).collect();
            let text = format!(
                "step,loss,{word}\n{number},0.5,1\n| {word}/ | |\n|  a | 1 |\n{{\n  \"{word}\": {{\n\
                 {word} loss: 1.5{word} loss: 2.5\n\n{number} step 1 loss: 0 1.5\nstep 2 loss: 1.5\n"
            );
            stdin.write_all(text.as_bytes()).unwrap();
        }
        child.kib("RssAnon")
    };
    let [_, early, late] = [3000, 1000, 16_000].map(&mut data_kib_after);
    assert!(late < early + 1024, "{early} KiB, then {late} KiB");
}
