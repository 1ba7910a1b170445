//! The words that training programs put round their metrics. All compare in any case.

const LOG_LEVELS: &[&str] = &["debug", "info", "notice", "warn", "warning", "error"];
/// The first word of each is its usual name.
const DATA_SPLITS: &[&[&str]] = &[
    &["train", "training"],
    &["val", "valid", "validation", "dev", "eval", "evaluation"],
    &["test", "testing"],
];
const AGGREGATES: &[&str] = &["avg", "average", "mean", "best", "running"];
/// These say when a value was taken, or only join words.
const FILLERS: &[&str] = &[
    "final",
    "first",
    "last",
    "current",
    "initial",
    "new",
    "done",
    "finished",
    "complete",
    "completed",
    "the",
    "a",
    "and",
    "with",
    "has",
    "of",
    "epoch",
    "step",
    "s",
    "ms",
];
const TOTALS: &[&str] = &["all", "total", "overall"];
const BOOKKEEPING: &[&str] =
    &["epoch", "step", "global_step", "iter", "iteration", "rank", "eta", "elapsed", "remaining"];

pub fn is_among(words: &[&str], word: &[u8]) -> bool {
    words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

pub fn is_log_level(word: &[u8]) -> bool {
    is_among(LOG_LEVELS, word)
}

/// The usual name of the part of the data that `word` stands for: `train`, `val` or `test`.
pub fn data_split(word: &[u8]) -> Option<&'static str> {
    DATA_SPLITS.iter().find(|words| is_among(words, word)).map(|words| words[0])
}

/// True for a word that certainly makes another series of the name after it, as `val` and `avg` do.
pub fn is_qualifier(word: &[u8]) -> bool {
    data_split(word).is_some() || is_among(AGGREGATES, word)
}

/// True for a word that makes no other series of the name after it, as `INFO` and `final` don't.
pub fn is_neutral(word: &[u8]) -> bool {
    is_log_level(word) || is_among(FILLERS, word)
}

/// True for the label of a table's row that sums up the others.
pub fn is_total(label: &[u8]) -> bool {
    is_among(TOTALS, label)
}

/// True for a name that tells where a run is, and not how it is doing.
pub fn is_bookkeeping(name: &str) -> bool {
    is_among(BOOKKEEPING, name.as_bytes())
}
