//! The last stage: puts what went wrong into findings, with advice that has been tried.
//!
//! Advice is a result too. So each setting that a finding suggests has first been run, by the real
//! reader, on the user's own lines, and the finding shows the value that it read. The [`Adviser`]
//! knows where the user's settings are, and so whether to name a flag or an annotation.

mod dry_run;
mod filter_writer;
mod missing_metrics;
mod mixed_input;
mod proposals;

use trialtap_core::spec::names::PREFIX;
use trialtap_core::spec::settings::{FILTERS, FORMAT, Form, LINES, METRICS, Setting};
use trialtap_core::spec::{Format, Host, Spec};
use trialtap_core::text::{clip, printable};

use crate::quote::{quote, quote_text};
use crate::text_reader::TextReader;
use dry_run::TriedSettings;
use filter_writer::FilterTarget;
use proposals::{Proposal, SettingChange, TriedFilter, try_filter};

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

    /// The advice for the name `listed`. A filter in it also covers as many of `others` as it can.
    /// Gives the names that it covers, too.
    fn describe(
        &self,
        listed: &str,
        proposal: &Proposal,
        others: &[FilterTarget],
        reader: &TextReader,
    ) -> (String, Vec<String>) {
        let at = proposal.line.find(&proposal.name).unwrap_or(0);
        let quoted = quote(proposal.line.as_bytes(), at);
        let pair = shown_pair(&proposal.name, &proposal.value);
        let is_renamed = !listed.is_empty() && proposal.name != listed;
        let mut text = if is_renamed {
            let name = printable(&proposal.name);
            format!("the nearest is {quoted}: list the metric as `{name}`")
        } else {
            self.why_unread(&proposal.change, &quoted)
        };
        let joiner = if is_renamed { ", and" } else { ":" };
        let target = match &proposal.change {
            SettingChange::None => {
                text += &format!(" in {}, which reads {pair}", self.name_of(&METRICS));
                None
            }
            SettingChange::Lines => {
                text += &format!("{joiner} change {} to read {pair}", self.name_of(&LINES));
                None
            }
            SettingChange::Format(format, target) => {
                text += &format!("{joiner} {}, which reads {pair}", self.change_of_format(*format));
                target.as_ref().map(|target| ("; or", target))
            }
            SettingChange::Filter(target) => Some((joiner, target)),
        };

        let samples = &reader.intake().diagnosis().samples;
        let mut covered = Vec::new();
        if let Some((joiner, target)) = target {
            let all: Vec<_> = [target].into_iter().chain(others).cloned().collect();
            let tried = try_filter(&all, samples, &self.current)
                .or_else(|| try_filter(&all[..1], samples, &self.current));
            if let Some(tried) = tried {
                text += &format!("{joiner} {}", self.describe_filter(&tried));
                covered.extend(tried.reads.into_iter().map(|target| target.name));
            }
        }
        (text, covered)
    }

    /// The filter is the last thing in backticks, so that it is easy to copy.
    fn describe_filter(&self, tried: &TriedFilter) -> String {
        let pairs: Vec<_> =
            tried.reads.iter().map(|target| shown_pair(&target.name, &target.value)).collect();
        let verb = if self.current.filters.is_empty() { "with" } else { "added to" };
        let mut text = format!(
            "{verb} {}, the filter `{}` reads {}",
            self.name_of(&FILTERS),
            tried.filter,
            pairs.join(" and ")
        );
        let changes = tried.changes.iter().map(|(name, value)| match value {
            Some(value) => format!("now {}", shown_pair(name, value)),
            None => format!("no longer {}", printable(&clip(name, MAX_SHOWN_BYTES))),
        });
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            text += &format!(", but {}", changes.join(" and "));
        }
        text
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
