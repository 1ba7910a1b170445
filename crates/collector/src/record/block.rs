//! A block: the unit in which the record is written and read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prost::Message;
use trialtap_metrics::{Observation, Step, Value};

/// Generous: the readers take at most 256 names.
const MAX_SERIES: usize = 4096;
/// About what a row takes in a block, beside its value, if no column is cut short.
const ROW_BYTES: usize = 12;

/// One observation, with its place in the record.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Row<'a> {
    /// Counts all entries of the record.
    pub position: u64,
    /// The number of the metric: listed names in their order, others as they were found.
    pub series: usize,
    /// Counts the values of this metric, from 0. A jump shows that values were thinned out.
    pub index: u64,
    pub observation: Observation<'a>,
}

/// A piece of the command's output, rows, or both.
///
/// It is a protobuf message. The rows are stored as columns, with one element a row in each, since
/// that is smaller and faster than a message for each row. A column ends early if the rest of it
/// goes without saying, as all of `offsets` does unless the rows were thinned. A tag is never
/// reused or changed.
#[derive(Clone, PartialEq, Message)]
pub struct Block {
    /// The position of the first entry.
    #[prost(uint64, tag = "1")]
    start: u64,
    /// The position after the last entry.
    #[prost(uint64, tag = "2")]
    end: u64,
    /// Whole lines of the command's output. If there are any, they are the first entry.
    #[prost(bytes = "vec", tag = "3")]
    output: Vec<u8>,
    /// The name of each series that has a row here.
    #[prost(btree_map = "uint32, string", tag = "4")]
    names: BTreeMap<u32, String>,
    /// Each row's position, less `start`. Past its end, each row follows the one before.
    #[prost(uint64, repeated, tag = "5")]
    offsets: Vec<u64>,
    #[prost(uint32, repeated, tag = "6")]
    series: Vec<u32>,
    /// Past its end, each row follows the one before in its series.
    #[prost(uint64, repeated, tag = "7")]
    indexes: Vec<u64>,
    /// Microseconds since the row before; for the first row, since 1970.
    #[prost(sint64, repeated, tag = "8")]
    time_changes: Vec<i64>,
    /// What `steps` holds: 0 for no step, 1 for a whole number, 2 for the bits of an `f64`.
    /// Past the end of both, rows have no step.
    #[prost(uint32, repeated, tag = "9")]
    step_kinds: Vec<u32>,
    #[prost(sint64, repeated, tag = "10")]
    steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "11")]
    value_lengths: Vec<u32>,
    /// All values as they were printed, end to end.
    #[prost(string, tag = "12")]
    values: String,
}

impl Block {
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn entry_count(&self) -> u64 {
        self.row_count() + u64::from(!self.output.is_empty())
    }

    pub fn row_count(&self) -> u64 {
        self.series.len() as u64
    }

    /// The numbers of the series that have a row here.
    pub fn series_numbers(&self) -> impl Iterator<Item = usize> {
        self.names.keys().map(|&series| series as usize)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut names = Vec::new();
        for (&series, name) in self.names.range(..MAX_SERIES as u32) {
            names.resize(series as usize, "");
            names.push(name.as_str());
        }
        let mut next_offset = 0;
        let mut next_indexes = vec![0; names.len()];
        let mut micros: i64 = 0;
        let mut values = self.values.as_str();
        self.series.iter().enumerate().map_while(move |(row, &series)| {
            let series = series as usize;
            let offset = take_counted(self.offsets.get(row), &mut next_offset);
            let index = take_counted(self.indexes.get(row), next_indexes.get_mut(series)?);
            let (value, rest) = values.split_at_checked(*self.value_lengths.get(row)? as usize)?;
            values = rest;
            micros = micros.checked_add(*self.time_changes.get(row)?)?;
            let observation = Observation::new(
                names.get(series)?,
                Value::Printed(value),
                Timestamp::from_microsecond(micros).ok()?,
                self.step_of(row),
            );
            Some(Row { position: self.start.checked_add(offset)?, series, index, observation })
        })
    }

    fn step_of(&self, row: usize) -> Option<Step> {
        decode_step(*self.step_kinds.get(row)?, *self.steps.get(row)?)
    }

