//! Whole sweeps, from run directories and from the copies that real collectors have saved: generated
//! ones, and real ones whose output is in tests/fixtures/sweeps.

use std::fs;
use std::process::Stdio;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::runs::Runs;
use crate::support::{Background, finding_codes, repo, run};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const SCRIPT: &str = r#"cat "$OUTPUT"; exit $STATUS"#;
const STEPS: usize = 8;

/// One pod, which prints `output` and exits with `status`.
#[derive(Default)]
struct Pod<'a> {
    job: &'a str,
    index: usize,
    output: &'a str,
    status: i32,
    words: &'a [&'a str],
    /// A configuration file of the TRL sweep.
    file: Option<&'a str>,
    /// Beside its index.
    labels: Value,
    /// The uid of its batch Job, if that is not the name of `job`.
    own_job: Option<&'a str>,
}

impl Pod<'_> {
    /// Runs the launcher and the collector as the pod would, and saves the run under `saved`.
    fn save_in(&self, runs: &Runs) {
        let mut labels = json!({INDEX: self.index.to_string(), "job-name": self.job});
        json_patch::merge(
            &mut labels,
            &json!(self.labels.as_object().cloned().unwrap_or_default()),
        );
        let kind = if self.own_job.is_some() { "JobSet" } else { "Job" };
        let place =
            json!({"job": {"kind": kind, "name": self.job, "uid": self.job}, "labels": labels});
        let rig = Rig::new(json!({"save": runs.path("saved"), "place": place}));
        rig.write("output", self.output);
        self.file.iter().for_each(|name| rig.write(name, &fixture(&format!("trl/{name}"))));
        let own_job = self.own_job.unwrap_or(self.job);
        let stem = own_job.split('#').next().unwrap();
        let name = format!("{stem}-{}-{:08x}", self.index, fastrand::u32(..));
        let mut collector = rig.collector();
        collector.env("TRIALTAP_POD_NAME", name).env("TRIALTAP_JOB_UID", own_job);
        collector.env("TRIALTAP_JOB_INDEX", self.index.to_string()).stdout(Stdio::null());
        let collector = Background::start(&mut collector);
        let mut launcher = rig.launcher(&[], &[&["sh", "-c", SCRIPT], self.words].concat());
        launcher.env("OUTPUT", "output");
        assert_eq!(run(launcher.env("STATUS", self.status.to_string())).code, self.status);
        rig.end(collector);
    }

    fn run_in(&self, runs: &Runs, directory: &str) {
        fs::write(runs.path("output"), self.output).unwrap();
        let words = [&["run", "--dir", directory, "--", "sh", "-c", SCRIPT], self.words].concat();
        run(runs.command(&words).env("OUTPUT", "output").env("STATUS", self.status.to_string()));
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum End {
    Well,
    Crash,
    CrashBehindPipe,
    Nan,
    NanAsZero,
}

#[derive(Debug, Clone)]
struct Training {
    /// For each earlier attempt, how many steps it does and how many of those are lost again.
    crashes: Vec<(usize, usize)>,
    end: End,
    ranks: usize,
}

fn training() -> impl Strategy<Value = Training> {
    use End::*;
    let ends = vec![Well, Well, Well, Well, Crash, CrashBehindPipe, Nan, NanAsZero];
    let crashes = prop::collection::vec((1..4_usize, 0..5_usize), 0..3);
    (crashes, prop::sample::select(ends), 1..3_usize).prop_map(|(crashes, end, ranks)| Training {
        crashes,
        end,
        ranks,
    })
}

impl Training {
    /// Each attempt's output for each rank with its status, and the lowest loss that counts. Values
    /// that must not count are the lowest of all, so that any of them would win.
    fn play(
        &self,
        losses: &mut impl Iterator<Item = u32>,
    ) -> (Vec<(Vec<String>, i32)>, Option<u32>) {
        let (mut spans, mut next) = (Vec::new(), 1);
        for (done, lost) in &self.crashes {
            spans.push(next..next + done);
            next = (next + done).saturating_sub(*lost).max(1);
        }
        spans.push(next..STEPS + 1);
        let (mut attempts, mut counted) = (Vec::new(), Vec::new());
        for (at, span) in spans.iter().enumerate() {
            let is_last = at + 1 == spans.len();
            let mut outputs = vec![String::new(); self.ranks];
            for (step, rank) in
                span.clone().flat_map(|step| (0..self.ranks).map(move |it| (step, it)))
            {
                let is_redone = spans[at + 1..].iter().any(|later| later.start <= step);
                let counts = rank == 0 && !is_redone && self.end == End::Well;
                let loss = losses.next().unwrap() + if counts { 1000 } else { 0 };
                counted.extend(counts.then_some(loss));
                let values = match self.end {
                    End::Nan if is_last && step >= STEPS - 1 => "loss=nan grad_norm=nan".to_owned(),
                    End::NanAsZero if is_last && step >= STEPS - 1 => {
                        "loss=0 grad_norm=nan".to_owned()
                    }
                    _ => format!("loss=0.{loss:04} grad_norm=1.5"),
                };
                outputs[rank] += &format!("[rank {rank}] step {step} {values}\n");
            }
            if is_last && self.end == End::CrashBehindPipe {
                let traceback =
                    "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\n";
                outputs[self.ranks - 1] += &format!("{traceback}RuntimeError: boom\n");
            }
            attempts.push((outputs, i32::from(!is_last || self.end == End::Crash)));
        }
        (attempts, counted.into_iter().min())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, max_shrink_iters: 8, failure_persistence: None, ..Default::default() })]
    #[test]
    fn compare_picks_the_run_that_is_known_to_be_best(
        trainings in prop::collection::vec(training(), 2..5),
        losses in Just(Vec::from_iter(1..1000_u32)).prop_shuffle(),
    ) {
        let (runs, mut losses) = (Runs::new(), losses.into_iter());
        let mut sound = Vec::new();
        for (number, training) in trainings.iter().enumerate() {
            let (attempts, lowest) = training.play(&mut losses);
            sound.extend(lowest.map(|loss| (format!("0.{loss:04}"), number.to_string())));
            let (nodes, rate) = (training.ranks.to_string(), number.to_string());
            let words = &["torchrun", "--nnodes", &nodes, "train.py", "--lr", &rate];
            let own_job = format!("job{number}");
            for (outputs, status) in attempts {
                let pod = Pod { status, words, ..Pod::default() };
                Pod { output: &outputs.concat(), ..pod }.run_in(&runs, &format!("local/{number}"));
                for (rank, output) in outputs.iter().enumerate() {
                    let (job, index) = if training.ranks > 1 { (&*own_job, rank) } else { ("sweep", number) };
                    Pod { job, index, output, status, words, ..Pod::default() }.save_in(&runs);
                }
            }
        }
        sound.sort();
        for place in ["local", "saved"] {
            let json = runs.ask(&["compare", place, "-o", "json"]).success().json();
            let rows = json["runs"].as_array().unwrap();
            prop_assert_eq!(rows.len(), trainings.len());
            let best = rows.iter().find(|row| row["target"] == json["best"]);
            let expected = sound.first().map(|(_, rate)| &**rate);
            prop_assert_eq!(best.and_then(|it| it["parameters"]["lr"].as_str()), expected, "{:#}", json);
            for (row, (loss, _)) in rows.iter().zip(&sound) {
                let whole = &row.get("resumed").unwrap_or(row)["metrics"]["loss"];
                prop_assert_eq!(json!([whole["min"], whole["count"]]), json!([loss, STEPS]), "{:#}", row);
            }
            let strict = runs.ask(&["wait", place, "--strict"]).code;
            prop_assert_eq!(strict == 0, sound.len() == trainings.len());
        }
    }
}

