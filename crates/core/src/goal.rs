//! Whether a lower or a higher value of the objective is better.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LOSSES: &str = "loss nll logloss mlogloss";
const ERRORS: &str = "error err mse rmse mae mape rmsle merror perplexity ppl wer cer fid";
const REWARDS: &str = "reward rew return";
/// Some programs print these from 0 to 1, and others in percent.
const SHARES: &str = "accuracy acc f1 auc auroc aucpr auprc precision recall map iou miou dice \
    bleu rouge rougel rougelsum match ndcg mrr";
const OTHER_SCORES: &str = "psnr ssim r2";
const OF_EVALUATION: &str = "map miou bleu rouge rougel rougelsum match ndcg mrr wer cer fid";
/// The only words that may follow one of those. Any other, as in `loss_scale` or `reward_std`, may
/// turn the meaning round.
const QUALIFIERS: &str = "train training val valid validation dev eval evaluation test testing \
    best mean avg average total final epoch step metrics top macro micro weighted binary multi \
    multiclass categorical sparse balanced roc log squared absolute root rate episode episodic ep \
    rollout charts exact on the set b s";
/// These words say that a value was taken on held-out data.
const HELD_OUT: &str = "cv oof holdout heldout";
/// Any word may come before one of those, as in `box_loss`, but for these. They turn the meaning
/// round, make it a setting's, or name a player of a game, whose loss says nothing of the result.
const SPOILERS: &str = "neg negative std standard var delta diff min max use no num mixed target \
    stop d g disc gen discriminator generator actor critic policy value q qf pg vf entropy coef";

/// What a metric's name says that it measures.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Measure {
    pub kind: MeasureKind,
    /// A word before it names what it is of, as `box` does in `box_loss`.
    pub is_partial: bool,
    /// It is worked out on held-out data as a rule, as mAP, BLEU and `cv_acc` are.
    pub is_of_evaluation: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MeasureKind {
    Loss,
    Error,
    Reward,
    Share,
    OtherScore,
}

impl Measure {
    /// None unless the name leaves no doubt, as `val_loss` and `top1-accuracy` don't.
    pub fn of(name: &str) -> Option<Self> {
        use MeasureKind::*;
        let lists = [
            (Loss, LOSSES),
            (Error, ERRORS),
            (Reward, REWARDS),
            (Share, SHARES),
            (OtherScore, OTHER_SCORES),
        ];
        let name = name.to_lowercase();
        let words = name.rsplit(|c: char| !c.is_alphanumeric());
        let is_held_out = words.clone().any(|word| HELD_OUT.split(' ').any(|known| known == word));
        let mut found: Option<Self> = None;
        for word in words {
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let has = |list: &str| list.split(' ').any(|known| known == word || known == stem);
            match &mut found {
                _ if stem.is_empty() || has(QUALIFIERS) || has(HELD_OUT) => {}
                _ if has(SPOILERS) => return None,
                Some(measure) => measure.is_partial = true,
                None => {
                    let (kind, _) = lists.into_iter().find(|(_, list)| has(list))?;
                    found = Some(Self {
                        kind,
                        is_partial: false,
                        is_of_evaluation: is_held_out || has(OF_EVALUATION),
                    });
                }
            }
        }
        found
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Goal {
    Minimize,
    Maximize,
}

impl Goal {
    /// The goal of a metric whose name tells its [`Measure`].
    pub fn implied_by(name: &str) -> Option<Self> {
        let is_cost = matches!(Measure::of(name)?.kind, MeasureKind::Loss | MeasureKind::Error);
        Some(if is_cost { Self::Minimize } else { Self::Maximize })
    }

    /// The value as a number that is the lower, the better the value is.
    pub fn cost(self, value: f64) -> f64 {
        if self == Self::Maximize { -value } else { value }
    }
}

impl FromStr for Goal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "minimize" | "minimise" | "min" => Ok(Self::Minimize),
            "maximize" | "maximise" | "max" => Ok(Self::Maximize),
            _ => Err("use `minimize` or `maximize`".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_leaves_no_doubt_implies_a_goal() {
        for (names, goal) in [
            ("loss|val_loss|Eval/Loss|valid_0's rmse|mean_squared_error", Some(Goal::Minimize)),
            ("accuracy|val acc|Acc@1|top5_acc|metrics/mAP50(B)|f1", Some(Goal::Maximize)),
            ("lm loss|box_loss|dice_loss", Some(Goal::Minimize)),
            ("bbox_mAP|exact_match|episodic_return|rollout/ep_rew_mean", Some(Goal::Maximize)),
            ("score|lr|loss_scale|neg_log_loss|reward_std|val|", None),
            ("d_loss|train/policy_loss|mixed_precision|rewards/chosen", None),
        ] {
            for name in names.split('|') {
                assert_eq!(Goal::implied_by(name), goal, "{name}");
            }
        }
    }
}
