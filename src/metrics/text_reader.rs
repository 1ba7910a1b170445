//! Takes a stream of text through the stages that turn it into observations.

use serde::{Deserialize, Serialize};

use super::diagnosis::NearMissSearch;
use super::layouts::{self, LayoutSet};
use super::lines::{LastLine, LineSplitter, SplitText, TracebackContext, strip_escapes};
use super::observations::{Intake, IntakeState, Observation, SkipReason};
use super::quote::quote;
use crate::spec::{Reading, StopRules};

/// Turns text into observations. Its results depend neither on how the bytes are split between
/// calls, nor on where its state is saved and restored.
pub struct TextReader {
    splitter: LineSplitter,
    blocks: BlockReader,
}

/// What a [`TextReader`] must remember across a restart of the collector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TextReaderState {
    #[serde(rename = "lines")]
    splitter: LineSplitter,
    #[serde(rename = "header", default)]
    traceback: TracebackContext,
    #[serde(rename = "notes")]
    intake: IntakeState,
}

/// The part of a [`TextReader`] that comes after the splitter.
struct BlockReader {
    /// Room for a block without its escape sequences.
    scratch: Vec<u8>,
    /// The context before the next block.
    traceback: TracebackContext,
    layouts: LayoutSet,
    intake: Intake,
    near_misses: NearMissSearch,
}

impl TextReader {
    pub fn new(reading: &Reading, state: TextReaderState) -> Self {
        let blocks = BlockReader {
            scratch: Vec::new(),
            traceback: state.traceback,
            layouts: layouts::for_reading(reading),
            intake: Intake::new(reading, state.intake),
            near_misses: NearMissSearch::default(),
        };
        Self { splitter: state.splitter, blocks }
    }

    /// Makes sure that the metric of each rule is read as a listed one is, even with no list.
    pub fn reserve(&mut self, rules: &StopRules) {
        self.blocks.intake.reserve(rules);
    }

    /// Emits the values of the lines that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Observation)) {
        self.splitter.push(bytes, |text| match text {
            SplitText::Block(block) => self.blocks.read(block, LastLine::Whole, emit),
            SplitText::Overlong(start) => self.blocks.skip_overlong(start),
        });
    }

    /// Reads a last line that has no line end, and gets ready for a new stream.
    pub fn finish(&mut self, last_line: LastLine, emit: &mut impl FnMut(&Observation)) {
        self.blocks.read(&self.splitter.finish(), last_line, emit);
        self.blocks.traceback = TracebackContext::None;
    }

    /// What has been pushed since the last line end.
    pub fn unfinished(&self) -> &[u8] {
        self.splitter.unfinished()
    }

    /// Forgets what was read, since the command starts again.
    pub fn next_attempt(&mut self) {
        self.splitter = LineSplitter::default();
        self.blocks.traceback = TracebackContext::None;
        self.blocks.intake.next_attempt();
    }

    pub fn state(&self) -> TextReaderState {
        TextReaderState {
            splitter: self.splitter.clone(),
            traceback: self.blocks.traceback,
            intake: self.blocks.intake.state().clone(),
        }
    }

    pub fn intake(&self) -> &Intake {
        &self.blocks.intake
    }

    pub fn intake_mut(&mut self) -> &mut Intake {
        &mut self.blocks.intake
    }
}

impl BlockReader {
    fn read(&mut self, block: &[u8], last_line: LastLine, emit: &mut dyn FnMut(&Observation)) {
        let block = strip_escapes(block, &mut self.scratch);
        self.layouts.read(block, self.traceback, last_line, &mut self.intake, emit);
        if let Some((diagnosis, reading)) = self.intake.open_diagnosis() {
            self.near_misses.examine(block, self.traceback, reading, diagnosis);
        }
        self.traceback = self.traceback.after(block);
    }

    fn skip_overlong(&mut self, start: &[u8]) {
        self.traceback = TracebackContext::None;
        self.intake.skip(SkipReason::LongLine, || format!("a line from {}", quote(start, 0)));
    }
}
