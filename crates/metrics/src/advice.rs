//! The last stage: puts what went wrong into findings, with advice that has been tried.
//!
//! Advice is a result too. So each setting that a finding suggests has first been run, by the real
//! reader, on the user's own lines, and the finding shows the value that it read. The [`Adviser`]
//! knows where the user's settings are, and so whether to name a flag or an annotation.

mod dry_run;
mod filter_writer;
mod missing_metrics;
mod proposals;

use trialtap_core::finding::{Finding, FindingCode};
use trialtap_core::spec::names::PREFIX;
use trialtap_core::spec::settings::{
    FILTERS, FORMAT, Form, LINES, METRICS, SPLIT_WRITERS, Setting,
};
use trialtap_core::spec::{Format, Host, Spec};
use trialtap_core::text::{clip, printable};

use crate::quote::{quote, quote_text};
use crate::text_reader::TextReader;
use dry_run::TriedSettings;
use proposals::{Proposal, SettingChange};

const MAX_SHOWN_BYTES: usize = 60;

/// Makes the findings about what a reader has read.
pub struct Adviser {
    spec: Spec,
    current: TriedSettings,
}

impl Adviser {
    pub fn new(spec: &Spec) -> Self {
        Self { spec: spec.clone(), current: TriedSettings::of(&spec.reading) }
    }

    /// What the user has to write for this setting: a flag, an annotation or an Experiment's field.
    fn name_of(&self, setting: &Setting) -> String {
        let name = setting.name;
        match (&self.spec.trial, self.spec.host, setting.form) {
            (None, Host::Local, Form::List { item, .. }) => format!("--{item}"),
            (None, Host::Local, _) => format!("--{name}"),
            (Some(_), ..) if name == FILTERS.name => "the Experiment's metricsFormat".to_owned(),
            (Some(_), ..) if name == METRICS.name => "the Experiment's objective".to_owned(),
            _ => format!("the annotation {PREFIX}{name}"),
        }
    }

    /// What the user should know about the values that there are, the gravest first.
    pub fn mixed_input(&self, reader: &TextReader) -> Vec<Finding> {
        let Some(shuffle) = reader.noticed().shuffle() else {
            return reader.intake().mixed().collect();
        };
        let setting = self.name_of(&SPLIT_WRITERS);
        let advice = match self.spec.split_writers {
            true => format!("{setting} can't part threads, or processes behind a pipe"),
            false => format!("or set {setting}"),
        };
        let message = format!(
            "several writers have shuffled the words of their lines, as in {}, so values are missing \
             ({} doubtful ones were left out); print each line as one string; {advice}",
            shuffle.quoted(),
            shuffle.values_left_out
        );
        vec![Finding::new(FindingCode::LinesInterleaved, message)]
    }

    /// The advice for the name `listed`. A filter is the last thing in backticks, so that it is easy
    /// to copy.
    fn describe(&self, listed: &str, proposal: &Proposal) -> String {
        let at = proposal.line.find(&proposal.name).unwrap_or(0);
        let quoted = quote(proposal.line.as_bytes(), at);
        let pair = shown_pair(&proposal.name, &proposal.value);
        let is_renamed = !listed.is_empty() && proposal.name != listed;
        let text = if is_renamed {
            let name = printable(&proposal.name);
            format!("the nearest is {quoted}: list the metric as `{name}`")
        } else {
            self.why_unread(&proposal.change, &quoted)
        };
        let joiner = if is_renamed { ", and" } else { ":" };
        let with_filter = |filter| {
            let verb = if self.current.filters.is_empty() { "with" } else { "added to" };
            let replaces = self.current.filters.is_empty() && self.current.names.len() > 1;
            let effect = if replaces { ", and the other names only as plain pairs" } else { "" };
            format!("{verb} {}, the filter `{filter}` reads {pair}{effect}", self.name_of(&FILTERS))
        };
        text + &match &proposal.change {
            SettingChange::None => format!(" in {}, which reads {pair}", self.name_of(&METRICS)),
            SettingChange::Lines => {
                format!("{joiner} change {} to read {pair}", self.name_of(&LINES))
            }
            SettingChange::Format(format, filter) => {
                let or_filter =
                    filter.as_ref().map(|filter| format!("; or {}", with_filter(filter)));
                format!(
                    "{joiner} {}, which reads {pair}{}",
                    self.change_of_format(*format),
                    or_filter.unwrap_or_default()
                )
            }
            SettingChange::Filter(filter) => format!("{joiner} {}", with_filter(filter)),
        }
    }

    /// Why the present settings don't read the quoted line.
    fn why_unread(&self, change: &SettingChange, quoted: &str) -> String {
        match (change, self.current.format) {
            (SettingChange::Lines, _) => format!("{quoted} is not among the chosen lines"),
            _ if !self.current.filters.is_empty() => format!("no filter reads {quoted}"),
            (_, Format::Katib) => {
                format!("the format `katib` takes only name=number, and not {quoted}")
            }
            (_, Format::Json) => format!(
                "the format `json` takes only the top level of a valid object, and not {quoted}"
            ),
            (_, Format::Csv) => {
                format!("the format `csv` takes only a header and its rows, and not {quoted}")
            }
            (_, Format::Auto | Format::Tensorboard | Format::Prometheus) => {
                format!("no layout fits {quoted}")
            }
        }
    }

    fn change_of_format(&self, format: Format) -> String {
        let name = if format == Format::Csv { "csv" } else { "auto" };
        let set = format!("set the format to {} with {}", quote_text(name), self.name_of(&FORMAT));
        match (self.current.filters.is_empty(), format == self.current.format) {
            (true, _) => set,
            (false, true) => "remove the filters".to_owned(),
            (false, false) => format!("remove the filters and {set}"),
        }
    }
}

fn shown_pair(name: &str, value: &str) -> String {
    let shown = |text| printable(&clip(text, MAX_SHOWN_BYTES)).into_owned();
    format!("{}={}", shown(name), shown(value))
}
