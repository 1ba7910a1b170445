//! The command's output as it is kept with a run: its start and its end, as plain text, with only
//! the last frame of each progress bar.
//!
//! [`OutputKeeper`] takes lines as they come, in bounded memory, and gives a [`KeptOutput`]. The file
//! `output` is that as a line of JSON, followed by the text.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::take;

use memchr::{memchr, memchr2_iter, memmem, memrchr};
use regex::bytes::regex;
use serde::{Deserialize, Serialize};
use trialtap_core::provenance::Secrets;
use trialtap_core::storage_budget::{OUTPUT_END_KIB, OUTPUT_START_KIB};
use trialtap_rundir::OutputStream;

const VERSION: u32 = 1;
/// A longer line is cut, since it would push most other lines out.
const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_FILE_BYTES: u64 = 4 * ((OUTPUT_START_KIB + OUTPUT_END_KIB) << 10) as u64;
/// tqdm ends a nested bar's frame with this.
const CURSOR_UP: &[u8] = b"\x1b[A";
/// `rich` begins a frame with one of these for each further line that its bars have.
const REDRAW_LINE_ABOVE: &[u8] = b"\x1b[1A";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptOutput {
    version: u32,
    start_lines: usize,
    /// What lay between the start and the end, not counting the earlier frames of bars.
    pub left_out_bytes: u64,
    /// All that the command has printed.
    pub printed_bytes: u64,
    /// How far the spool had been read, for a collector that restarts.
    pub(crate) spool_bytes: u64,
    #[serde(skip)]
    pub start: String,
    #[serde(skip)]
    pub end: String,
}

#[derive(Default)]
pub struct OutputKeeper {
    start: VecDeque<u8>,
    end: VecDeque<u8>,
    left_out_bytes: u64,
    pub printed_bytes: u64,
    /// For each stream, a frame that a later one may replace, and whether a return has ended it.
    frames: [(Vec<u8>, bool); 2],
}

impl KeptOutput {
    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        let header = serde_json::to_string(self)?;
        file.write_all([&header, "\n", &self.start, &self.end].concat().as_bytes())
    }

    /// The text is cleaned again, since the file may have come from anywhere.
    pub fn read(file: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        let (header, text) = bytes.split_at(memchr(b'\n', &bytes).map_or(0, |end| end + 1));
        let damaged = |_| io::Error::other("the first line of the file `output` is damaged");
        let kept: Self = serde_json::from_slice(header).map_err(damaged)?;
        if kept.version > VERSION {
            let cause = "it has a later format: read it with a newer trialtap";
            return Err(io::Error::new(ErrorKind::Unsupported, cause));
        }
        let start = text.split_inclusive(|&byte| byte == b'\n').take(kept.start_lines);
        let (start, end) = text.split_at(start.map(<[u8]>::len).sum());
        Ok(Self { start: plain(start), end: plain(end), ..kept })
    }

    /// The lines that lead up to the last with no gap.
    pub fn last_lines(&self) -> Vec<&str> {
        let start = self.start.lines().filter(|_| self.left_out_bytes == 0);
        start.chain(self.end.lines()).collect()
    }
}

impl From<KeptOutput> for OutputKeeper {
    fn from(KeptOutput { start, end, left_out_bytes, printed_bytes, .. }: KeptOutput) -> Self {
        // Where something is left out, the end's first line is taken to be cut.
        let end = if left_out_bytes > 0 { format!("\n{end}") } else { end };
        let left_out_bytes = left_out_bytes.saturating_sub(1).max(left_out_bytes.min(1));
        let (start, end) = (start.into_bytes().into(), end.into_bytes().into());
        Self { start, end, left_out_bytes, printed_bytes, frames: Default::default() }
    }
}

impl OutputKeeper {
    /// Takes whole lines, with their secrets masked.
    pub fn push(&mut self, stream: OutputStream, lines: &[u8]) {
        self.printed_bytes += lines.len() as u64;
        let stream = stream as usize;
        // The last byte begins the characters that bars are drawn with.
        let may_have_frames = memchr::memchr3(b'\r', 0x1b, 0xe2, lines).is_some();
        if !may_have_frames && self.frames[stream].0.is_empty() && lines.len() <= MAX_LINE_BYTES {
            return self.keep(lines);
        }
        let mut start = 0;
        for end in memchr2_iter(b'\n', b'\r', lines) {
            self.take_line(stream, &lines[start..end], lines[end] == b'\r');
            start = end + 1;
        }
    }

    /// Notes output that will never be read.
    pub fn skip(&mut self, bytes: u64) {
        self.left_out_bytes += bytes + self.end.len() as u64;
        self.printed_bytes += bytes;
        self.end = [b'\n'].into();
    }

