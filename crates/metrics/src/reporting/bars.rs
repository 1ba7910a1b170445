//! What the frames of a progress bar tell only together.

use serde::{Deserialize, Serialize};
use trialtap_core::series::{Cadence, Phase};

use crate::layouts::parts::steps::Count;
use crate::lines::progress_bars::KerasFrame;
use crate::observations::Step;

/// Tells the bars of Keras' `fit` from those of `evaluate`, which have the same names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct KerasWatch {
    /// The last heading, and how many batches the first bar under it had.
    first_bar: Option<(Option<Count>, Option<u64>)>,
    has_ended: bool,
}

impl KerasWatch {
    /// Under each heading such as `Epoch 2/9`, one bar is training's. With one epoch there is no
    /// heading, and then every bar that is as long as the first is.
    pub fn pass_of(
        &mut self,
        frame: &KerasFrame,
        heading: Option<Count>,
    ) -> (Option<Cadence>, Option<Phase>) {
        let total = match self.first_bar {
            Some((last, total)) if last == heading => total.or(frame.total),
            _ => {
                self.has_ended = false;
                frame.total
            }
        };
        self.first_bar = Some((heading, total));
        let is_training = frame.total == total && !(self.has_ended && heading.is_some());
        self.has_ended |= is_training && frame.is_finished;
        let cadence = if heading.is_some() { Cadence::Epoch } else { Cadence::Batch };
        (Some(cadence), (!is_training).then_some(Phase::Test))
    }
}

/// Knows when the latest values are from the one frame that `rich` prints with no terminal.
///
/// That frame comes when training is over, so a stop rule that it meets has nothing left to stop.
/// But a program may draw a new bar for each epoch, and then its second frame shows that it goes on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum RichBarWatch {
    #[default]
    NoneSeen,
    /// All values since the frame have been at its step.
    AtClosingFrame(Option<Step>),
    Ongoing,
}

impl RichBarWatch {
    /// Takes a line with values, which may be a part of such a frame.
    pub fn note_line(&mut self, step: Option<Step>, is_in_frame: bool) {
        match *self {
            Self::NoneSeen if is_in_frame => *self = Self::AtClosingFrame(step),
            Self::AtClosingFrame(closing) if closing != step || (step.is_none() && is_in_frame) => {
                *self = Self::Ongoing
            }
            Self::NoneSeen | Self::AtClosingFrame(_) | Self::Ongoing => {}
        }
    }
}
