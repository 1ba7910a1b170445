use super::*;
use crate::lines::MAX_LINE_BYTES;

#[test]
fn auto_takes_whole_names_and_the_longest_listed_one() {
    check(
        &reading("auto", "loss,val loss,损失", &[]),
        &[
            ("val loss: 1, eval loss: 2, loss\t= 3", "val loss=1 loss=2 loss=3"),
            ("a.loss=1 a-loss=2 a@loss=3 loss2=4 训练loss=5 éloss=6 'train loss': 7", ""),
            (
                "│loss=1│ 🔥loss=2 (损失: 3) \"loss=4\" |loss:5|",
                "loss=1 loss=2 损失=3 loss=4 loss=5",
            ),
            ("loss==1 loss>=2 loss::3 loss => 4 the loss 5 loss=\n6 loss\n=7", ""),
        ],
    );
}

#[test]
fn auto_unwraps_one_number_and_never_the_first_of_several() {
    check(
        &reading("auto", "a", &[]),
        &[
            (
                "a=tensor(1., grad_fn=<Add>) a=tensor([[0.2]]) a: Array(3e-2, dtype=float32)",
                "a=1 a=0.2 a=3e-2",
            ),
            (
                "a=tf.Tensor(0.4, shape=()) 'a': 'tensor(0.5)' a=np.int64(6) \"a\": \"91%\"",
                "a=0.4 a=0.5 a=6 a=91",
            ),
            (
                "a=tensor([1, 2]) a=tensor([1., 2.]) a=[1] a=(1, 2) a=Adam(0.1) \
                 a=tensor(nan) a=tensor(0.4",
                "",
            ),
            ("'a': '3 of 4' 'a': '1,2' 'a': '' a='0.5\n'", ""),
        ],
    );
}

#[test]
fn a_line_of_source_in_a_warning_is_no_report() {
    check(
        &reading("katib", "loss,top1_acc", &[]),
        &[
            (
                "x.py:3: UserWarning: slow\n  loss = 0.5 * F.mse_loss(a, b)\
                 \n    loss = 1 - (a / b)",
                "",
            ),
            (
                "  loss = 1 - top1_acc = 2\n  loss = 3 + 0.1\nloss = 4 * best",
                "loss=1 top1_acc=2 loss=3 loss=4",
            ),
        ],
    );
}

#[test]
fn progress_bars_give_only_their_metrics() {
    check(
        &reading("auto", "loss,acc", &[]),
        &[
            ("loss:  50%|█████     | 1/2 [00:01<00:01]\rloss: 12it [00:01, 9it/s]", ""),
            ("loss=0.5: 100%|██| 2/2 [00:01<00:00, 2it/s, acc=0.9]", "loss=0.5 acc=0.9"),
            ("50%|█| 1/2 [00:01<00:01, 2it/s, acc=0.9, loss=0.51\r", "acc=0.9"),
            ("acc: 91%|loss: 2", "acc=91 loss=2"),
        ],
    );
}

