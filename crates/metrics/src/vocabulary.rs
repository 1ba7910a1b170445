//! The words that training programs put round their metrics. All compare in any case.

use std::collections::HashMap;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use trialtap_core::series::{Aggregate, Phase, Place};

/// A part that a word can play. One word may have several.
#[derive(Clone, Copy)]
pub(crate) enum Sense {
    LogLevel,
    Train,
    Val,
    Test,
    Avg,
    Best,
    /// It says when a value was taken or that there is one, and so tells no series from another.
    Neutral,
    /// It may stand within a name, but not at either end.
    Joiner,
    /// A row with this label sums up the others.
    Total,
    Rank,
    /// Before a number it names a rank, but only at the start of a line.
    Process,
    /// Its value names a phase or a data set.
    DataKey,
    /// Its value is text, and no part of the next name.
    TextKey,
    Unit,
    /// A name with this word says how well a model does.
    Measure,
    /// A name with this word is as a rule chosen and not measured.
    Setting,
    /// A name that ends with this word tells of the process.
    AboutProcess,
    /// A name that ends with this word tells where a run is.
    Counter,
    /// Settings follow it.
    Dump,
    /// In a call such as `EvalResult(loss=0.3)`, results follow it.
    Outcome,
}

const WORDS: [(Sense, &str); 20] = [
    (Sense::LogLevel, "debug info notice warn warning error critical success"),
    (Sense::Train, "train training trn"),
    (
        Sense::Val,
        "val valid validation validating validate vali dev eval evaluation evaluating evaluate",
    ),
    (Sense::Test, "test testing tst"),
    (Sense::Avg, "avg average averaged mean running smoothed moving"),
    (Sense::Best, "best"),
    (
        Sense::Neutral,
        "final first last current initial new now done finish finished complete completed end ended \
         start starting begin saved saving checkpoint resumed stopping result results metric metrics \
         improved improvement improving better worse found reached achieved increased decreased \
         stats summary report log root main model set phase got has is was the a an and with so far none true false nan inf \
         mon tue wed thu fri sat sun jan feb mar apr may jun jul aug sep oct nov dec am pm utc",
    ),
    (Sense::Joiner, "of per in on for at to from by after over than as"),
    (Sense::Total, "all total overall"),
    (Sense::Rank, "rank local_rank global_rank world_rank"),
    (Sense::Process, "default worker gpu process proc node replica device host client"),
    (Sense::DataKey, "mode phase split stage subset dataset data_name set task domain lang"),
    (Sense::TextKey, "model name device status state optimizer arch net file path type"),
    (
        Sense::Unit,
        "ns us ms s sec secs second seconds m min mins minutes h hr hrs hours d days b kb mb gb tb kib \
         mib gib gi mi x e it its fps hz db w bpc bits px pct epochs steps iters batches samples \
         tok tokens img imgs images frames wps tflops gflops",
    ),
    (
        Sense::Measure,
        "loss acc accuracy error err ppl perplexity score reward rew return auc auroc f precision prec recall \
         map ap miou iou dice bleu rouge psnr ssim wer cer mse rmse mae mape nll ndcg mrr top logloss \
         fid bpc bpb xent",
    ),
    (
        Sense::Setting,
        "size seed num number n workers epochs params parameters max min decay momentum dropout dim \
         layers weight scale threshold thresh coef factor eps smoothing interval freq every warmup \
         patience tol port version id gpus devices length limit",
    ),
    (Sense::AboutProcess, "pid tid rank local_rank global_rank exitcode errno v_num lineno"),
    (Sense::Counter, "epoch step global_step iter iteration rank eta elapsed remaining"),
    (
        Sense::Dump,
        "namespace args arguments config configs configuration cfg options opts opt settings \
         hyperparameters hparams hyp params parameters flags kwargs",
    ),
    (Sense::Outcome, "result results output metrics stats summary scores epoch"),
];

/// The senses of one word.
#[derive(Clone, Copy, Default)]
pub(crate) struct Word(u32);

impl Word {
    pub fn of(text: &[u8]) -> Self {
        static KNOWN: LazyLock<HashMap<&[u8], u32, RandomState>> = LazyLock::new(|| {
            let mut known = HashMap::default();
            for (sense, words) in WORDS {
                let words = words.split(' ').map(str::as_bytes);
                words.for_each(|word| *known.entry(word).or_default() |= 1 << sense as u32);
            }
            known
        });
        let mut room = [0; 16];
        let Some(lower) = room.get_mut(..text.len()) else { return Self(0) };
        lower.iter_mut().zip(text).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        Self(KNOWN.get(&*lower).copied().unwrap_or(0))
    }

