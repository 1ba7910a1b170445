//! A pair that a narrow column has wrapped, so that its value begins the next line.
//!
//! `rich` does this to the values beside a progress bar:
//!
//! ```text
//! Epoch 4/4  ━━━━━━━━ 60/60 0:00:01  train_loss:
//!                                    0.010 val_loss:
//!                                    0.015
//! ```

use serde::{Deserialize, Serialize};
use trialtap_core::spec::MetricNames;

use super::Layout;
use super::parts::{FoundText, LineFinds};
use crate::bytes::{count_leading, is_blank, skip_blanks};
use crate::lines::TextLine;
use crate::number::{self, NoValue};
use crate::observations::WantedNames;

/// A column that begins this far to the right is no indented block of YAML or of code.
const MIN_INDENTATION: usize = 20;

/// It must come after `separated_pair`, which finds the name that has no value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WrappedPairLayout {
    /// The name that the line before has ended with.
    name: Option<String>,
}

impl Layout for WrappedPairLayout {
    fn read_line(&mut self, line: &TextLine, _names: &WantedNames, finds: &mut LineFinds) {
        let line = line.bytes;
        let earlier_name = self.name.take();
        if let Some(last) = finds.all.last()
            && matches!(last.value, Err(NoValue::Text))
            && last.span.end == line.len()
            && last.span.start >= MIN_INDENTATION
        {
            let name =
                finds.text(&last.name, line).filter(|name| name.len() <= MetricNames::MAX_BYTES);
            self.name = name.map(str::to_owned);
        }

        let Some(name) = earlier_name else { return };
        let start = count_leading(line, is_blank);
        let end = start + count_leading(&line[start..], |byte| !is_blank(byte));
        let next_word = skip_blanks(&line[end..]).split(is_blank).next().unwrap_or_default();
        if start >= MIN_INDENTATION && matches!(next_word, [] | [.., b':']) {
            let value = number::read_alone(&line[start..end]);
            let value = value.map(|number| start..start + number.len());
            let span = value.clone().unwrap_or(start..start);
            finds.add_named(&name, value.map(FoundText::InLine), span);
        }
    }

    fn is_open(&self) -> bool {
        self.name.is_some()
    }
}
