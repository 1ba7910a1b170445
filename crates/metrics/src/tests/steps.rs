use super::*;

#[test]
fn a_value_takes_the_step_of_its_line_or_else_of_an_earlier_one() {
    let far = format!("Epoch 7/9\n{}loss=1\n", "a writer at work, round the clock\n".repeat(9000));
    for (input, expected) in [
        (
            "Iteration 3, loss = 1\n[7]\tloss:2\n8: loss: 3\n10:15:02 loss=4",
            "loss=1@3 loss=2@7 loss=3@8 loss=4@3",
        ),
        (
            "Epoch 1/2\nloss=1\nloss=2\nstep 5 loss=3\nEpoch 2/2\n\nloss=4",
            "loss=1@1 loss=2@1 loss=3@1 loss=4@2",
        ),
        ("[3/4] 1 tree, loss: 1", "loss=1@3"),
        ("epoch: 3\nloss: 1", "loss=1@3"),
        (&far, "loss=1@7"),
        // These steps come after their values, or are no steps.
        ("loss=1\nstep=1\nloss=2\nstep=2", "loss=1@- loss=2@-"),
        ("loss=1\nEpoch 1 done\nloss=2\nEpoch 2\nloss=3", "loss=1@- loss=2@- loss=3@2"),
        ("Epoch 3/3\nRestoring the best epoch: 2.\nloss=1", "loss=1@3"),
        ("Namespace(lr=0.1, epoch=100)\nloss=1", "loss=1@-"),
        (" {\n  \"step\": 1\n },\n {\n  \"loss\": 2,\n  \"step\": 2\n }", "loss=2@-"),
    ] {
        assert_eq!(stepped_pairs(&reading("auto", "loss", &[]), input), expected, "{input:.80}");
    }
}

#[test]
fn a_step_stays_within_its_stream() {
    let mut reader = reader_of(&reading("auto", "loss", &[]), Default::default());
    let mut steps = Vec::new();
    for (is_stderr, lines) in
        [(false, "Epoch 1\n"), (true, "Epoch 9\n"), (false, "loss=1\n"), (true, "loss=2\n")]
    {
        reader.switch_stream(is_stderr);
        reader.push(lines.as_bytes(), &mut |row| steps.push(serde_json::json!(row.step)));
    }
    assert_eq!(steps, [1, 9]);
}

#[test]
fn lines_chooses_values_but_keeps_headers_and_headings() {
    let chosen =
        |pattern: &str| reading("auto", "loss", &[]).with_lines(pattern.parse().ok()).unwrap();
    for (pattern, input, expected) in [
        ("^Test", "Epoch 2\nTrain: loss=1\nTest: loss=2\n", "loss=2@2"),
        (",val,", "step,split,loss\n1,train,0.9\n1,val,1.2\n", "loss=1.2@1"),
        (
            r"rank0\b",
            "[rank0] Epoch 1\n[rank1] Epoch 2\n[rank1] loss=1\n[rank0] loss=2\n",
            "loss=2@1",
        ),
    ] {
        assert_eq!(stepped_pairs(&chosen(pattern), input), expected);
    }
}