#[test]
fn with_no_list_addresses_and_clocks_are_no_metrics() {
    check(
        &reading("auto", "", &[]),
        &[
            (
                "2026-03-04T10:15:02Z train.py:12 INFO:root:3 files on cuda:0 \
                 at 10.0.0.1:80 localhost:80",
                "",
            ),
            (
                "epoch:3 train-auc:0.9 top1/acc = 7 {'val loss': 2}",
                "epoch=3 train-auc=0.9 top1/acc=7 val loss=2",
            ),
            ("loss=tensor(0.4, device='cuda:0') Epoch 1: 100%|██|", "loss=0.4"),
            (r#"{"timestamp": 1700000000, "step": 1}"#, "step=1"),
        ],
    );
    check(&reading("katib", "", &[]), &[("val/loss=1 a|b = 2 c: 3 d='4' 5=6", "loss=1 a|b=2")]);
}

#[test]
fn katib_keeps_katibs_name_rules() {
    check(
        &reading("katib", "loss,val/loss", &[]),
        &[
            ("val.loss=1 val/loss=2 训练loss=3", "loss=1 val/loss=2 loss=3"),
            ("a|loss=1 a-loss=2 loss: 3 loss='4' 'loss'=5 loss=tensor(6)", ""),
        ],
    );
}

#[test]
fn json_takes_top_level_numbers_as_written() {
    check(
        &reading("json", "loss,损失", &[]),
        &[
            (r#"{"a": NaN, "b": [-Infinity], "c": "NaN \" x", "loss": 1.50E-3}"#, "loss=1.50E-3"),
            (" {\"\\u635f\\u5931\": \" 2 \", \"loss\": 3}\r\n", "损失=2 loss=3"),
            (r#"2026-03-04T10:15:02Z {"loss": 4}"#, "loss=4"),
            (r#"{"val": {"loss": 1}, "loss": [2], "loss": true}"#, ""),
            (r#"{"loss": "3 of 4", "loss": 1e999}"#, ""),
            ("{\"loss\": 1} x\n{\"loss\": 2,\n[{\"loss\": 3}]\n{'loss': 4}", ""),
        ],
    );
}

#[test]
fn a_json_line_gives_its_time_and_step_in_both_formats() {
    let input = br#"{"loss": 1, "timestamp": 1700000000.5, "epoch": 2, "step": "30"}
                    {"loss": 2, "timestamp": "2026-03-04T10:15:02+01:00", "step": 40}"#;
    let expected = [
        r#"{"name":"loss","value":"1","time":"2023-11-14T22:13:20.500000Z","step":30}"#,
        r#"{"name":"loss","value":"2","time":"2026-03-04T09:15:02.000000Z","step":40}"#,
    ];
    for format in ["json", "auto"] {
        assert_eq!(read(&reading(format, "loss", &[]), input, false, json).0, expected);
    }
}

#[test]
fn a_filter_may_capture_text_but_not_a_piece_of_a_number() {
    check(
        &reading("katib", "a", &[r"(\w+)=\D*?([\d.]+)"]),
        &[
            ("a=1e-05 a=-0.5 a=1,234 a=... a=1.e3", ""),
            ("a=0.9. a=3/10 a=1.2.3 a=5,6", "a=0.9 a=3 a=1.2.3 a=5"),
        ],
    );
    let katibs_default = r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)";
    check(&reading("katib", "a", &[katibs_default]), &[("a=nan a=-inf a= a=1.e-05 a=2", "a=2")]);
    check(
        &reading("auto", "", &[r"^(.*):(.*)$", r"(x)?(\d)"]),
        &[(" a b : c d \nb: NaN\nc:", "a b=c d")],
    );
    check(&reading("auto", "", &[r"(b)=(\d)", r"(\w)=(\d)"]), &[("a=1 b=2", "b=2 a=1 b=2")]);
}

#[test]
fn terminal_codes_neither_split_nor_join_numbers() {
    check(
        &reading("auto", "val/loss", &[]),
        &[
            ("val/\x1b[33mloss\x1b(B\x1b[m\x1b[K=\x1b[?25l0.\x1b[1m25", "val/loss=0.25"),
            (
                "val/loss=0.84\x08\x08\x082 of 2 val/loss=0.5\x1b[2K\x1b[1G3",
                "val/loss=0.84 val/loss=0.5",
            ),
            ("\x1b]0;val/loss=9\x07val/loss=1 \x1b]8;;x\x1b\\val/loss=2", "val/loss=1 val/loss=2"),
            ("\x1b]0; val/loss=1\n\x1b[\nval/loss=2\x1b", "val/loss=1 val/loss=2"),
        ],
    );
}

#[test]
fn stray_bytes_cost_no_value_even_if_they_look_like_a_byte_order_mark() {
    let reading = reading("auto", "loss", &[]);
    assert_eq!(pairs(&reading, b"\xff\xfe\0\x80 loss=1\xff\n\xc3loss=2\0"), "loss=1 loss=2");
}

#[test]
fn a_killed_writers_last_number_is_not_whole() {
    for (format, filters, input, expected) in [
        ("auto", &[][..], "a=1\na=2 step=12", "a=1@- a=2@-"),
        ("auto", &[], "step=3 a=1 a=0.", "a=1@3"),
        ("auto", &[], "a=1e-", ""),
        ("auto", &[], "a=1,", ""),
        ("auto", &[], "[a=1]", "a=1@-"),
        ("auto", &[r"(a)=(\S+)"], "a=x a=y", "a=x@-"),
        ("json", &[], r#"{"a": 1}"#, "a=1@-"),
    ] {
        let (rows, _) = read(&reading(format, "a", filters), input.as_bytes(), true, stepped_pair);
        assert_eq!(rows.join(" "), expected, "{input}");
    }
}

#[test]
fn an_overlong_line_costs_only_itself() {
    let line = |value: u8, length: usize| format!("a={value}{}\n", " ".repeat(length - 3));
    let input = [
        line(1, MAX_LINE_BYTES),
        line(2, MAX_LINE_BYTES + 1),
        line(3, 3 * MAX_LINE_BYTES),
        line(4, 3),
    ]
    .concat();
    let (rows, reader) = read(&reading("auto", "a", &[]), input.as_bytes(), false, pair);
    assert_eq!(rows, ["a=1", "a=4"]);
    assert_eq!(skipped(&reader), ["skipped lines over 1 MiB: 2, the first in a line from `a=2`"]);
}

#[test]
fn names_past_the_limit_are_counted_and_known_ones_go_on() {
    let input: String = (0..300).chain([0]).map(|index| format!("m{index}=1\n")).collect();
    let (rows, reader) = read(&reading("auto", "", &[]), input.as_bytes(), false, pair);
    assert_eq!((rows.len(), rows[1].as_str(), rows[256].as_str()), (257, "m0=1", "m299=1"));
    assert!(skipped(&reader)[0].ends_with("44, the first in `m192`"), "{:?}", skipped(&reader));
}

#[test]
fn a_long_list_of_names_reads_like_a_short_one() {
    let names: Vec<_> = (0..256).map(|index| format!("m{index}")).collect();
    assert_eq!(
        pairs(&reading("auto", &names.join(","), &[]), "m25=1 m255=2 m256=3 am1=4"),
        "m25=1 m255=2"
    );
}

#[test]
fn a_byte_order_mark_hides_no_line_and_joins_no_numbers() {
    let marked = "\u{feff}{\"a\": 1}\n\u{feff}{\"\u{ff41}\": 2}\n";
    assert_eq!(pairs(&reading("json", "", &[]), marked), "a=1 \u{ff41}=2");
    let anchored = reading("auto", "", &[r"^(\w+):(\d+)"]);
    assert_eq!(pairs(&anchored, "\u{feff}a:1\r\u{feff}a:2\u{feff}3\n"), "a=1 a=2");
}

#[test]
fn a_spaced_pair_must_make_up_a_field() {
    check(
        &reading("auto", "loss,val loss,acc", &[]),
        &[
            ("loss 0.5", "loss=0.5"),
            ("epoch 3 loss 0.5 acc 91%", "loss=0.5 acc=91"),
            (
                "INFO loss 1e-05, val loss 2 | acc 0.3 (0.4)",
                "loss=1e-05 val loss=2 acc=0.3 avg/acc=0.4",
            ),
            ("[3] avg loss tensor(0.5)\tacc 0.9 lr=0.1", "loss=0.5 acc=0.9"),
            ("loss 0.5 at step 3\nfinal acc 0.9.", "loss=0.5 acc=0.9"),
            (
                "the loss 0.5\nloss 3 epochs ago\nloss 0.5 was too high\nloss 10.\npacket loss 5%",
                "",
            ),
            ("loss 3: more\nloss 1, 2 and 3\nloss 0.5 0.6\nloss   0.5   0.6\nloss 98/100", ""),
            ("myloss 0.5\nval/loss 0.5\nloss_scale 8\nloss 1.2.3", ""),
        ],
    );
    check(
        &reading("katib", "loss", &[]),
        &[("loss 0.5\n| loss | 1 |\nstep,loss\n1,2\n3.5 loss,", "")],
    );
    let (_, reader) =
        read(&reading("auto", "loss", &[]), b"loss 1.5\nloss nan\nloss 0,5", false, pair);
    assert_eq!(skipped(&reader).len(), 2, "{:?}", skipped(&reader));
}

#[test]
fn a_number_may_come_before_its_name_in_a_list_of_such_fields() {
    check(
        &reading("auto", "loss,rate", &[]),
        &[
            ("10: 1.2, 1.387712 avg loss, 0.000435 rate, 64 images", "loss=1.387712 rate=0.000435"),
            ("we saw 1.5 loss, 3 rate, and so on\n2.1 loss\nlr: 0.1 rate, x", ""),
        ],
    );
}

#[test]
fn a_nested_value_has_a_path() {
    let line = r#"{"step": 1, "train": {"loss": 2}, "val": {"note": "{\"", "loss": 3}}"#;
    let indented = "{\n  \"test\": {\n    \"loss\": 1\n  },\n  \"val\": {\n    \"top\": [1],\n    \"loss\": 3\n  }\n}\n";
    check(
        &reading("auto", "val/loss", &[]),
        &[
            (line, "val/loss=3"),
            (indented, "val/loss=3"),
            ("INFO it's {'a': {'val': {'loss': 3}}, 'loss': 4}", "val/loss=3"),
            ("{\"val\": {\"acc\": 1,\n{\"loss\": 2}", ""),
        ],
    );
    check(&reading("auto", "loss,val.loss", &[]), &[(line, "loss=2 val.loss=3")]);
    check(
        &reading("auto", "", &[]),
        &[
            (line, "step=1 train.loss=2 val.loss=3"),
            (indented, "test.loss=1 val.loss=3"),
            (r#"{"metrics": {"loss": 1}, "g": {"x": 2}, "d": {"x": 3}}"#, "loss=1 g.x=2 d.x=3"),
        ],
    );
    check(&reading("auto", "loss", &[]), &[(line, "loss=2 val/loss=3")]);
}

#[test]
fn a_name_and_its_value_may_be_two_fields_of_one_object() {
    for names in ["loss", ""] {
        check(
            &reading("auto", names, &[]),
            &[
                (r#"{"value": 0.5, "metric": "loss"}"#, "loss=0.5"),
                ("{metricName: loss, metricValue: 2}", "loss=2"),
                ("[\n  {\n    \"name\": \"loss\",\n    \"value\": 3\n  }\n]", "loss=3"),
            ],
        );
    }
    let apart = r#"{"name": "loss"} {"value": 1} {"name": "loss", "limits": {"value": 2}}"#;
    check(&reading("auto", "loss", &[]), &[(apart, "")]);
}

#[test]
fn with_no_list_a_name_ends_at_dots_and_at_a_slash_after_a_count() {
    check(
        &reading("auto", "", &[]),
        &[
            ("[CV 1/3] END .....C=0.1;, score=0.8", "C=0.1 score=0.8"),
            ("micro_step=160/global_step=40", "micro_step=160 global_step=40"),
            ("ETA: 0s pid=41 eta: 9 days eta=0.3", "eta=0.3"),
        ],
    );
}
