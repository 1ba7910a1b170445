//! A report as text for people. A [`Page`] knows the width and colours of the stream it goes to.

mod causes;
mod ranking;
mod report;
mod usage;
mod what_ran;

use console::{Style, Term};
use textwrap::{WordSeparator, WordSplitter, WrapAlgorithm};
use trialtap_core::text::printable;

use crate::health::RunState;
pub use causes::causes;
pub use ranking::{comparison, run_counts};
pub use report::{headline, report};
pub use what_ran::{brief_progress, progress};

/// The width of text that goes to a pipe or a file.
const DEFAULT_WIDTH: usize = 100;

/// How text should look on one output stream.
pub struct Page {
    width: usize,
    is_terminal: bool,
    has_colour: bool,
}

impl Page {
    /// The page for stdout or stderr, which need not be a terminal.
    pub fn on(stream: &Term) -> Self {
        let is_terminal = stream.is_term();
        let width = match stream.size_checked() {
            Some((_, columns)) if is_terminal => columns.into(),
            _ => DEFAULT_WIDTH,
        };
        let declines_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let has_colour = !declines_colour && stream.features().colors_supported();
        Self { width, is_terminal, has_colour }
    }

    /// Applies the style, if the page has colour.
    pub fn paint(&self, text: &str, style: Style) -> String {
        style.force_styling(self.has_colour).apply_to(text).to_string()
    }

    /// The state's name in its colour.
    fn state(&self, state: RunState) -> String {
        let style = match state {
            RunState::Pending => Style::new().yellow(),
            RunState::Running => Style::new().cyan(),
            RunState::Succeeded | RunState::Stopped => Style::new().green(),
            RunState::Failed => Style::new().red(),
        };
        self.paint(&state.to_string(), style)
    }

    /// Wraps text to the page's width, with `indent` before each line and a newline after it.
    /// Lines break at spaces only, so that a name or a path stays whole.
    pub fn wrap(&self, text: &str, indent: &str) -> String {
        let options = textwrap::Options::new(self.width)
            .initial_indent(indent)
            .subsequent_indent(indent)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation)
            .wrap_algorithm(WrapAlgorithm::FirstFit);
        let mut wrapped = String::new();
        for paragraph in text.lines().map(printable) {
            for line in textwrap::wrap(paragraph.trim_end(), &options) {
                wrapped += &line;
                wrapped += "\n";
            }
        }
        wrapped
    }
}

/// A number with its noun, such as "1 error" or "2 errors".
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_spaces_only_and_text_stays_text() {
        let page = Page { width: 12, is_terminal: false, has_colour: false };
        for (text, expected) in [
            ("", ""),
            ("four words fit here", "  four words\n  fit here\n"),
            ("see /a/long-path/to-it now", "  see\n  /a/long-path/to-it\n  now\n"),
            ("/a/long-path/to-it now", "  /a/long-path/to-it\n  now\n"),
            ("损失损失 损失", "  损失损失\n  损失\n"),
            ("one \ntwo\x07", "  one\n  two\\u{7}\n"),
        ] {
            assert_eq!(page.wrap(text, "  "), expected);
        }
    }
}
