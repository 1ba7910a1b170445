//! A report as text for people.

use console::{Alignment, Style, Term, measure_text_width, pad_str};
use indexmap::IndexMap;

use crate::cli::table;
use crate::health::{Finding, Report, State, Trials};
use crate::text::{printable, without_digits};

const MAX_CAUSES: usize = 10;
const MAX_PLACES: usize = 12;
const MAX_PODS: usize = 12;
const MAX_CURVE_WIDTH: usize = 24;

pub struct Page {
    width: usize,
    is_terminal: bool,
    colour: bool,
}

impl Page {
    pub fn on(terminal: &Term) -> Self {
        let width = terminal
            .size_checked()
            .filter(|_| terminal.is_term())
            .map_or(100, |(_, columns)| columns.into());
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self {
            width,
            is_terminal: terminal.is_term(),
            colour: !declined && terminal.features().colors_supported(),
        }
    }

    pub fn report(&self, report: &Report) -> String {
        let mut headline = self.headline(report) + "\n";
        let sections = match &report.experiment {
            Some(trials) => [self.trials(report, trials), self.best(report, trials)],
            None => {
                headline += &self.wrap(&assignments(report), "");
                [self.metrics(report), self.pods(report)]
            }
        };
        let sections =
            [headline].into_iter().chain(sections).chain([self.causes(&report.findings)]);
        sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// The target, its state and its counts, on one line.
    pub fn headline(&self, report: &Report) -> String {
        let mut parts = vec![
            self.paint(&printable(&report.target), Style::new().bold()),
            self.state(report.state),
        ];
        match (&report.experiment, report.attempt, report.max_attempts) {
            (Some(Trials { trials, failed_trials, .. }), ..) => {
                let failed_pods = count(report.failed_pods as usize, "failed pod");
                parts.push(format!(
                    "{}, {failed_trials} failed, {failed_pods}",
                    count(trials.len(), "Trial")
                ));
            }
            (_, Some(attempt), Some(limit)) if limit > 1 => {
                parts.push(format!("attempt {attempt} of {limit}"))
            }
            (_, Some(attempt), None) if attempt > 1 => parts.push(format!("attempt {attempt}")),
            _ => {}
        }
        parts.join("  ")
    }

    /// Findings that differ only in their pod or Trial are shown once.
    pub fn causes<'a>(&self, findings: impl IntoIterator<Item = &'a Finding>) -> String {
        let mut groups: IndexMap<_, Vec<&Finding>> = IndexMap::new();
        for finding in findings {
            groups.entry(likeness(finding)).or_default().push(finding);
        }
        let mut blocks: Vec<_> =
            groups.values().take(MAX_CAUSES).map(|group| self.cause(group)).collect();
        if groups.len() > MAX_CAUSES {
            blocks.push(format!(
                "and {}, which -o json lists\n",
                count(groups.len() - MAX_CAUSES, "more finding")
            ));
        }
        blocks.join("\n")
    }

