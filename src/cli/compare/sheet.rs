//! A ranking as CSV, with one row a run.

use jiff::Timestamp;

use crate::cli::csv;
use crate::ranking::{RankedRun, Ranking};

pub fn csv(ranking: &Ranking, now: Timestamp) -> String {
    let objective = ranking.objective().unwrap_or_default();
    let mut later_titles = vec![format!("best_{objective}"), format!("latest_{objective}")];
    later_titles.extend(ranking.other_metrics.iter().map(|name| format!("latest_{name}")));
    later_titles.extend(["duration_seconds", "flaw"].map(str::to_owned));
    let shows_progress = ranking.shows_progress();
    if shows_progress {
        later_titles.extend(["progress_percent", "remaining_seconds"].map(str::to_owned));
    }

    let mut titles = Vec::from(["run", "state", "best"].map(str::to_owned));
    for name in ranking.parameters.iter().map(|name| (*name).to_owned()) {
        let is_taken = titles.contains(&name) || later_titles.contains(&name);
        titles.push(if is_taken { format!("param.{name}") } else { name });
    }
    titles.extend(later_titles);

    let row_of = |run: &RankedRun| {
        let report = run.report;
        let text = |cell: Option<&str>| cell.unwrap_or_default().to_owned();
        // An empty cell keeps the column numeric where the last report was `nan`.
        let latest = |name: &str| text(run.latest(name).filter(|_| !run.ended_not_finite(name)));
        let mut cells =
            vec![report.target.clone(), report.state.to_string(), run.is_best.to_string()];
        cells.extend(ranking.parameters.iter().map(|name| text(report.parameters.get(name))));
        cells.extend([text(run.best_value), latest(objective)]);
        cells.extend(ranking.other_metrics.iter().map(|name| latest(name)));
        let seconds = report.duration(now).map(|duration| format!("{:.3}", duration.as_secs_f64()));
        cells.extend(
            [seconds, run.flaw.map(|flaw| flaw.to_string())].map(Option::unwrap_or_default),
        );
        if shows_progress {
            let progress = report.progress.as_ref();
            let percent = progress.map(|it| it.percent.to_string());
            let remaining = progress.and_then(|it| Some(it.remaining_seconds?.to_string()));
            cells.extend([percent, remaining].map(Option::unwrap_or_default));
        }
        csv::row(&cells)
    };
    [csv::row(&titles)].into_iter().chain(ranking.runs.iter().map(row_of)).collect()
}