fn fixture(path: &str) -> String {
    fs::read_to_string(repo("tests/fixtures/sweeps").join(path)).unwrap()
}

/// The parameters that `compare` has columns for, its line on the best run, and the jobs or indexes
/// that `wait --strict` refuses.
fn outcome(runs: &Runs, selectors: &[String]) -> (String, String, Vec<usize>) {
    let text = runs.ask(&["compare", "saved"]).success().stdout;
    let (_, columns) = text.split_once("STATE").unwrap();
    let columns =
        Vec::from_iter(columns.split_once("BEST").unwrap().0.split_whitespace()).join(" ");
    let best = text
        .replace('\n', " ")
        .split_once(" with ")
        .unwrap()
        .1
        .split("  ")
        .next()
        .unwrap()
        .to_owned();
    let is_refused = |at: &usize| {
        runs.ask(&["wait", "saved", "-l", &selectors[*at], "--strict", "--timeout=9"]).code != 0
    };
    (
        columns,
        best.split(" !").next().unwrap().trim().to_owned(),
        (0..selectors.len()).filter(is_refused).collect(),
    )
}

fn indexes(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{INDEX}={index}")).collect()
}

#[test]
fn a_trl_sweep_over_yaml_files_has_its_rates_and_the_diverged_run_loses() {
    let runs = Runs::new();
    for index in 0..4 {
        let file = format!("sft-{index}.yaml");
        let (output, words) =
            (&fixture(&format!("trl/{index}.log")), &["sft.py", "--config", &file]);
        Pod { job: "trl", index, output, words, file: Some(&file), ..Pod::default() }
            .save_in(&runs);
    }
    let columns = "config learning_rate seed output_dir index";
    let best = "learning_rate=0.01 seed=8, by the lowest loss";
    assert_eq!(outcome(&runs, &indexes(4)), (columns.into(), best.into(), vec![2]));
}