    /// The senses of all the words of a name such as `val/top1_acc` or `trainLoss`.
    pub fn within(name: &[u8]) -> Self {
        let is_one_word = |last: &u8, next: &u8| *last < b'a' || *next >= b'a';
        let runs = name.split(|byte| !byte.is_ascii_alphabetic()).filter(|run| !run.is_empty());
        let senses_of = |run: &[u8]| {
            let parts = run.chunk_by(is_one_word).filter(|part| part.len() < run.len());
            parts.fold(Self::of(run).0, |senses, part| senses | Self::of(part).0)
        };
        Self(runs.fold(0, |senses, run| senses | senses_of(run)))
    }

    pub fn is(self, sense: Sense) -> bool {
        self.0 >> sense as u32 & 1 != 0
    }

    pub fn is_any(self, senses: &[Sense]) -> bool {
        senses.iter().any(|sense| self.is(*sense))
    }

    pub fn phase(self) -> Option<Phase> {
        let phases =
            [(Sense::Val, Phase::Val), (Sense::Test, Phase::Test), (Sense::Train, Phase::Train)];
        phases.into_iter().find_map(|(sense, phase)| self.is(sense).then_some(phase))
    }

    pub fn aggregate(self) -> Option<Aggregate> {
        let best = self.is(Sense::Best).then_some(Aggregate::Best);
        best.or(self.is(Sense::Avg).then_some(Aggregate::Avg))
    }

    /// True for a word that certainly makes another series of the name after it, as `val` does.
    pub fn is_qualifier(self) -> bool {
        self.phase().is_some() || self.aggregate().is_some()
    }

    /// True for a word that makes no other series of the name after it, as `final` doesn't.
    pub fn is_neutral(self) -> bool {
        self.is(Sense::Neutral) || self.is(Sense::Joiner)
    }
}

/// True for `INFO` and the like. In lower case, `error` may well be a metric.
pub(crate) fn is_log_level(word: &[u8]) -> bool {
    word.last().is_some_and(u8::is_ascii_uppercase) && Word::of(word).is(Sense::LogLevel)
}

/// True for a name such as `val_loss` or `Acc@1`, but not for `loss_scale`.
pub(crate) fn is_measure(name: &str) -> bool {
    let words = Word::within(name.as_bytes());
    (words.is(Sense::Measure) || name.ends_with("loss")) && !words.is(Sense::Setting)
}

/// True for `grad_norm`, `train/grad norm` or `gnorm`, but not for the setting `max_grad_norm`.
pub(crate) fn is_gradient_norm(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with("gnorm")
        || (name.contains("grad") && name.ends_with("norm") && !name.contains("max"))
}

/// Adds to a place what some words of its line say of it.
pub(crate) fn qualify(place: &mut Place, words: &str) {
    if !words.is_empty() {
        let words = words.split([' ', '\n', '/', '.']);
        words.filter(|it| !Word::of(it.as_bytes()).is_neutral()).for_each(|it| label(place, it));
    }
}

/// As [`qualify`], for a word that is there to tell series apart, as a folder's name is.
pub(crate) fn label(place: &mut Place, word: &str) {
    const MAX_LABEL_BYTES: usize = 160;
    let known = Word::of(word.as_bytes());
    let (stem, number) = word.split_at(word.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let is_rank = Word::of(stem.trim_end_matches(['_', '-']).as_bytes()).is(Sense::Rank);
    if known.is_qualifier() {
        place.phase = known.phase().or(place.phase);
        place.aggregate = known.aggregate().or(place.aggregate);
    } else if is_rank && let Ok(rank) = number.parse() {
        place.rank = Some(rank);
    } else if !word.is_empty()
        && place.label.len() + word.len() < MAX_LABEL_BYTES
        && !place.label.split(' ').any(|earlier| earlier == word)
    {
        // As in `test-clean` or `valid_0's`.
        place.phase = place.phase.or(Word::within(word.as_bytes()).phase());
        place.label.extend((!place.label.is_empty()).then_some(' '));
        place.label.push_str(word);
    }
}

pub(crate) fn is_among(words: &[&str], word: &[u8]) -> bool {
    words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// The phase that a name such as `val_loss` has in it.
pub fn phase_in(name: &str) -> Option<Phase> {
    Word::within(name.as_bytes()).phase()
}

/// True for a name that tells where a run is, and not how it is doing.
pub fn is_bookkeeping(name: &str) -> bool {
    Word::of(name.as_bytes()).is(Sense::Counter)
}
