//! Runs other settings on sample lines, through the same reader as the collector's.

use trialtap_core::spec::{Filter, Format, LinePattern, Reading, Source, Spec};

use crate::lines::LastLine;
use crate::observations::Observation;
use crate::text_reader::{TextReader, TextReaderState};

/// The settings to try.
#[derive(Clone)]
pub struct TriedSettings {
    pub names: Vec<String>,
    pub format: Format,
    pub filters: Vec<Filter>,
    pub lines: Option<LinePattern>,
}

impl TriedSettings {
    pub fn of(reading: &Reading) -> Self {
        Self {
            names: reading.metrics().as_slice().to_vec(),
            format: reading.format(),
            filters: reading.filters().to_vec(),
            lines: reading.lines().cloned(),
        }
    }

    /// These settings with another format, and no filters.
    pub fn with_format(&self, format: Format) -> Self {
        Self { format, filters: Vec::new(), ..self.clone() }
    }

    /// Each name and value that the settings read from `text`. None if they don't fit together.
    pub fn read(&self, text: &str) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        let Ok(reading) = self.reading() else { return pairs };
        let mut reader = TextReader::new(&Spec::new(reading), TextReaderState::default());
        let mut emit = |found: &Observation| {
            if let Some(text) = found.value.printed() {
                pairs.push((found.name.to_owned(), text.to_owned()));
            }
        };
        reader.push(text.as_bytes(), &mut emit);
        reader.finish(LastLine::Whole, &mut emit);
        reader.intake_mut().finish(&mut emit);
        pairs
    }

    fn reading(&self) -> Result<Reading, String> {
        let names = self.names.clone().try_into()?;
        Reading::new(names, Source::Stdout, self.format, self.filters.clone())?
            .with_lines(self.lines.clone())
    }
}
