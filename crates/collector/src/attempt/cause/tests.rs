use Cause::*;

use super::*;

/// A traceback from the top level down to `step` in the user's file. Each line has this tag.
fn raised(tag: &str, exception: &str) -> String {
    let lines = [
        "Traceback (most recent call last):",
        r#"  File "/app/train.py", line 9, in <module>"#,
        r#"    main()  # or CUDA out of memory"#,
        r#"  File "/app/train.py", line 5, in step"#,
        r#"  File "/usr/lib/python3/site-packages/torch/x.py", line 1, in inner"#,
        exception,
    ];
    lines.map(|line| format!("{tag}{line}\n")).concat()
}

fn steps(count: u32) -> String {
    (1..=count).map(|step| format!("step {step} loss=0.{step}\n")).collect()
}

fn report(ranks: &[(u32, i32)]) -> String {
    let entry = |(rank, code): &(u32, i32)| {
        format!("  rank      : {rank} (local_rank: 0)\n  exitcode  : {code} (pid: 7)\n")
    };
    raised("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + &String::from_iter(ranks.iter().map(entry))
}

fn judged(output: &[&str], measured: &Measurements) -> Diagnosis {
    diagnose(&Vec::from_iter(output.concat().lines()), measured).0
}

fn cause_and_rank(output: &[&str]) -> (Option<Cause>, Option<u32>) {
    let diagnosis = judged(output, &Measurements { exit_code: Some(1), ..Default::default() });
    (diagnosis.cause, diagnosis.rank)
}

const LOST: &str = "RuntimeError: [gloo/pair.cc:561] Connection closed by peer [10.0.0.1]:7";
const TIMED_OUT: &str = "RuntimeError: Timed out waiting 8000ms for recv operation to complete";
const NO_GPU_MEMORY: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB";

#[test]
fn each_known_text_has_its_cause() {
    for (line, cause) in [
        (NO_GPU_MEMORY, GpuMemory),
        (
            "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
            GpuMemory,
        ),
        ("jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying", GpuMemory),
        ("RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error.", SharedMemory),
        (
            "Error while creating shared memory segment /dev/shm/nccl-Ab (size 9637888)",
            SharedMemory,
        ),
        ("OSError: [Errno 28] No space left on device", DiskFull),
        (
            "RuntimeError: [enforce fail at inline_container.cc:6] . unexpected pos 70 vs 59",
            DiskFull,
        ),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", Hardware),
        (
            "[E104] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)",
            Timeout,
        ),
        (LOST, LostPeer),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", Exception),
        ("RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.", Exception),
        ("_queue.Empty", Exception),
    ] {
        assert_eq!(cause_and_rank(&[&steps(5), &raised("", line)]).0, Some(cause), "{line}");
    }
}

#[test]
fn a_victim_never_hides_the_culprit_whichever_prints_first() {
    let (culprit, victim) = (raised("[rank1]: ", "KeyError: 'x'"), raised("[rank0]: ", LOST));
    let blames_victim = report(&[(1, -15), (0, 1)]);
    for output in [[&*culprit, &steps(9), &victim], [&victim, "", &culprit]] {
        let diagnosis = judged(&[&output.concat(), &blames_victim], &Measurements::default());
        assert_eq!(
            diagnosis.explain("it exited"),
            "rank 1 raised an exception (in step, train.py:5): `KeyError: 'x'`. Then it exited"
        );
    }
    assert_eq!(cause_and_rank(&[&victim, &report(&[(0, 1), (1, -11)])]), (None, Some(1)));
    assert_eq!(cause_and_rank(&[&victim, &report(&[(0, 1)])]), (Some(LostPeer), None));

    let waited = raised("[rank0]: ", TIMED_OUT);
    assert_eq!(cause_and_rank(&[&waited, &blames_victim]), (Some(Timeout), Some(1)));
    assert_eq!(cause_and_rank(&[&waited, &report(&[(1, -15), (2, -15), (0, 1)])]).1, None);
}

#[test]
fn an_error_that_training_survived_is_no_cause() {
    let caught = raised("", NO_GPU_MEMORY);
    assert_eq!(cause_and_rank(&[&caught, &steps(9)]), (None, None));
    assert_eq!(cause_and_rank(&["CUDA out of memory, halving\n", &steps(1)]), (None, None));
    assert_eq!(
        cause_and_rank(&[&caught, &steps(1), &raised("", "KeyError: 1")]).0,
        Some(Exception)
    );
    let in_thread = ["Exception in thread a:\n", &raised("", "KeyError: 1")];
    assert_eq!(cause_and_rank(&in_thread), (None, None));
    let crashed = Measurements { exit_code: Some(139), ..Default::default() };
    assert_eq!(judged(&[&raised("", "ImportError: optional")], &crashed).cause, None);
    let two = [raised("", "ImportError: optional"), raised("", "KeyError: 1")].concat();
    assert_eq!(judged(&[&two], &Measurements::default()).line.unwrap(), "KeyError: 1");

    let closing_summary = "wandb: Run summary:\nwandb: loss 0.5\nwandb: val_loss 0.7\n";
    assert_eq!(cause_and_rank(&[&steps(9), &caught, closing_summary]).0, Some(GpuMemory));
}

#[test]
fn the_first_exception_of_a_chain_counts() {
    let chain = "\nDuring handling of the above exception, another exception occurred:\n\n";
    for (first, cause) in [(NO_GPU_MEMORY, GpuMemory), (TIMED_OUT, Timeout)] {
        let output = [&*raised("", first), chain, &raised("", "AttributeError: in cleanup")];
        assert_eq!(cause_and_rank(&output).0, Some(cause));
    }
}

#[test]
fn a_kill_is_for_lack_of_memory_only_if_the_kernel_has_counted_one() {
    let output = [&*raised("[rank0]: ", LOST), &report(&[(0, 1), (1, -9)])];
    assert_eq!(cause_and_rank(&output), (None, Some(1)));
    let counted = Measurements { may_have_run_out_of_memory: true, ..Default::default() };
    let diagnosis = judged(&output, &counted);
    assert_eq!((diagnosis.cause, diagnosis.rank), (Some(HostMemory), Some(1)));
    assert_eq!(judged(&[&raised("", "KeyError: 1")], &counted).cause, Some(Exception));
}

#[test]
fn the_volume_that_is_full_decides_between_a_disk_and_shared_memory() {
    let full = |path: &str| Volume { path: path.into(), size_bytes: 64 << 20, is_full: true };
    let no_space = raised("", "OSError: [Errno 28] No space left on device");
    for (output, exit_code, path, cause) in [
        (&*no_space, 1, "/data", Some(DiskFull)),
        (&no_space, 1, SHM_PATH, Some(SharedMemory)),
        ("", 135, SHM_PATH, Some(SharedMemory)),
        ("", 135, "/data", None),
        ("", 1, SHM_PATH, None),
    ] {
        let (exit_code, volumes) = (Some(exit_code), vec![full(path)]);
        let diagnosis =
            judged(&[output], &Measurements { exit_code, volumes, ..Default::default() });
        assert_eq!((diagnosis.cause, diagnosis.volume), (cause, cause.map(|_| full(path))));
    }
}

#[test]
fn an_error_that_was_caught_never_hides_how_the_program_ended() {
    let line = |output: &[&str], exit_code| {
        judged(output, &Measurements { exit_code, ..Default::default() }).line
    };
    let logged = |error| "ERROR:root:going on\n".to_owned() + &raised("", error);
    let (optional, real) = (logged("ImportError: optional"), raised("", "KeyError: 1"));
    for output in [
        [&*optional, &raised("[rank1]: ", "KeyError: 1"), &raised("[rank0]: ", LOST)],
        [&logged(NO_GPU_MEMORY), "retrying with batch size 16\n", &real],
        ["WARNING CUDA out of memory, halving the batch size\n", "", &real],
        [&real, &raised("", LOST), ""],
        ["ERROR:root:bad label\n", &raised("[rank1]: ", "KeyError: 1"), "bye\n"],
        [&logged("KeyError: 1"), "wandb: Run summary:\n", ""],
        [&logged("KeyError: 1"), "W0104 18:14:50.7 10 api.py:1] Sending process 9 SIGTERM\n", ""],
    ] {
        assert_eq!(line(&output, Some(1)).as_deref(), Some("KeyError: 1"), "{output:?}");
    }
    assert_eq!(line(&[&optional, "data directory /x does not exist\n"], Some(1)), None);
    assert_eq!(line(&[&real, "usage: train.py [-h]\n"], Some(2)), None);
    assert_eq!(line(&[&optional], None), None);
    assert!(line(&[&real], Some(2)).is_some());
    let vague = raised("", "torch.distributed.DistBackendError: NCCL error: unhandled cuda error");
    assert_eq!(cause_and_rank(&["Cuda failure 2 'out of memory'\n", &vague]).0, Some(GpuMemory));
}

#[test]
fn a_rank_that_ends_with_no_tag_on_its_error_is_named() {
    let exited = [&*raised("[rank0]: ", LOST), &report(&[(0, 1), (1, 3)])];
    let message = judged(&exited, &Measurements::default()).explain("");
    assert!(message.starts_with("rank 1 exited with code 3"), "{message}");
    let spawned = ["-- Process 1 terminated with the following error:\n", &raised("", "KeyError")];
    assert_eq!(cause_and_rank(&spawned), (Some(Exception), Some(1)));
    let killed = raised("", "ProcessExitedException: process 1 terminated with signal SIGKILL");
    assert_eq!(cause_and_rank(&[&killed]), (None, Some(1)));
}

#[test]
fn the_telling_part_of_an_error_is_quoted() {
    let chain = "\nThe above exception was the direct cause of the following exception:\n\n";
    let worker = raised("", "RuntimeError: worker is killed by signal: Segmentation fault.");
    for (output, quote) in [
        (raised("", "ValueError: \nShapes differ:\n  got 3\n\nbye"), "Shapes differ: got 3"),
        (raised("", "ValueError: Exception encountered when calling f().\n\nBad axis"), "Bad axis"),
        ("Error in call to target 'a.B':\nTypeError('bad')\n".to_owned(), "TypeError('bad')"),
        (raised("  | ", "ExceptionGroup: loaders"), "ExceptionGroup: loaders"),
        (worker + chain + &raised("", "RuntimeError: worker exited unexpectedly"), "fault."),
    ] {
        let line = judged(&[&output], &Measurements::default()).line.unwrap();
        assert!(line.ends_with(quote) && !line.starts_with('|'), "{line}");
    }
    let lock = "  File \"/usr/lib/python3.11/multiprocessing/synchronize.py\", line 5, in f\n";
    let no_space = raised("", &format!("{lock}OSError: [Errno 28] No space left on device"));
    assert_eq!(cause_and_rank(&[&no_space]).0, Some(SharedMemory));
}
