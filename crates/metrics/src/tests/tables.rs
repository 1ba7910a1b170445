use super::*;

#[test]
fn csv_is_read_as_people_and_programs_write_it() {
    let expected = "loss=0.9@1 loss=0.4@2";
    for input in [
        "epoch,loss\n1,0.9\n2,0.4\n",
        "epoch;loss\r\n1;0.9\r\n\r\n2;0.4",
        "epoch\tnote\tloss\n1\t\t0.9\n2\tb c\t0.4\n",
        "\u{feff}\"epoch\",\"note\",\"loss\"\n\"1\",\"a, \"\"b\"\"\",\"0.9\"\n2,,0.4\n",
        " epoch , note,   loss,\n  1, \"a, b\", 0.9 ,\n,,\n  2 ,x,0.4,\n",
        "Results of run 7\n\n,epoch,loss\n0,1,0.9\n1,2,0.4\n",
        "epoch;loss\n1;0,9\n2;0,4\n",
        "# epoch,loss\n1,0.9\n2,0.4\n",
        "epoch,loss\n1,0.9\nepoch,loss\n2,0.4\n",
        "epoch,loss\n1,0.9\nacc,loss,epoch\n0.7,0.4,2\n",
        "epoch,loss,acc\n1,0.9,\n1,,0.5\n2,0.4,\n",
        "time,epoch,loss\n2026-03-04 10:15:02,1,0.9\n2026-03-04 10:15:03,2,0.4\n",
        "epoch,loss\nWarning: slow\n1,0.9\nsaving the model\n2,0.4\n",
    ] {
        for format in ["auto", "csv"] {
            let read = |list| stepped_pairs(&reading(format, list, &[]), input);
            assert_eq!(read("loss"), expected, "{format}: {input:?}");
            let unlisted = read("");
            let losses = Vec::from_iter(unlisted.split(' ').filter(|it| it.starts_with("loss=")));
            assert_eq!(losses.join(" "), expected, "{format} with no list: {input:?}");
        }
    }
    check(
        &reading("csv", "loss", &[]),
        &[("loss\n0.9\n0.4\n", "loss=0.9 loss=0.4"), ("loss=3\n", "")],
    );
}

#[test]
fn a_table_may_be_parted_by_blanks_or_bars() {
    for input in [
        "epoch loss acc\n1 0.9 0.5\n2 0.4 0.7\n",
        "  Epoch    Top 1 error    loss\n-------  -----------  ------\n      1   3   0.9\n      2   2   0.4\n",
        "| epoch | loss |\n|:--|--:|\n| 1 | 0.9 |\n| 2 | 0.4 |\n",
        "┃ step ┃ name ┃ loss ┃\n┡━━━╇━━━╇━━━┩\n│ 1 │ a │ 0.9 │\n│ 2 │ a │ 0.4 │\n",
        "   iter  loss\n0     1   0.9\n1     2   0.4\n",
        "2026-03-04 10:15:02 INFO epoch   loss\n2026-03-04 10:15:03 INFO     1    0.9\n2026-03-04 10:15:04 INFO     2    0.4\n",
        "epoch   loss   acc\n1   0.9   0.5\nSaving the model\n2   0.4   0.7\n",
    ] {
        assert_eq!(
            stepped_pairs(&reading("auto", "loss", &[]), input),
            "loss=0.9@1 loss=0.4@2",
            "{input:?}"
        );
    }
}

#[test]
fn other_text_is_not_taken_for_a_header_or_a_row() {
    check(
        &reading("auto", "loss", &[]),
        &[
            ("we compute the loss\nof 3 nets 4\n", ""),
            ("loss, accuracy and more\nsee the manual\n", ""),
            ("epoch,loss\n1,0.9\nepoch,lr\n2,0.01\n", "loss=0.9"),
            ("epoch   loss\n1   0.9\nSaved 3\nlr   momentum\n2   0.01\n", "loss=0.9"),
            ("epoch   loss\n1   0.9\nelapsed:   12\n", "loss=0.9"),
        ],
    );
}

#[test]
fn a_bad_row_costs_only_itself_and_is_reported() {
    for (input, cut_short, report) in [
        (
            "step,loss\n1,0.9\n2,0.5,7\n3,0.4\n",
            false,
            "don't fit their table's header: 1, in `2,0.5,7`",
        ),
        (
            "step,loss,lr\n0,1\n1,0.9,1\n3,0.4,1\n",
            false,
            "don't fit their table's header: 1, in `0,1`",
        ),
        ("step  loss  lr\n1  0.9  1\n2  0.\n3  0.4  1\n", false, "header: 1, in `2  0.`"),
        ("step\tloss\n1\t0.9\n2\t0,5\n3\t0.4\n", false, "a decimal comma"),
        ("step,loss\n1,0.9\n2,#DIV/0!\n3,0.4\n", false, "not one plain number"),
        ("step,loss\n1,0.9\n2,nan\n3,0.4\n", false, "not finite"),
        ("step,loss,lr\n1,0.9,1\n3,0.4,1\n4,0.", true, "header: 1, in `4,0.`"),
        ("step,loss\n1,0.9\n3,0.4\n4,0.3", true, "lost their last digits"),
        (
            "| step | loss |\n| 1 | 0.9 |\n| 3 | 0.4 |\n| 4 | 0.3",
            false,
            "header: 1, in `| 4 | 0.3`",
        ),
        ("| loss | 0.9 |\n| loss | 0.4 |\n| loss | 0.3\n", false, "lost their last digits"),
    ] {
        for names in ["loss", ""] {
            let (rows, reader) =
                read(&reading("auto", names, &[]), input.as_bytes(), cut_short, pair);
            let losses: Vec<_> = rows.iter().filter(|row| row.starts_with("loss=")).collect();
            assert_eq!(losses, ["loss=0.9", "loss=0.4"], "[{names}] {input:?}");
            assert!(
                skipped(&reader).join("\n").contains(report),
                "[{names}] {input:?}: {:?}",
                skipped(&reader)
            );
        }
    }
}

