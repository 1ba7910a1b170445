use super::*;

#[test]
fn only_the_frame_that_ends_a_keras_epoch_is_a_report() {
    let cases = [
        ("\r2/2 ━━ 0s 2ms/step - a: 1\x08\x08\r2/2 ━━ 1s 3ms/step - a: 2\n", "a=2"),
        (
            "\r1/2 [=>..] - ETA: 1s - a: 1\r2/2 [====] - ETA: 0s - a: 2\r2/2 [====] - 1s 3ms/step - a: 3\r\n",
            "a=3",
        ),
        ("\r   9/Unknown 1s 2ms/step - a: 1\n[rank0]: 1/2 ━━ 0s 2ms/step - a: 2\n", ""),
        // These are a program's own lines.
        ("1/9 - a: 1\n2/9 [=>..] a: 2\n54/54 - 6s - 1ms/step - a: 3\n", "a=1 a=2 a=3"),
    ];
    check(&reading("auto", "a", &[]), &cases);
    check(&reading("katib", "a", &[r"(\w+): (\d+)"]), &cases);
    let killed = findings(&Spec::new(reading("auto", "a", &[])), "\r1/2 ━━ 0s 2ms/step - a: 1\x08");
    assert!(killed[0].message.contains("its epoch had not ended"), "{killed:?}");
}

#[test]
fn a_redraw_reports_only_what_has_changed() {
    let frame = |epoch: u8, percent: u8, value: u8| {
        format!("\rEpoch {epoch}: {percent}%|█| 1/2 [00:01<00:01, a={value}]")
    };
    let one_bar = [
        frame(0, 50, 1),
        frame(0, 100, 1),
        frame(0, 100, 2),
        frame(1, 0, 2),
        frame(1, 100, 2),
        frame(1, 100, 1),
    ];
    let bar_for_each_epoch = [frame(0, 100, 1), frame(1, 100, 1)].join("\n");
    let beside_bar = format!("{}\r    \ra=1\n{}{{'a': 1}}\n", frame(0, 50, 1), frame(0, 60, 1));
    check(
        &reading("auto", "a", &[]),
        &[
            (&one_bar.concat(), "a=1 a=2 a=1"),
            (&bar_for_each_epoch, "a=1 a=1"),
            (&beside_bar, "a=1 a=1 a=1"),
            ("\ra=1\ra=1\ra=2\ra=2\n\ra=2", "a=1 a=2 a=2"),
            ("step=1 a=1\rstep=2 a=1\r", "a=1 a=1"),
            ("a=1\r\na=1\r\n", "a=1 a=1"),
        ],
    );
}

#[test]
fn a_bar_that_shows_only_its_last_frame_is_known_until_training_goes_on() {
    let frame = |epoch: u8| {
        format!(
            "Epoch {epoch}/3  ━━━━ 30/30 0:00:00 • 0:00:00 7it/s v_num: 0\n            a: 0.4\n"
        )
    };
    let is_closing = |input: &str| {
        read(&reading("auto", "a", &[]), input.as_bytes(), false, pair)
            .1
            .noticed()
            .is_at_closing_frame()
    };
    assert!(is_closing(&frame(3)));
    assert!(!is_closing(&(frame(1) + &frame(2))));
    assert!(!is_closing("Epoch 3/3\n60/60 ━━━━ 0s 3ms/step - a: 0.4\n"));
}

#[test]
fn a_value_may_be_wrapped_onto_the_next_line_of_a_bars_last_column() {
    let indent = " ".repeat(40);
    let frame = format!(
        "Epoch 4/4  ━━━━ 60/60 0:00:00 • 0:00:00 9it/s a:   \n{indent}0.010 b:  \n{indent}0.015\n"
    );
    for names in ["a,b", ""] {
        assert_eq!(stepped_pairs(&reading("auto", names, &[]), &frame), "a=0.010@4 b=0.015@4");
    }
    check(
        &reading("auto", "a", &[]),
        &[("a:\n  1\n", ""), (&format!("{indent}a:\n{indent}3 files\n"), "")],
    );
}