    /// The same block without the entries before `position`.
    pub(super) fn starting_at(self, position: u64) -> Self {
        if position <= self.start {
            return self;
        }
        let mut builder = BlockBuilder::default();
        for row in self.rows().filter(|row| row.position >= position) {
            builder.push_row(&row);
        }
        builder.block
    }

    /// The same rows, at the same positions.
    pub(super) fn without_output(&self) -> Self {
        Self { output: Vec::new(), ..self.clone() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

/// Gathers entries, in the order of their positions, into a block.
#[derive(Default)]
pub(super) struct BlockBuilder {
    block: Block,
    latest_micros: i64,
    /// For each series that has a row here, the index that would follow its latest.
    next_indexes: Vec<Option<u64>>,
    needed: NeededLengths,
    bytes: usize,
}

/// How much of each column a reader needs. It can tell the rest by itself.
#[derive(Default)]
struct NeededLengths {
    offsets: usize,
    indexes: usize,
    steps: usize,
}

impl BlockBuilder {
    /// Output can only be a block's first entry, so the builder must be empty.
    pub fn start_with_output(&mut self, position: u64, lines: &[u8]) {
        self.block.start = position;
        self.block.end = position + 1;
        self.block.output.extend_from_slice(lines);
        self.bytes += lines.len();
    }

    pub fn push_row(&mut self, row: &Row) {
        let Observation { name, value, time, step, .. } = row.observation;
        let value = value.as_str();
        let block = &mut self.block;
        if block.is_empty() {
            block.start = row.position;
        }
        block.end = row.position + 1;

        if self.next_indexes.len() <= row.series {
            self.next_indexes.resize(row.series + 1, None);
        }
        let expected_index = self.next_indexes[row.series].replace(row.index.wrapping_add(1));
        if expected_index.is_none() {
            block.names.insert(row.series as u32, name.to_owned());
        }

        let offset = row.position - block.start;
        let row_count = block.series.len() + 1;
        if offset != block.offsets.last().map_or(0, |last| last + 1) {
            self.needed.offsets = row_count;
        }
        if expected_index != Some(row.index) {
            self.needed.indexes = row_count;
        }
        if step.is_some() {
            self.needed.steps = row_count;
        }

        let micros = time.as_microsecond();
        let (step_kind, step) = encode_step(step);
        block.offsets.push(offset);
        block.series.push(row.series as u32);
        block.indexes.push(row.index);
        block.time_changes.push(micros - self.latest_micros);
        block.step_kinds.push(step_kind);
        block.steps.push(step);
        block.value_lengths.push(value.len() as u32);
        block.values.push_str(value);
        self.latest_micros = micros;
        self.bytes += ROW_BYTES + value.len();
    }

    /// About how large the block is on disk.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The block as it is stored. `clear` must come before any further entry.
    pub fn finish(&mut self) -> &Block {
        self.block.offsets.truncate(self.needed.offsets);
        self.block.indexes.truncate(self.needed.indexes);
        self.block.step_kinds.truncate(self.needed.steps);
        self.block.steps.truncate(self.needed.steps);
        &self.block
    }

    /// Begins the next block, in the memory of this one.
    pub fn clear(&mut self) {
        self.block.clear();
        self.next_indexes.clear();
        self.needed = NeededLengths::default();
        self.latest_micros = 0;
        self.bytes = 0;
    }
}

/// The next element of a column that counts: the stored one, or else one more than the last.
fn take_counted(stored: Option<&u64>, next: &mut u64) -> u64 {
    let element = *stored.unwrap_or(next);
    *next = element.wrapping_add(1);
    element
}

fn encode_step(step: Option<Step>) -> (u32, i64) {
    match step {
        None => (0, 0),
        Some(Step::Whole(step)) => (1, step),
        Some(Step::Fraction(step)) => (2, step.to_bits().cast_signed()),
    }
}

fn decode_step(kind: u32, step: i64) -> Option<Step> {
    match kind {
        1 => Some(Step::Whole(step)),
        2 => Some(Step::Fraction(f64::from_bits(step.cast_unsigned()))),
        _ => None,
    }
}
