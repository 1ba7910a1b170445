//! What is remembered of how one name has been printed.

use crc32c::crc32c;
use serde::{Deserialize, Serialize};

use super::mixed_lines::SeenMarkers;
use super::qualified_names::SeenQualifiers;
use crate::lines::progress_bars::TqdmFrame;
use crate::lines::{LineEnd, TextLine};
use crate::observations::Step;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NameHistory {
    /// The user has listed the name, or has a rule on it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_given: bool,
    /// The name had a value before any line named a step. So its steps may well come after it.
    #[serde(skip_serializing_if = "is_default")]
    pub precedes_steps: bool,
    /// What a tqdm bar showed last.
    #[serde(skip_serializing_if = "is_default")]
    in_bar: Option<ShownValue>,
    /// What another line showed last, if that line was to be drawn over.
    #[serde(skip_serializing_if = "is_default")]
    overdrawn: Option<ShownValue>,
    #[serde(skip_serializing_if = "is_default")]
    pub qualifiers: SeenQualifiers,
    #[serde(skip_serializing_if = "is_default")]
    pub markers: SeenMarkers,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct ShownValue {
    checksum: u32,
    step: Option<Step>,
}

impl NameHistory {
    pub fn new(is_given: bool) -> Self {
        Self { is_given, ..Self::default() }
    }

    /// Whether a bar has last shown the name at a step other than this one.
    pub fn was_in_bar_before(&self, step: Option<Step>) -> bool {
        self.in_bar.is_some_and(|shown| shown.step != step)
    }

    /// Notes a value, and tells whether the line only shows it again. `frame` is the bar that the
    /// value is in, if any.
    #[inline]
    pub fn is_redrawn(
        &mut self,
        value: &str,
        step: Option<Step>,
        line: &TextLine,
        frame: Option<&TqdmFrame>,
    ) -> bool {
        if frame.is_none() && self.overdrawn.is_none() && line.end == LineEnd::Newline {
            return false;
        }
        let shown = ShownValue { checksum: crc32c(value.as_bytes()), step };
        if let Some(frame) = frame {
            // A bar keeps showing the last epoch's value until the next one is known.
            let is_same = |last: ShownValue| {
                last == shown || (last.checksum == shown.checksum && !frame.is_finished)
            };
            return self.in_bar.replace(shown).is_some_and(is_same);
        }
        let last =
            std::mem::replace(&mut self.overdrawn, (line.end != LineEnd::Newline).then_some(shown));
        line.is_redraw && last == Some(shown)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
