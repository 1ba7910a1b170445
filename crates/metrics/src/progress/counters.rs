//! Finds the counters in one line of output.

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::bytes::{Captures, Regex};

use crate::bytes::split_last_letters;
use crate::vocabulary::is_among;

/// These words name a counter that has other counters within it.
const OUTER_UNITS: [&str; 4] = ["epoch", "round", "fold", "trial"];
/// Only so much of a line's start is searched, which bounds the time that a long line takes.
const SEARCHED_BYTES: usize = 400;

/// `Epoch 3/10`, `step: [ 41/9,000]` or `Iter(train) 5 of 80`, and also `Epoch 3` with no total.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    let units = "epoch|round|fold|trial|episode|iteration|iter|update|step";
    let count = r"\d{1,3}(?:,\d{3})+\b|\d+";
    let word = format!(r"\b(?:global_|train_)?(?<unit>{units})s?(?:\(train\))?");
    let total = format!("(?: */ *| of )(?<total>{count})");
    // This shows that the numbers are part of something else, such as a date or a duration.
    let more = r"(?<more>[./]\d|[a-z%])";
    pattern(&format!(r"(?i){word}[ \t:=\[#(]*(?<count>{count})(?:{total})?{more}?"))
});
/// A bar as tqdm or Ultralytics draws it: ` 25%|██  | 50/200 [00:31<01:33`.
static BAR: LazyLock<Regex> = LazyLock::new(|| {
    let drawing = r"\d+%(?:\|[^|]*\|| [\x80-\xff]+)";
    let clock = r"\[[\d:]+<(?<left>[\d:]+)";
    pattern(&format!(r"{drawing} +(?<count>\d+)/(?<total>\d+) (?:{clock})?"))
});
/// `[7/50]` at the start of a line, or `3/50` at the start of a bar's label.
static LEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?<bracket>\[ *)?(?<count>\d+)/(?<total>\d+)[\] ]"));
/// After one of these, a counter is not that of training.
static OTHER_WORK: LazyLock<Regex> = LazyLock::new(|| {
    let evaluation = r"val\b|validat|eval|test|sanity|predict|infer|best|warm|comput";
    let transfer = "load|download|upload|fetch|resolv|scann|cach|sav|writ|read";
    let data = r"generat|map\b|filter|tokeni|extract|preprocess|process|prepar|convert";
    pattern(&format!(r"(?i)\b(?:{evaluation}|{transfer}|{data}|compil|build)"))
});
/// What shows that an epoch is over, and not just beginning, when it follows the epoch's counter.
static RESULT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\d\.\d|nan|inf\b|done|finish|complete|\bend"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the pattern is valid")
}

/// One showing of a counter that has a total.
#[derive(Debug, PartialEq)]
pub struct ShownCounter {
    /// Its word in lower case, such as `epoch`. A bar has none.
    pub unit: String,
    pub count: u64,
    pub total: u64,
    /// The line announces the epoch with this number, which is yet to be done.
    pub is_heading: bool,
    /// It counts epochs or the like.
    pub is_outer: bool,
    /// The time left, as a bar shows it.
    pub time_left: Option<SignedDuration>,
}

/// Something in a line that tells where a run is.
#[derive(Debug, PartialEq)]
pub enum Sighting {
    Counter(ShownCounter),
    /// An epoch's number with no total, as in `Epoch 3:`.
    OpenEpoch(u64),
}

/// What a line shows, from left to right, and so from the outside in.
pub fn sightings(line: &[u8]) -> Vec<Sighting> {
    let line = &line[..line.len().min(SEARCHED_BYTES)];
    let bar = BAR.captures(line);
    // What follows a bar's label is its own values, or other output that has run into it.
    let label = &line[..bar.as_ref().map_or(line.len(), |bar| bar.get_match().start())];

    let mut found = Vec::new();
    if let Some(leading) = LEADING.captures(label) {
        let is_epoch_of_bar = bar.is_some();
        if is_epoch_of_bar || leading.name("bracket").is_some() {
            let unit = if is_epoch_of_bar { "epoch" } else { "" };
            found.extend(counter(unit, &leading, is_epoch_of_bar).map(Sighting::Counter));
        }
    }
    for named in NAMED.captures_iter(label) {
        let place = named.get_match().range();
        if named.name("more").is_some() || is_other_work(&line[..place.start]) {
            continue;
        }
        let unit = String::from_utf8_lossy(&named["unit"]).to_lowercase();
        let rest = &line[place.end..];
        let has_inner_counter = bar.is_some() || NAMED.captures(rest).is_some_and(has_total);
        if named.name("total").is_some() {
            let is_heading = has_inner_counter || !RESULT.is_match(rest);
            found.extend(counter(&unit, &named, is_heading).map(Sighting::Counter));
        } else if unit == "epoch" && !is_setting(&line[..place.end]) {
            found.extend(number(&named["count"]).map(Sighting::OpenEpoch));
        }
    }
    if let Some(bar) = bar.filter(|_| !is_other_work(label)) {
        let (_, last_word) =
            split_last_letters(label.trim_ascii().strip_suffix(b":").unwrap_or(b""));
        let counts_epochs = is_among(&["epoch", "epochs"], last_word);
        found.extend(counter("", &bar, false).map(|counter| {
            let time_left = bar.name("left").and_then(|clock| clock_time(clock.as_bytes()));
            Sighting::Counter(ShownCounter { is_outer: counts_epochs, time_left, ..counter })
        }));
    }
    found
}

/// A quick test that most lines with no sighting fail.
pub fn may_have_sighting(line: &[u8]) -> bool {
    static CUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d(?: */ *| of )\d|poch|POCH"));
    CUE.is_match(&line[..line.len().min(SEARCHED_BYTES)])
}

fn has_total(named: Captures) -> bool {
    named.name("total").is_some()
}

/// Whether the text before a counter says that it counts something else. In `val loss=0.3 step 4/9`
/// the word belongs to a metric, so only what follows the last number counts.
fn is_other_work(before: &[u8]) -> bool {
    let last_fraction = before.windows(2).rposition(|pair| matches!(pair, [b'.', b'0'..=b'9']));
    OTHER_WORK.is_match(&before[last_fraction.unwrap_or(0)..])
}

/// True for `epochs=10` and `Epochs: 10`, which say how many there will be.
fn is_setting(up_to_count: &[u8]) -> bool {
    let word = up_to_count.iter().rposition(u8::is_ascii_alphabetic);
    word.is_some_and(|end| up_to_count[end].eq_ignore_ascii_case(&b's'))
}

/// None for a count past its total, and for a total of 1, which tells nothing.
fn counter(unit: &str, found: &Captures, is_heading: bool) -> Option<ShownCounter> {
    let (count, total) = (number(&found["count"])?, number(&found["total"])?);
    let is_outer = OUTER_UNITS.contains(&unit);
    (count <= total && total > 1).then(|| ShownCounter {
        unit: unit.to_owned(),
        count,
        total,
        is_heading: is_heading && is_outer,
        is_outer,
        time_left: None,
    })
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.replace(',', "").parse().ok()
}

/// Reads `01:33` or `2:01:33`.
fn clock_time(clock: &[u8]) -> Option<SignedDuration> {
    let mut parts = clock.split(|byte| *byte == b':');
    let seconds =
        parts.try_fold(0_u64, |sum, part| sum.checked_mul(60)?.checked_add(number(part)?))?;
    Some(SignedDuration::from_secs(seconds.try_into().ok()?))
}
