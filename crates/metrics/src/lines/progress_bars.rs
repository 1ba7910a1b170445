//! Recognises the frames of progress bars, and how far each has come.

use memchr::{memchr_iter, memmem};

use super::{LineEnd, TextLine};
use crate::bytes::{
    count_digits, count_leading, count_trailing, is_blank, skip_blanks, trim_blanks_at_end,
};

/// The characters of the bars that `rich`, Keras 3 and Ultralytics draw.
const HEAVY_LINE: &[u8] = "━".as_bytes();
const LIGHT_LINE: &[u8] = "─".as_bytes();
const HALF_LINES: [&str; 2] = ["╸", "╺"];

/// A frame as tqdm draws it: `Epoch 1:  50%|██  | 2/4 [00:01<00:01, 2it/s, loss=0.5]`.
pub struct TqdmFrame {
    /// Where the frame ends. Other output may follow it in the same line.
    pub end: usize,
    pub is_finished: bool,
    /// The bracket round the clock is never closed. tqdm cuts its line at the terminal's width,
    /// even in the middle of a number.
    pub is_clipped: bool,
}

impl TqdmFrame {
    /// The last frame in `line`, which is known by its clock.
    pub fn find(line: &[u8]) -> Option<Self> {
        let bracket = memchr_iter(b'[', line).rev().find(|at| is_clock(&line[at + 1..]))?;
        let closing = memchr::memchr(b']', &line[bracket..]);
        Some(Self {
            end: closing.map_or(line.len(), |distance| bracket + distance),
            is_finished: memmem::find(&line[..bracket], b"100%").is_some(),
            is_clipped: closing.is_none(),
        })
    }
}

/// True if `text` begins with `00:01<` or `00:01,`.
fn is_clock(text: &[u8]) -> bool {
    let clock_bytes = count_leading(text, |byte| byte.is_ascii_digit() || *byte == b':');
    let (clock, after_clock) = text.split_at(clock_bytes);
    matches!(clock, [.., b':', _, _]) && matches!(after_clock, [b'<' | b',', ..])
}

/// True for what follows a bar's label in `Training:  50%|███` or `Validation: 12it [00:01`.
pub fn is_bar_after_label(after_colon: &[u8]) -> bool {
    match &after_colon[count_digits(after_colon)..] {
        // In `acc: 91%|loss: 2`, the bar only parts two fields.
        [b'%', b'|', bar @ ..] => !bar.first().is_some_and(u8::is_ascii_alphabetic),
        // With `ncols=0`, tqdm draws no bar between the share and the count.
        [b'%', b' ', bar @ ..] => {
            begins_with_line_bar(bar)
                || matches!(&bar[count_digits(bar)..], [b'/', b'0'..=b'9', ..])
        }
        rest => rest.starts_with(b"it ["),
    }
}

/// Splits a line such as `3/50  1.312  640: 100%|██|` into the bar's label, and whether the bar is
/// full. `None` if the line has no bar with a percentage.
pub fn bar_label(line: &[u8]) -> Option<(&[u8], bool)> {
    memchr_iter(b'%', line).find_map(|percent_sign| {
        let number_start = percent_sign - count_trailing(&line[..percent_sign], u8::is_ascii_digit);
        let label = trim_blanks_at_end(&line[..number_start]).strip_suffix(b":")?;
        let is_full = &line[number_start..percent_sign] == b"100";
        is_bar_after_label(&line[number_start..]).then_some((label, is_full))
    })
}

fn begins_with_line_bar(text: &[u8]) -> bool {
    let halves = HALF_LINES.map(str::as_bytes);
    [HEAVY_LINE, LIGHT_LINE].iter().chain(&halves).any(|piece| text.starts_with(piece))
}

/// A frame as Keras draws it: `31/60 ━━━━ 0s 2ms/step - loss: 0.24`.
pub struct KerasFrame {
    /// How many batches the pass has.
    pub total: Option<u64>,
    /// If not, its values are the averages of the batches so far.
    pub is_finished: bool,
}

impl KerasFrame {
    pub fn of(line: &TextLine) -> Option<Self> {
        // A launcher of several ranks may put a label such as `[rank0]:` first.
        let text = match line.bytes {
            [b'[', rest @ ..] => rest.splitn(2, |byte| *byte == b']').nth(1).unwrap_or(rest),
            text => text,
        };
        let text = skip_blanks(text.strip_prefix(b":").unwrap_or(text));
        let (done, rest) = text.split_at(count_digits(text));
        let ([_, ..], [b'/', rest @ ..]) = (done, rest) else { return None };
        if rest.starts_with(b"Unknown ") {
            return Some(Self { total: None, is_finished: false });
        }
        let (total, rest) = rest.split_at(count_digits(rest));
        let has = |part: &[u8]| memmem::find(rest, part).is_some();
        let bar = skip_blanks(rest);
        let has_bar = bar.starts_with(HEAVY_LINE) || matches!(bar, [b'[', b'=' | b'>' | b'.', ..]);
        let has_eta = has_bar && has(b" - ETA: ");
        // The frame of the last batch is rubbed out when validation has ended.
        let is_final = done == total && line.end != LineEnd::Erased;
        (has_eta || has(b"s/step")).then(|| Self {
            total: str::from_utf8(total).ok().and_then(|total| total.parse().ok()),
            is_finished: !has_eta && (is_final || !has_bar),
        })
    }
}

/// True for a full bar as `rich` draws it: `Epoch 3/3  ━━━━━━ 30/30 0:00:00`. With no terminal it
/// prints only that frame, once the work is over.
pub fn is_full_rich_bar(line: &[u8]) -> bool {
    let mut pieces =
        memchr_iter(HEAVY_LINE[0], line).filter(|at| line[*at..].starts_with(HEAVY_LINE));
    let Some(last_piece) = pieces.next_back() else { return false };
    let mut words = line[last_piece + HEAVY_LINE.len()..].split(is_blank).filter(|w| !w.is_empty());
    let (Some(count), Some(clock)) = (words.next(), words.next()) else { return false };
    let (done, total) = count.split_at(count_digits(count));
    total.strip_prefix(b"/") == Some(done) && matches!(clock, [b'0'..=b'9', .., b':', _, _])
}
