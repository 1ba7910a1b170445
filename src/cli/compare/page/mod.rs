//! The page of `compare -o html`: one file that loads nothing.
//!
//! The table is written here, so it shows even where scripts don't run, as in a mail's preview.
//! `table.js` sorts it, and `charts.js` draws the legend and the charts from JSON in the page.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::json;
use trialtap_core::duration;
use trialtap_core::summary::{MAX_HEIGHT, curve_heights};
use trialtap_core::text::{clip, command_line, printable};

use super::charts::Charts;
use crate::cli::status::render::{brief_progress, run_counts};
use crate::health::Flaw;
use crate::ranking::{RankedRun, Ranking};
use crate::runs::SkippedTarget;

/// Forbids every request, so that no name or parameter can make the page load anything.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:";
const MAX_COMMAND_BYTES: usize = 2000;
/// The colours of the first runs, which are told apart best.
const COLOURS: [&str; 10] = [
    "#2563eb", "#ea580c", "#16a34a", "#c026d3", "#0891b2", "#dc2626", "#ca8a04", "#7c3aed",
    "#db2777", "#65a30d",
];

pub fn html(
    ranking: &Ranking,
    charts: &Charts,
    skipped: &[SkippedTarget],
    now: Timestamp,
) -> serde_json::Result<String> {
    let legend = ranking.runs.iter().enumerate().map(|(at, run)| {
        json!({
            "label": printable(run.label),
            "distinction": printable(&clip(&ranking.distinction(run), 200)),
            "colour": colour(at),
            "isBest": run.is_best,
            "flaw": run.verdict.flaw().map(|flaw| flaw.to_string()),
        })
    });
    let data = json!({"runs": legend.collect::<Vec<_>>(), "charts": charts.charts});
    // Inside a script element, a `<` could end it.
    let data = serde_json::to_string(&data)?.replace('<', r"\u003c");
    let title = run_counts(ranking);
    let left_out = skipped.iter().map(SkippedTarget::to_string);
    let notes: Vec<_> = left_out.chain(charts.gaps.iter().cloned()).collect();

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) " · trialtap" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (verdict(ranking))
                div.scroller { (table(ranking, now)) }
                noscript { p { "The charts need JavaScript." } }
                div id="controls" {}
                div id="charts" {}
                // In a long or wide table these causes are out of view.
                @if ranking.runs.iter().any(|run| run.verdict.flaw().is_some()) {
                    h2 { "Runs that can't be the best" }
                    ul id="flawed" {
                        @for run in ranking.runs.iter().filter(|run| run.verdict.flaw().is_some()) {
                            li { strong { (printable(run.label)) } ": " (cause(run).unwrap_or_default()) }
                        }
                    }
                }
                @if !notes.is_empty() {
                    h2 { "What the page lacks" }
                    ul id="notes" { @for note in &notes { li { (printable(note)) } } }
                }
                footer { "Made by trialtap compare at " (format!("{now:.0}")) "." }
                script id="data" type="application/json" { (PreEscaped(data)) }
                script type="module" { (PreEscaped(include_str!("table.js"))) }
                script type="module" { (PreEscaped(include_str!("charts.js"))) }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

/// Later runs get paler colours, each far round the circle from the one before.
fn colour(rank: usize) -> String {
    match COLOURS.get(rank) {
        Some(colour) => (*colour).to_owned(),
        None => format!("hsl({} 40% 65%)", rank * 137 % 360),
    }
}

fn verdict(ranking: &Ranking) -> Markup {
    html! {
        p id="verdict" {
            @if let Some(best) = ranking.best() {
                @let distinction = ranking.distinction(best);
                @if best.report.state.has_ended() { "Best: " } @else { "Best so far: " }
                strong { (printable(best.label)) }
                @if !distinction.is_empty() { " with " strong { (printable(&distinction)) } }
                ". "
            }
            (printable(&ranking.explanation()))
        }
    }
}