    fn cause(&self, group: &[&Finding]) -> String {
        let finding = group[group.len() - 1];
        let mut places: Vec<_> =
            group.iter().filter_map(|it| it.trial.as_deref().or(it.pod.as_deref())).collect();
        places.dedup();
        let more = places.drain(MAX_PLACES.min(places.len())..).count();
        let places =
            places.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() };
        let code = printable(&finding.code);
        let places = self.wrap(&printable(&places), &" ".repeat(measure_text_width(&code) + 2));
        let title =
            format!("{}  {}", self.paint(&code, Style::new().red().bold()), places.trim_start());
        let mut block = format!("{}\n{}", title.trim_end(), self.wrap(&finding.message, "  "));
        for line in &finding.last_output {
            block += &format!(
                "  {} {}\n",
                self.paint("│", Style::new().dim()),
                printable(&line.replace('\t', "    "))
            );
        }
        block
    }

    fn metrics(&self, report: &Report) -> String {
        let draw = if self.is_terminal { table::metrics_on_terminal } else { table::metrics };
        let mut text = draw(&report.metrics, self.width);
        if report.omitted_metrics > 0 {
            text += &format!(
                "and {}, in the sidecar's log\n",
                count(report.omitted_metrics, "more metric")
            );
        }
        text
    }

    fn pods(&self, report: &Report) -> String {
        if report.pods.is_empty() || report.target.starts_with("pod/") {
            return String::new();
        }
        let hidden = report.pods.len().saturating_sub(MAX_PODS);
        let row = |pod: &crate::health::PodRow| {
            vec![printable(&pod.name).into(), self.state(pod.state), pod.restarts.to_string()]
        };
        let text =
            columns(&["POD", "STATE", "RESTARTS"], report.pods[hidden..].iter().map(row).collect());
        if hidden > 0 { format!("{text}and {}\n", count(hidden, "older pod")) } else { text }
    }

    fn trials(&self, report: &Report, Trials { trials, best_trial, .. }: &Trials) -> String {
        if trials.is_empty() {
            return String::new();
        }
        let objective = report.objective.as_deref().unwrap_or_default();
        let row = |trial: &Report| {
            let mark = if best_trial.as_deref() == Some(trial.name()) { '*' } else { ' ' };
            let value = printable(trial.objective_value.as_deref().unwrap_or("-")).into();
            vec![
                format!("{mark} {}", printable(trial.name())),
                self.state(trial.state),
                trial.failed_pods.to_string(),
                value,
            ]
        };
        let header = ["  TRIAL", "STATE", "FAILED PODS", &printable(objective), "CURVE"];
        let mut rows: Vec<_> = trials.iter().map(row).collect();
        let used: usize = widths(&header[..4], &rows).iter().map(|width| width + 2).sum();
        let room = self.width.saturating_sub(used).min(MAX_CURVE_WIDTH);
        let has_curve = |trial: &Report| {
            trial.metrics.get(objective).is_some_and(|metric| !metric.curve.is_empty())
        };
        if room < header[4].len() || !trials.iter().any(has_curve) {
            return columns(&header[..4], rows);
        }
        for (row, trial) in rows.iter_mut().zip(trials) {
            row.push(
                trial
                    .metrics
                    .get(objective)
                    .map(|metric| table::curve(&metric.curve, room))
                    .unwrap_or_default(),
            );
        }
        columns(&header, rows)
    }

    fn best(&self, report: &Report, trials: &Trials) -> String {
        match &trials.best_trial {
            Some(best) => self.wrap(&format!("* best: {best} {}", assignments(report)), ""),
            None => String::new(),
        }
    }

    fn state(&self, state: State) -> String {
        let style = match state {
            State::Pending => Style::new().yellow(),
            State::Running => Style::new().cyan(),
            State::Succeeded | State::Stopped => Style::new().green(),
            State::Failed => Style::new().red(),
        };
        self.paint(&state.to_string(), style)
    }

    pub fn paint(&self, text: &str, style: Style) -> String {
        style.force_styling(self.colour).apply_to(text).to_string()
    }

    /// Breaks at spaces only, so that a name or a path stays whole.
    pub fn wrap(&self, text: &str, indent: &str) -> String {
        let mut lines: Vec<String> = Vec::new();
        for paragraph in text.lines().map(printable) {
            let first = lines.len();
            for word in paragraph.trim_end().split(' ') {
                match lines[first..].last_mut() {
                    Some(line)
                        if measure_text_width(line) + 1 + measure_text_width(word)
                            <= self.width =>
                    {
                        *line += &format!(" {word}");
                    }
                    _ => lines.push(format!("{indent}{word}")),
                }
            }
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

/// What two findings of the same cause have in common. A message may name its pod, and an exception has its own numbers.
fn likeness(finding: &Finding) -> (&str, Vec<&str>, Option<String>) {
    let place = finding.trial.as_deref().or(finding.pod.as_deref());
    let names_place = |word: &&str| place.is_some_and(|place| word.contains(&format!("{place}-")));
    let words = finding.message.split(' ').filter(|word| !names_place(word)).collect();
    (&finding.code, words, finding.last_output.last().map(|line| without_digits(line.trim())))
}

fn assignments(report: &Report) -> String {
    let pairs: Vec<_> =
        report.parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { String::new() } else { format!("with {}", pairs.join(" ")) }
}

pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn widths(header: &[&str], rows: &[Vec<String>]) -> Vec<usize> {
    let widest = |(column, title): (usize, &&str)| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .fold(measure_text_width(title), usize::max)
    };
    header.iter().enumerate().map(widest).collect()
}

fn columns(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    let widths = widths(header, &rows);
    rows.insert(0, header.iter().map(|title| title.to_string()).collect());
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None))
            .collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
