//! Whether a lower or a higher value of the objective is better.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LOWER_IS_BETTER: &str = "loss error err mse rmse mae mape rmsle nll logloss mlogloss merror \
    perplexity ppl wer cer fid";
const HIGHER_IS_BETTER: &str = "accuracy acc f1 auc auroc aucpr auprc precision recall map map50 \
    iou miou dice bleu rouge rouge1 rouge2 rougel psnr ssim ndcg mrr r2 reward";
/// The only words that may stand beside those. Any other, as in `loss_scale`, `neg_log_loss` or
/// `reward_std`, may turn the meaning round.
const QUALIFIERS: &str = "train training val valid validation dev eval evaluation test testing \
    best mean avg average total final epoch step metrics top macro micro weighted binary multi \
    multiclass categorical sparse balanced roc log squared absolute root rate episode b s";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Goal {
    Minimize,
    Maximize,
}

impl Goal {
    /// The goal of a metric whose name leaves no doubt, such as `val_loss` or `top1-accuracy`.
    pub fn implied_by(name: &str) -> Option<Self> {
        let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
        let name = name.to_lowercase();
        let mut implied = None;
        for word in name.split(|c: char| !c.is_alphanumeric()) {
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let goal = if is_in(LOWER_IS_BETTER, word) {
                Self::Minimize
            } else if is_in(HIGHER_IS_BETTER, word) || is_in(HIGHER_IS_BETTER, stem) {
                Self::Maximize
            } else if stem.is_empty() || is_in(QUALIFIERS, stem) {
                continue;
            } else {
                return None;
            };
            if *implied.get_or_insert(goal) != goal {
                return None;
            }
        }
        implied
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
            ("score|lr|loss_scale|neg_log_loss|reward_std|dice_loss|val|", None),
        ] {
            for name in names.split('|') {
                assert_eq!(Goal::implied_by(name), goal, "{name}");
            }
        }
    }
}