#[test]
fn a_hydra_sweep_has_its_settings_from_the_dump_alone_and_is_grouped_across_seeds() {
    let runs = Runs::new();
    for index in 0..8 {
        let output = &fixture(&format!("hydra/{index}.log"));
        Pod { job: "hydra", index, output, words: &["classify.py"], ..Pod::default() }
            .save_in(&runs);
    }
    let best = "model.width=16 optim.lr=0.1 seed=0, by the lowest val_loss";
    let columns = "model.width optim.lr seed index";
    assert_eq!(outcome(&runs, &indexes(8)), (columns.into(), best.into(), vec![]));
    let json = runs.ask(&["compare", "saved", "--across", "seed", "-o", "json"]).success().json();
    let groups = json["groups"].as_array().unwrap();
    assert_eq!(
        (groups.len(), &groups[0]["parameters"]),
        (4, &json!({"model.width": "16", "optim.lr": "0.1"}))
    );
}

#[test]
fn each_two_pod_torchrun_job_is_one_run_and_a_crash_behind_tee_loses() {
    let runs = Runs::new();
    let jobs = [("fast", "0.2"), ("slow", "0.01"), ("crash", "0.3")];
    for ((job, rate), index) in jobs.iter().flat_map(|job| [(job, 1), (job, 0)]) {
        let (output, rank) = (&fixture(&format!("torchrun/{job}-{index}.log")), index.to_string());
        let words = &["torchrun", "--nnodes", "2", "--node-rank", &rank, "ddp.py", "--lr", rate];
        Pod { job, index, output, words, ..Pod::default() }.save_in(&runs);
    }
    let selectors = jobs.map(|(job, _)| format!("job-name={job}"));
    let best = "lr=0.2 crash_at=None, by the lowest loss";
    assert_eq!(outcome(&runs, &selectors), ("lr crash_at".into(), best.into(), vec![2]));
    let exported = runs.ask(&["export", "saved", "-l", "job-name=fast"]).success().stdout;
    assert_eq!(exported.matches(",loss,").count(), 40);
}

#[test]
fn the_saved_pods_of_a_restarted_job_set_are_one_run_with_its_leaders_values() {
    for (last_loss, codes) in
        [("0.5", vec!["CommandFailed"]), ("nan", vec!["CommandFailed", "Diverged"])]
    {
        let runs = Runs::new();
        for (own_job, global_index, output, status) in [
            ("set-leader#1", "0", "step 1 loss=0.9\nstep 2 loss=0.01\n", 1),
            ("set-worker#1", "1", "", 0),
            ("set-leader#2", "0", &format!("step 2 loss=0.7\nstep 3 loss={last_loss}\n"), 0),
            ("set-worker#2", "1", "step 2 loss=0.2\nstep 3 loss=0.1\n", 0),
        ] {
            let labels = json!({"jobset.sigs.k8s.io/job-global-index": global_index});
            Pod { job: "set", own_job: Some(own_job), labels, output, status, ..Pod::default() }
                .save_in(&runs);
        }
        let status = runs.status("saved");
        assert_eq!(
            (json!([status["state"], status["attempt"]]), finding_codes(&status)),
            (json!(["succeeded", 2]), codes)
        );
        let json = runs.ask(&["compare", "saved", "-o", "json"]).success().json();
        assert_eq!((&json["runs"], json["best"].is_null()), (&json!([status]), last_loss == "nan"));
        let lowest = if last_loss == "nan" { "0.7" } else { "0.5" };
        assert_eq!(status["resumed"]["metrics"]["loss"]["min"], lowest);
    }
}