    pub fn kept(&self) -> KeptOutput {
        let mut end = Vec::from(self.end.clone());
        let cut = memchr(b'\n', &end).filter(|_| self.left_out_bytes > 0).map_or(0, |at| at + 1);
        for (frame, _) in self.frames.iter().filter(|(frame, _)| !frame.is_empty()) {
            end.extend([frame, &b"\n"[..]].concat());
        }
        let start = plain(&Vec::from(self.start.clone()));
        KeptOutput {
            version: VERSION,
            start_lines: start.matches('\n').count(),
            left_out_bytes: self.left_out_bytes + cut as u64,
            printed_bytes: self.printed_bytes,
            spool_bytes: 0,
            start,
            end: plain(&end[cut..]),
        }
    }

    fn take_line(&mut self, stream: usize, line: &[u8], ends_in_return: bool) {
        let line = &line[..line.len().min(MAX_LINE_BYTES)];
        let (mut frame, followed_return) = take(&mut self.frames[stream]);
        let lines_up = memmem::find_iter(line, REDRAW_LINE_ABOVE).count();
        if lines_up > 0 {
            frame.clear();
            self.forget_bars(lines_up);
        }
        let is_frame = ends_in_return || line.ends_with(CURSOR_UP) || is_unfinished_bar(line);
        if line.is_empty() && (ends_in_return || (!followed_return && !frame.is_empty())) {
            // The cursor only moves, as between the bars of a nest.
            self.frames[stream] = (frame, followed_return || ends_in_return);
            return;
        }
        let is_blank = line.trim_ascii().is_empty();
        let is_of_same_bar = (is_blank && is_frame) || (!is_blank && are_alike(&frame, line));
        let is_replaced = is_of_same_bar && (!is_full_bar(&frame) || is_full_bar(line));
        if !frame.is_empty() && !is_replaced {
            frame.push(b'\n');
            self.keep(&frame);
            // That was a line that ends in a return and a line feed.
            if line.is_empty() {
                return;
            }
        }
        frame.clear();
        frame.extend(line);
        if !is_frame {
            frame.push(b'\n');
            self.keep(&frame);
        } else if !is_blank {
            self.frames[stream] = (frame, ends_in_return);
        }
    }

    /// Takes back the last lines, as far as they are of bars. An error may have come between frames.
    fn forget_bars(&mut self, count: usize) {
        for _ in 0..count {
            let kept = if self.end.is_empty() { &mut self.start } else { &mut self.end };
            let length = kept.iter().rev().skip(1).take_while(|byte| **byte != b'\n').count() + 1;
            let Some(start) = kept.len().checked_sub(length) else { return };
            let line = Vec::from_iter(kept.range(start..).copied());
            let is_wrapped_bar = line.starts_with(b"  ") && line.contains(&0x1b);
            if !is_bar(&line) && !is_wrapped_bar {
                return;
            }
            kept.truncate(start);
        }
    }

    fn keep(&mut self, mut lines: &[u8]) {
        if self.end.is_empty() {
            let room = (OUTPUT_START_KIB << 10).saturating_sub(self.start.len()).min(lines.len());
            let (fitting, rest) =
                lines.split_at(memrchr(b'\n', &lines[..room]).map_or(0, |at| at + 1));
            self.start.extend(fitting);
            lines = rest;
        }
        let excess = (self.end.len() + lines.len()).saturating_sub(OUTPUT_END_KIB << 10);
        self.end.drain(..excess.min(self.end.len()));
        self.end.extend(lines);
        self.left_out_bytes += excess as u64;
    }
}

fn is_bar(line: &[u8]) -> bool {
    regex!(r"(?-u)%|\xe2[\x94-\x96]|\[[=>.]|it/s|s/it").is_match(line)
}

fn is_full_bar(line: &[u8]) -> bool {
    memmem::find(line, b"100%").is_some()
}

/// With no terminal, Keras gives each frame a line of its own.
fn is_unfinished_bar(line: &[u8]) -> bool {
    let bar = regex!(r"(?-u)^(?:\x1b\[\d+m| )*(\d+)/(\d+)(?:\x1b\[\d+m| )+\xe2\x94\x81");
    memchr(0xe2, line).and_then(|_| bar.captures(line)).is_some_and(|it| it[1] != it[2])
}

/// Whether two lines may be frames of one bar: both draw one, or they have the same words.
fn are_alike(frame: &[u8], line: &[u8]) -> bool {
    let letters =
        |line| Vec::from_iter(<[u8]>::iter(line).filter(|byte| byte.is_ascii_alphabetic()));
    !frame.is_empty() && ((is_bar(frame) && is_bar(line)) || letters(frame) == letters(line))
}

