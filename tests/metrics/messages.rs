//! What is no value, and what the user is told.

use super::{pairs, scan};
use crate::support::{Ran, run, trialtap};

#[track_caller]
fn check(args: &[&str], input: &str, values: &str, warning: &str) {
    let ran = scan(&[&["-"], args].concat(), input);
    assert_eq!(pairs(&ran).join(" "), values, "{input:?}");
    assert!(
        ran.stderr.contains(warning) && ran.stderr.is_empty() == warning.is_empty(),
        "{input:?}: {ran:?}"
    );
}

fn echo(args: &[&str], line: &str) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    run(trialtap(&["run", "--dir"]).arg(dir.path()).args(args).args(["--", "echo", line]))
}

#[test]
fn quoted_source_and_the_launchers_messages_give_no_value() {
    let input = "w.py:4: UserWarning: old\r\n  step(loss=0.0)\r\n  loss=1\
                 \n  File \"c.py\", line 3, in <module>\n    f(loss=0.0)\n\
                 trialtap-launch: can't run \"echo loss=0\"\nw.py:4: UserWarning: old\nloss=2\n\
                 <string>:1: UserWarning: old\n  loss=3\nWarning: slow\n  loss=4";
    for args in
        [&[][..], &["--metrics", "loss", "--format", "katib"], &["--filter", r"(loss)=([\d.]+)"]]
    {
        check(args, input, "loss=1 loss=2 loss=3 loss=4", "");
    }
}

#[test]
fn phases_are_said_to_be_mixed_only_where_they_are_not_kept_apart() {
    let (input, katib) = ("train/a=0.1\neval/a=0.2", ["--metrics", "a", "--format", "katib"]);
    check(&katib, input, "a=0.1 a=0.2", "`a` mixes several series");
    check(&["--metrics", "a"], "train a: 1\nval a: 2", "a=1 val/a=2", "");
    check(&["--metrics", "train a,val a"], "train a: 1\nval a: 2", "train a=1 val a=2", "");
    for input in ["a=1 a=2", "INFO a=1ms a=2", "val a=1 val a=2", "first a=1\nlast a=2"] {
        check(&["--metrics", "a"], input, "a=1 a=2", "");
    }
}

#[test]
fn with_no_list_a_broken_number_is_counted_once_its_name_has_had_a_value() {
    check(
        &[],
        "loss=0.9 eta=0:00:12\nloss=0,95\nloss=1,234",
        "loss=0.9",
        "plain number: 2, the first in `loss=0,95`",
    );
}

#[test]
fn scan_gives_the_cause_of_an_unreadable_source_once() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://localhost:{}/metrics", listener.local_addr().unwrap().port());
    let ran = scan(&[&url], "");
    assert_eq!((ran.code, ran.stderr.matches("can't be read").count()), (1, 1), "{ran:?}");
}

#[test]
fn a_stop_rule_whose_metric_had_no_number_is_reported() {
    let ran = echo(&["--stop", "los<0.5"], "loss=0.1");
    assert!(
        ran.stderr.contains("stop rule on `los`") && ran.stderr.contains("is `loss`"),
        "{ran:?}"
    );
    let ran = echo(&["--stop", "acc>0.5", "--filter", r"(\w+) is (\S+)"], "acc is high");
    assert!(ran.stderr.contains("stop rule on `acc`") && ran.stderr.contains("`high`"), "{ran:?}");
    assert_eq!(echo(&["--stop", "loss<0.5"], "loss=1").stderr, "");
}

#[test]
fn a_captured_number_loses_the_punctuation_after_it() {
    check(
        &["--filter", r"(\w+) is (\S+)"],
        "a is 0.9, b is 2; c is x, d is 1,2",
        "a=0.9 b=2 c=x, d=1,2",
        "",
    );
    check(&["--filter", r"(\w+) is (\d+,?)"], "a is 1,234 b is 9812/10000", "b=9812", "");
}

#[test]
fn null_in_place_of_a_number_is_counted() {
    let json = "{\"loss\":1,\"note\":null}\n{\"loss\":null}\n{\"loss\":\"n/a\"}";
    check(&["--format", "json"], json, "loss=1", "null, None or N/A: 2");
    for args in [&[][..], &["--metrics", "loss"]] {
        check(args, "loss=1\nloss=None\nloss=N/A", "loss=1", "null, None or N/A: 2");
        check(
            args,
            "Namespace(loss=None)\nloss=1\nloss='mse' resume=None loss=none_yet",
            "loss=1",
            "",
        );
    }
}

#[test]
fn a_multiplier_after_a_space_is_refused_but_the_next_name_is_not_one() {
    let listed = ["--metrics", "a"];
    check(
        &listed,
        "a=1\na: 1.2 M\na: 7 B, x\na=3 k steps\na=2 M b=1\na=4G\n(a=1 T).",
        "a=1",
        "plain number: 6",
    );
    let input =
        "a=1 k=3\na=2 T : 4\na=3 G loss: 1\na=4 MB\na=5 G(z): 1\na=6 B/s\na=7 K 5\na=8 G_loss=1";
    check(&listed, input, "a=1 a=2 a=3 a=4 a=5 a=6 a=7 a=8", "");
}

#[test]
fn a_setting_that_could_never_work_is_refused_with_the_fix() {
    for (flag, value, fix) in [
        ("--stop", "loss<=0.5", "`<=` and `>=` aren't supported: use `<` or `>`"),
        ("--source", "stderr", "./stderr"),
        ("--source", "localhost:9999/metrics", "http://localhost:9999/metrics"),
        ("--source", "/logs/?.log", "use `*`"),
        ("--metrics", "[accuracy, loss]", "`accuracy, loss`"),
        ("--metrics", r#"["loss"]"#, "`loss`"),
    ] {
        let ran = echo(&[flag, value], "");
        assert!(ran.code == 2 && ran.stderr.contains(fix), "{value}: {ran:?}");
    }
    echo(&["--source", "./stderr", "--metrics", "[a],AP@[.5,.95]"], "").success();
}