fn table(ranking: &Ranking, now: Timestamp) -> Markup {
    let objective = ranking.objective().unwrap_or_default();
    let heading = |title: &str| html! { th { button type="button" { (printable(title)) } } };
    html! {
        table id="runs" {
            thead { tr {
                (heading("#")) (heading("Run")) (heading("State"))
                @if ranking.goal().is_some() { (heading(&format!("Best {objective}"))) }
                (heading(&format!("Latest {objective}")))
                @for name in ranking.other_metrics { (heading(&format!("Latest {name}"))) }
                @for name in &ranking.parameters.all { (heading(name)) }
                (heading("Duration"))
                th { "Curve" }
                th { "Details" }
            } }
            tbody { @for (at, run) in ranking.runs.iter().enumerate() { (row(ranking, at, run, now)) } }
        }
    }
}

fn row(ranking: &Ranking, at: usize, run: &RankedRun, now: Timestamp) -> Markup {
    let report = run.report;
    let objective = ranking.objective().unwrap_or_default();
    let cell = |text: Option<&str>| html! { td.value { (printable(text.unwrap_or_default())) } };
    let taken = report.duration(now);
    html! {
        tr.best[run.is_best].flawed[run.verdict.flaw().is_some()] style={ "--colour:" (colour(at)) } {
            td { (at + 1) }
            td title=(printable(&report.target)) { span.swatch {} (printable(run.label)) }
            td class=(report.state) {
                (report.state)
                @if let Some(progress) = brief_progress(report) { " (" (progress) ")" }
            }
            @if ranking.goal().is_some() { (cell(run.verdict.best_value)) }
            (cell(run.latest(objective)))
            @for name in ranking.other_metrics { (cell(run.latest(name))) }
            @for name in &ranking.parameters.all { (cell(run.parameter(name))) }
            td data-sort=[taken.map(|it| it.as_secs_f64())] { (taken.map(duration::brief).unwrap_or_default()) }
            td { (sparkline(run.curve(objective))) }
            td.details { (details(run)) }
        }
    }
}

/// Draws a summary's heights, which go from 0 to 7.
fn sparkline(heights: &str) -> Markup {
    let levels = curve_heights(heights).enumerate();
    let points: Vec<_> = levels.map(|(at, level)| format!("{at},{}", MAX_HEIGHT - level)).collect();
    html! {
        @if points.len() > 1 {
            svg.sparkline viewBox={ "0 -1 " (points.len() - 1) " 9" } preserveAspectRatio="none" {
                polyline points=(points.join(" ")) {}
            }
        }
    }
}

/// What went wrong, in one line.
fn cause(run: &RankedRun) -> Option<String> {
    let findings = &run.report.findings;
    let finding = findings.iter().find(|finding| finding.is_crash()).or(findings.first());
    let text = match (finding, run.verdict.flaw()) {
        (Some(finding), _) if finding.diagnosis().is_some() => finding.message.clone(),
        (Some(finding), _) if let Some(last_line) = finding.last_output.last() => {
            format!("{}: {}", finding.message, last_line.trim())
        }
        (Some(finding), None | Some(Flaw::Failed)) => finding.message.clone(),
        (_, flaw) => flaw?.to_string(),
    };
    Some(printable(&clip(&text, 200)).into_owned())
}

/// A line with the cause of a failure, which opens to the findings and the command.
fn details(run: &RankedRun) -> Markup {
    let report = run.report;
    let cause = cause(run);
    html! {
        @if cause.is_some() || !report.summary.command.is_empty() {
            details {
                summary { (cause.as_deref().unwrap_or("command")) }
                @for finding in &report.findings {
                    p { strong { (printable(finding.code.as_ref())) } " " (printable(&finding.message)) }
                    @if !finding.last_output.is_empty() {
                        pre { @for line in &finding.last_output { (printable(line)) "\n" } }
                    }
                    @let stacks = finding.stack_lines();
                    @if !stacks.is_empty() {
                        pre { @for line in &stacks { (printable(line)) "\n" } }
                    }
                }
                @if !report.summary.command.is_empty() {
                    pre { (clip(&command_line(&report.summary.command), MAX_COMMAND_BYTES)) }
                }
            }
        }
    }
}