/// Lines as text, with no escapes and no other control characters.
fn plain(lines: &[u8]) -> String {
    let text = String::from_utf8_lossy(lines);
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) && text.len() == lines.len() {
        return text.into_owned();
    }
    // The replacement character has three bytes, and would take the text past its bound.
    let text = console::strip_ansi_codes(&text).replace(is_unsafe, "").replace('\u{fffd}', "?");
    // A colour between a name and its value may have hidden a secret from the launcher.
    Secrets::from_values(Vec::new()).masked_text(&text)
}

#[cfg(test)]
mod tests {
    use trialtap_rundir::OutputStream::{Stderr, Stdout};

    use super::*;

    /// The text is the same whether it comes at once or line by line.
    fn kept(output: &str) -> String {
        let (mut whole, mut by_line) = (OutputKeeper::default(), OutputKeeper::default());
        whole.push(Stdout, output.as_bytes());
        output.split_inclusive(['\n', '\r']).for_each(|line| by_line.push(Stdout, line.as_bytes()));
        assert_eq!(whole.kept(), by_line.kept());
        whole.kept().start + &whole.kept().end
    }

    #[test]
    fn only_the_last_frame_of_each_bar_is_kept() {
        for (output, expected) in [
            ("a\r\nb\r\n\r\nc\n\n", "a\nb\n\nc\n\n"),
            ("a\r\r\nb\n", "a\nb\n"),
            ("\r  0%| |\r 50%|#|\r100%|##|\r100%|##| done\nnext\n", "100%|##| done\nnext\n"),
            ("\rE0: 5%\rE0: 100% a\rE1: 0%\rE1: 100% b\n", "E0: 100% a\nE1: 100% b\n"),
            ("step 1\rstep 2\rTraceback\n", "step 2\nTraceback\n"),
            ("train 1\rtrain 2\rvalidate 1\rdone\r", "train 2\nvalidate 1\ndone\n"),
            ("\r 5%|#|\r      \rloss=1\n\r 9%|#|\r", "loss=1\n 9%|#|\n"),
            ("\r1%\n\r1%\x1b[A\n\r9%\x1b[A\n\r100%\x1b[A\r2%\n", "1%\n100%\n2%\n"),
            ("\x1b[1m 1/3\x1b[0m ━━ a\n 2/3 ━━ b\n 3/3 ━━ c\nEpoch 2\n", " 3/3 ━━ c\nEpoch 2\n"),
            (
                "a ━ 1%\nb ━ 1%\r\x1b[1Alog\na ━ 2%\r\nb ━ 2%\r\x1b[1Aa ━ 3%\nb ━ 3%\n",
                "log\na ━ 3%\nb ━ 3%\n",
            ),
            ("log\nb ━ 1%\r\x1b[1Ab ━ 2%\n", "log\nb ━ 2%\n"),
            ("\x1b[31mred\x1b[0m\x07\ttab\n", "red\ttab\n"),
        ] {
            assert_eq!(kept(output), expected, "{output:?}");
        }
    }

    #[test]
    fn lines_on_the_other_stream_do_not_end_a_bar() {
        let mut keeper = OutputKeeper::default();
        for (stream, lines) in [(Stderr, " 5%|#|\r"), (Stdout, "loss=1\n"), (Stderr, "100%|#|\n")] {
            keeper.push(stream, lines.as_bytes());
        }
        assert_eq!(keeper.kept().start, "loss=1\n100%|#|\n");
    }

    #[test]
    fn a_flood_keeps_whole_lines_of_its_start_and_end_and_counts_the_rest_across_a_restart() {
        let (mut keeper, mut file) = (OutputKeeper::default(), Vec::new());
        for number in 0..400_000 {
            keeper.push(Stdout, format!("line {number:06}\n").as_bytes());
            if number == 399_000 {
                keeper.kept().write(&mut file).unwrap();
                assert_eq!(KeptOutput::read(&*file).unwrap(), keeper.kept());
                keeper = KeptOutput::read(&*file).unwrap().into();
            }
        }
        let KeptOutput { start, end, left_out_bytes, .. } = keeper.kept();
        assert!(start.starts_with("line 000000\n") && end.ends_with("line 399999\n"));
        assert!(start.lines().chain(end.lines()).all(|line| line.len() == 11));
        assert!(((1 << 20) - 30..=1 << 20).contains(&(start.len() + end.len())));
        assert_eq!((start.len() + end.len()) as u64 + left_out_bytes, 400_000 * 12);
    }
}
