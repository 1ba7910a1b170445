//! The table of metrics that `scan`, `run` and `status` print.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indexmap::IndexMap;

use crate::summary::MetricSummary;
use crate::text::printable;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const GAP: &str = "  ";
const CURVE_WIDTHS: std::ops::RangeInclusive<usize> = 6..=32;
/// A longer cell sticks out of its column, so that one long text doesn't push all rows apart.
const MAX_COLUMN_WIDTH: usize = 48;
const MIN_NAME_WIDTH: usize = 12;

/// A header and a row a metric, each ending in a newline; empty if there is no metric.
/// Curves shrink or go to fit `width`. Names and values are never cut.
pub fn metrics(metrics: &IndexMap<String, MetricSummary>, width: usize) -> String {
    draw(metrics, width, false)
}

/// As `metrics`, but names lose their middle where a row would otherwise wrap.
pub fn metrics_on_terminal(metrics: &IndexMap<String, MetricSummary>, width: usize) -> String {
    draw(metrics, width, true)
}

fn draw(metrics: &IndexMap<String, MetricSummary>, width: usize, shorten_names: bool) -> String {
    if metrics.is_empty() {
        return String::new();
    }
    let header = ["METRIC", "COUNT", "MIN", "MAX", "LATEST"].map(str::to_owned);
    let mut rows: Vec<_> = metrics.iter().map(|(name, metric)| cells(name, metric)).collect();
    let mut widths: [usize; 5] = std::array::from_fn(|column| {
        let widths = rows.iter().chain([&header]).map(|row| measure_text_width(&row[column]));
        widths.filter(|width| *width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
    });
    if shorten_names {
        let values: usize = widths[1..].iter().map(|width| width + GAP.len()).sum();
        for [name, ..] in &mut rows {
            *name = shorten(name, width.saturating_sub(values).max(MIN_NAME_WIDTH));
        }
        widths[0] = rows
            .iter()
            .chain([&header])
            .map(|[name, ..]| measure_text_width(name))
            .max()
            .unwrap_or(0);
    }
    let room = width
        .saturating_sub(widths.iter().map(|width| width + GAP.len()).sum())
        .min(*CURVE_WIDTHS.end());
    let room = if CURVE_WIDTHS.contains(&room) { room } else { 0 };
    let curves: Vec<_> = metrics.values().map(|metric| curve(&metric.curve, room)).collect();

    let line = |cells: &[String; 5], curve: &str| {
        let align = |column| if column == 0 { Alignment::Left } else { Alignment::Right };
        let padded: Vec<_> = (0..5)
            .map(|column| pad_str(&cells[column], widths[column], align(column), None))
            .collect();
        format!("{}{GAP}{curve}", padded.join(GAP)).trim_end().to_owned() + "\n"
    };
    let title = if curves.iter().all(String::is_empty) { "" } else { "CURVE" };
    line(&header, title)
        + &rows.iter().zip(&curves).map(|(row, curve)| line(row, curve)).collect::<String>()
}

fn shorten(name: &str, width: usize) -> String {
    if measure_text_width(name) <= width {
        return name.to_owned();
    }
    let head = truncate_str(name, width / 2, "…");
    let room = width - measure_text_width(&head);
    let tail = name
        .char_indices()
        .map(|(at, _)| &name[at..])
        .find(|tail| measure_text_width(tail) <= room);
    format!("{head}{}", tail.unwrap_or_default())
}

fn cells(name: &str, metric: &MetricSummary) -> [String; 5] {
    let (min, max) = (metric.min.as_deref().unwrap_or("-"), metric.max.as_deref().unwrap_or("-"));
    [name, &metric.count.to_string(), min, max, &metric.latest]
        .map(|cell| printable(cell).into_owned())
}

/// Draws a summary's heights as at most `width` bars, keeping the first and the last.
pub fn curve(heights: &str, width: usize) -> String {
    let bars: Vec<char> =
        heights.chars().filter_map(|digit| Some(BARS[digit.to_digit(8)? as usize])).collect();
    let shown = bars.len().min(width);
    (0..shown).map(|index| bars[index * (bars.len() - 1) / (shown - 1).max(1)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> IndexMap<String, MetricSummary> {
        let (min, max) = (Some("0.1".into()), Some("0.875".into()));
        let loss =
            MetricSummary { min, max, latest: "0.1".into(), count: 8, curve: "76543210".into() };
        let cell = MetricSummary {
            min: None,
            max: None,
            latest: "a\x07".into(),
            count: 1,
            curve: String::new(),
        };
        IndexMap::from([("损失".into(), loss), ("cell".into(), cell)])
    }

    #[test]
    fn columns_line_up_and_text_stays_text() {
        let expected = "METRIC  COUNT  MIN    MAX  LATEST  CURVE\n\
                        损失        8  0.1  0.875     0.1  █▇▆▅▄▃▂▁\n\
                        cell        1    -      -  a\\u{7}\n";
        assert_eq!(metrics(&sample(), 80), expected);
    }

    #[test]
    fn only_a_terminal_gets_shorter_names() {
        let name = "validation/损失/a_very_long_name/top_5";
        let long = IndexMap::from([(name.to_owned(), sample()[0].clone())]);
        let row = metrics_on_terminal(&long, 47).lines().nth(1).unwrap().to_owned();
        assert_eq!(row, "validatio…name/top_5      8  0.1  0.875     0.1");
        assert!(metrics(&long, 47).contains(name) && metrics_on_terminal(&long, 80).contains(name));
    }

    #[test]
    fn curves_shrink_and_then_go_to_fit_the_width() {
        assert!(metrics(&sample(), 41).contains("0.1  █▇▆▄▃▁\n"));
        assert!(!metrics(&sample(), 38).contains(['█', 'V']));
        assert_eq!(curve("7x9", 1), "█");
    }
}
