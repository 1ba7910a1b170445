//! A seeded training command, and the judgement of what became of it.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Ran, run};

const BURSTS: u32 = 20;

pub struct Training {
    pub seed: u64,
    values_per_burst: u32,
    code: u8,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Exact,
    /// It reports a gap, which held no value.
    ExactDespiteGap,
    SaysWhatIsMissing,
}

impl Verdict {
    /// For a fault that must cost output: shows that it struck.
    #[track_caller]
    pub fn with_gap(self) -> Self {
        assert_ne!(self, Self::Exact);
        self
    }
}

impl Training {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { seed, values_per_burst: random.u32(1..300), code: [0, 0, 3, 42][random.usize(..4)] }
    }

    /// Prints about 2 MB in bursts, `pause` seconds apart. Every value has six digits, so a cut one
    /// shows.
    pub fn script(&self, pause: f32) -> String {
        let Self { values_per_burst: count, code, .. } = self;
        format!(
            "for burst in {{0..{}}}; do
                awk -v from=$[100000 + burst * {count}] 'BEGIN {{
                    for (n = 1; n <= {count}; n++) print \"loss=\" (from + n)
                    for (n = 0; n < 100; n++) printf \"%1000d\\n\", n }}'
                sleep {pause}
            done; exit {code}",
            BURSTS - 1
        )
    }

    /// The same pauses for the same seed, each shorter than `limit`.
    pub fn moments(&self, limit: Duration) -> impl Iterator<Item = Duration> {
        let mut random = fastrand::Rng::with_seed(!self.seed);
        std::iter::repeat_with(move || limit.mul_f64(random.f64()))
    }

    /// `report` is a summary, or the JSON of `status`.
    #[track_caller]
    pub fn judge(&self, ran: &Ran, report: &Value) -> Verdict {
        let seed = self.seed;
        let alone = run(Command::new("bash").args(["-c", &self.script(0.0)]));
        assert!(
            *ran == alone,
            "seed {seed}: exit {} after {} bytes; {}",
            ran.code,
            ran.stdout.len(),
            ran.stderr
        );

        let count = BURSTS * self.values_per_burst;
        let last = json!((100_000 + count).to_string());
        let found =
            ["min", "max", "latest", "count"].map(|field| report["metrics"]["loss"][field].clone());
        let says_so = |finding: &Value| {
            finding["code"] == "OutputDropped" || finding["code"] == "CollectorFailed"
        };
        let has_gap = report["findings"].as_array().unwrap().iter().any(says_so);
        if found == [json!("100001"), last.clone(), last, json!(count)] {
            return if has_gap { Verdict::ExactDespiteGap } else { Verdict::Exact };
        }
        assert!(has_gap, "seed {seed}: {report}");
        let was_printed =
            |value: &str| (100_001..=100_000 + count).contains(&value.parse().unwrap());
        assert!(
            found[..3].iter().filter_map(Value::as_str).all(was_printed),
            "seed {seed}: {report}"
        );
        assert!(found[3].as_u64().unwrap_or(0) < count.into(), "seed {seed}: {report}");
        Verdict::SaysWhatIsMissing
    }
}
