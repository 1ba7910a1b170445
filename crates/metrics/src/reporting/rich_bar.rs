//! Knows when the latest values are from the one frame that `rich` prints with no terminal.
//!
//! That frame comes when training is over, so a stop rule that it meets has nothing left to stop.
//! But a program may draw a new bar for each epoch, and then its second frame shows that it goes
//! on.

use serde::{Deserialize, Serialize};

use crate::observations::Step;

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
    #[inline]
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