#[test]
fn a_cut_row_keeps_the_cells_that_another_one_follows() {
    let (rows, _) = read(&reading("auto", "loss,lr", &[]), b"step,loss,lr\n1,0.9,0.0", true, pair);
    assert_eq!(rows, ["loss=0.9"]);
}

#[test]
fn labelled_rows_are_series_of_their_own() {
    let splits = "epoch,split,loss\n1,train,0.9\n1,val,1.2\n";
    check(&reading("auto", "val/loss", &[]), &[(splits, "val/loss=1.2")]);
    check(&reading("auto", "", &[]), &[(splits, "epoch=1 train/loss=0.9 val/loss=1.2")]);
    check(&reading("auto", "loss", &[]), &[(splits, "loss=0.9 val/loss=1.2")]);

    let classes = "  Class   Images   Box(P   mAP50)   Mask(P   mAP50)\n    all   9   0.1   0.2   0.3   0.4\n\
                   traffic light   4   0.5   0.6   0.7   0.8\n";
    check(
        &reading("auto", "Box/mAP50,traffic light/Mask/P", &[]),
        &[(classes, "Box/mAP50=0.2 traffic light/Mask/P=0.7")],
    );
    check(&reading("auto", "Images", &[]), &[(classes, "Images=9")]);
}

#[test]
fn a_row_under_a_bar_counts_once_the_bar_is_full() {
    let input = "  Epoch   loss   Size\n\r  1/9   3.0   640:  50%|█ | 1/2 [00:01<00:01]\
                 \r  1/9   2.5   640: 100%|██| 2/2 [00:02<00:00]\r  1/9   2.5   640: 100%|██| 2/2 [00:02<00:00]\n\
                 \r\x1b[K  2/9   2.9   640: 50% ━━── 1/2\r\x1b[K  2/9   2.5   640: 100% ━━━━ 2/2\n";
    assert_eq!(stepped_pairs(&reading("auto", "loss", &[]), input), "loss=2.5@1 loss=2.5@2");
}

#[test]
fn a_section_of_a_box_is_a_prefix() {
    let input = "------\n| eval/      |     |\n|    loss    | 1.5 |\n| train/     |     |\n|    loss    | 0.5 |\n\
                 | fps        | 90  |\n------\n";
    check(&reading("auto", "train/loss,fps", &[]), &[(input, "train/loss=0.5 fps=90")]);
    check(&reading("auto", "", &[]), &[(input, "eval/loss=1.5 train/loss=0.5 fps=90")]);
    check(&reading("auto", "loss", &[]), &[(input, "loss=1.5 train/loss=0.5")]);
}

#[test]
fn with_no_list_two_columns_are_names_and_values() {
    check(
        &reading("auto", "", &[]),
        &[
            (
                "──────\n  Test metric    DataLoader 0\n──────\n  test_acc    0.9\n──────\n",
                "test_acc=0.9",
            ),
            ("| Metric | Value |\n|---|---|\n| top 1 | 0.9 |\n| f1 | 0.8 |\n", "top 1=0.9 f1=0.8"),
            ("-----  ---\nacc    0.9\n-----  ---\nall done\ncount   3\n", "acc=0.9"),
            ("metric,value\nacc,0.9\n", "acc=0.9"),
            ("INFO | 42\ntrain.py | 12 +++\n", ""),
        ],
    );
}

#[test]
fn a_table_that_is_folded_into_several_columns_has_a_label_for_each() {
    let input = "| category | AP | category | AP |\n| person | 50.1 | bicycle | 27.3 |\n";
    check(
        &reading("auto", "person/AP,bicycle/AP", &[]),
        &[(input, "person/AP=50.1 bicycle/AP=27.3")],
    );
}

#[test]
fn a_frame_round_a_table_is_no_column() {
    let rows = "╭──────╮\n│ iter   time (s)   loss │\n├──────┤\n│    1   3.5   0.9 │\n╰──────╯\n";
    assert_eq!(stepped_pairs(&reading("auto", "loss", &[]), rows), "loss=0.9@1");
    check(&reading("auto", "", &[]), &[("╭──────╮\n│ loss      0.9 │\n╰──────╯\n", "loss=0.9")]);
}
