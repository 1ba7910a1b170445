//! The files in which the launcher leaves what it has measured: samples of usage, and stacks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trialtap_core::stacks::StackGroup;
use trialtap_core::usage::Sample;

use super::{Attempt, Entry};

const SAMPLES_HEADER: &[u8] = b"trialtap samples 1\n";

/// The file `stacks`.
#[derive(Serialize, Deserialize)]
pub struct TakenStacks {
    pub at: Timestamp,
    pub groups: Vec<StackGroup>,
}

/// Appends to the file `samples`.
pub struct SampleWriter {
    file: File,
    /// The end of the last whole line. What a failed write has left after it is written over.
    length: u64,
}

impl SampleWriter {
    pub fn create(attempt: &Attempt) -> io::Result<Self> {
        Ok(Self { file: attempt.create(Entry::Samples)?, length: 0 })
    }

    /// Gives the length of the sample's line.
    pub fn append(&mut self, sample: &Sample) -> io::Result<usize> {
        let header = if self.length == 0 { SAMPLES_HEADER } else { b"" };
        let line = [header, &serde_json::to_vec(sample)?, b"\n"].concat();
        self.file.write_all_at(&line, self.length)?;
        self.length += line.len() as u64;
        Ok(line.len())
    }
}

/// A place in the file `samples`, from which each read goes on.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub struct SampleReader(u64);

impl SampleReader {
    /// The samples that are new in an attempt, if it has any. A damaged line is left out.
    pub fn read_on(&mut self, attempt: &Attempt) -> Vec<Sample> {
        let lines = attempt.open(Entry::Samples).and_then(|file| self.read_lines(file));
        lines.unwrap_or_default().into_iter().flatten().collect()
    }

    /// An item for each new line, which is none if the line is damaged.
    pub fn read_lines(&mut self, mut file: File) -> io::Result<Vec<Option<Sample>>> {
        file.seek(SeekFrom::Start(self.0))?;
        let (mut file, mut line, mut samples) = (BufReader::new(file), Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 {
            let text = line.trim_ascii();
            let sample = serde_json::from_slice(text).ok();
            if sample.is_none() && !line.ends_with(b"\n") {
                // The launcher is still writing this line.
                break;
            } else if !text.is_empty() && text != SAMPLES_HEADER.trim_ascii() {
                if self.0 == 0 && text.starts_with(b"trialtap samples ") {
                    let cause = "they have a later format: read them with a newer trialtap";
                    return Err(io::Error::new(ErrorKind::Unsupported, cause));
                }
                samples.push(sample);
            }
            self.0 += line.len() as u64;
            line.clear();
        }
        Ok(samples)
    }
}
