//! Text tables: the layout that all of them share, and the table of metrics that `scan`, `run` and
//! `status` print.

use std::ops::RangeInclusive;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indexmap::IndexMap;
use trialtap_core::summary::{MetricSummary, curve_heights};
use trialtap_core::text::printable;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const GAP: &str = "  ";
const METRIC_CURVE_WIDTHS: RangeInclusive<usize> = 6..=32;
const MAX_METRIC_COLUMN_WIDTH: usize = 48;
/// A metric's name is never shortened to less than this.
const MIN_NAME_WIDTH: usize = 12;

/// One column of a [`Table`].
pub struct Column {
    title: String,
    alignment: Alignment,
    /// A wider cell sticks out of the column, so that one long text doesn't push all rows apart.
    max_width: usize,
}

impl Column {
    /// A left-aligned column that is as wide as its widest cell.
    pub fn left(title: &str) -> Self {
        Self { title: title.to_owned(), alignment: Alignment::Left, max_width: usize::MAX }
    }
}

/// Rows of text under a header. Cells may hold colours and wide characters, and are never cut.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, rows: Vec::new() }
    }

    /// Adds a row, which must have one cell per column.
    pub fn add_row(&mut self, cells: Vec<String>) {
        self.rows.push(cells);
    }

    /// Adds a last column with one curve per row, in the room that is left of `line_width`.
    /// The column is left out if no row has a curve, or if the room is below `curve_widths`.
    pub fn add_curves<'a>(
        &mut self,
        heights: impl Iterator<Item = &'a str>,
        line_width: usize,
        curve_widths: RangeInclusive<usize>,
    ) {
        let room = line_width.saturating_sub(self.width()).min(*curve_widths.end());
        let curves: Vec<_> = heights.map(|heights| curve(heights, room)).collect();
        if room < *curve_widths.start() || curves.iter().all(String::is_empty) {
            return;
        }
        self.columns.push(Column::left("CURVE"));
        for (row, curve) in self.rows.iter_mut().zip(curves) {
            row.push(curve);
        }
    }

    /// The header and the rows, each ending in a newline. Empty if there is no row.
    pub fn render(&self) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let widths: Vec<_> = (0..self.columns.len()).map(|at| self.column_width(at)).collect();
        let header = self.columns.iter().map(|column| column.title.clone()).collect();
        let mut text = String::new();
        for row in [&header].into_iter().chain(&self.rows) {
            let mut line = String::new();
            for (at, column) in self.columns.iter().enumerate() {
                line += &pad_str(&row[at], widths[at], column.alignment, None);
                line += GAP;
            }
            text += line.trim_end();
            text += "\n";
        }
        text
    }

    /// The room that the columns take, with one gap for each.
    pub fn width(&self) -> usize {
        (0..self.columns.len()).map(|at| self.column_width(at) + GAP.len()).sum()
    }

    /// Cuts the middle out of the first column's cells where a row would exceed `line_width`.
    fn shorten_first_column(&mut self, line_width: usize) {
        let others = self.width() - self.column_width(0) - GAP.len();
        let room = line_width.saturating_sub(others).max(MIN_NAME_WIDTH);
        for row in &mut self.rows {
            row[0] = shorten(&row[0], room);
        }
        self.columns[0].max_width = room;
    }

    fn column_width(&self, at: usize) -> usize {
        let column = &self.columns[at];
        let cells = self.rows.iter().map(|row| &row[at]).chain([&column.title]);
        let widths = cells.map(|cell| measure_text_width(cell));
        widths.filter(|width| *width <= column.max_width).max().unwrap_or(0)
    }
}

/// A header and one row per metric, each ending in a newline; empty if there is no metric.
/// Curves shrink or are left out to fit `width`. Values are never cut. On a terminal, names lose
/// their middle where a row would otherwise wrap.
pub fn metrics(
    metrics: &IndexMap<String, MetricSummary>,
    width: usize,
    is_terminal: bool,
) -> String {
    let column = |title: &str, alignment| Column {
        title: title.to_owned(),
        alignment,
        max_width: MAX_METRIC_COLUMN_WIDTH,
    };
    let mut columns = vec![column("METRIC", Alignment::Left)];
    columns.extend(["COUNT", "MIN", "MAX", "LATEST"].map(|title| column(title, Alignment::Right)));
    let mut table = Table::new(columns);
    for (name, metric) in metrics {
        let min = metric.min.as_deref().unwrap_or("-");
        let max = metric.max.as_deref().unwrap_or("-");
        let cells: [&str; 5] = [name, &metric.count.to_string(), min, max, &metric.current()];
        table.add_row(cells.iter().map(|cell| printable(cell).into_owned()).collect());
    }
    if is_terminal {
        table.shorten_first_column(width);
    }
    let heights = metrics.values().map(|metric| metric.curve.as_str());
    table.add_curves(heights, width, METRIC_CURVE_WIDTHS);
    table.render()
}

/// Fits a name into `width` by putting an ellipsis in place of its middle.
pub fn shorten(name: &str, width: usize) -> String {
    if measure_text_width(name) <= width {
        return name.to_owned();
    }
    let head = truncate_str(name, width / 2, "…");
    let room = width - measure_text_width(&head);
    let mut tails = name.char_indices().map(|(at, _)| &name[at..]);
    let tail = tails.find(|tail| measure_text_width(tail) <= room).unwrap_or_default();
    format!("{head}{tail}")
}

/// Draws a summary's heights as at most `width` bars, keeping the first and the last.
fn curve(heights: &str, width: usize) -> String {
    let levels = curve_heights(heights);
    let bars: Vec<char> = levels.map(|level| BARS[level as usize]).collect();
    let shown = bars.len().min(width);
    let intervals = shown.saturating_sub(1).max(1);
    (0..shown).map(|index| bars[index * (bars.len() - 1) / intervals]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> IndexMap<String, MetricSummary> {
        let (min, max) = (Some("0.1".into()), Some("0.875".into()));
        let loss = MetricSummary {
            min,
            max,
            latest: "0.1".into(),
            count: 8,
            curve: "76543210".into(),
            ..MetricSummary::default()
        };
        let cell = MetricSummary { latest: "a\x07".into(), count: 1, ..MetricSummary::default() };
        IndexMap::from([("损失".into(), loss), ("cell".into(), cell)])
    }

    #[test]
    fn columns_line_up_and_text_stays_text() {
        let expected = "METRIC  COUNT  MIN    MAX  LATEST  CURVE\n\
                        损失        8  0.1  0.875     0.1  █▇▆▅▄▃▂▁\n\
                        cell        1    -      -  a\\u{7}\n";
        assert_eq!(metrics(&sample(), 80, false), expected);
    }

    #[test]
    fn only_a_terminal_gets_shorter_names() {
        let name = "validation/损失/a_very_long_name/top_5";
        let long = IndexMap::from([(name.to_owned(), sample()[0].clone())]);
        let row = metrics(&long, 47, true).lines().nth(1).unwrap().to_owned();
        assert_eq!(row, "validatio…name/top_5      8  0.1  0.875     0.1");
        assert!(
            metrics(&long, 47, false).contains(name) && metrics(&long, 80, true).contains(name)
        );
    }

    #[test]
    fn curves_shrink_and_then_go_to_fit_the_width() {
        assert!(metrics(&sample(), 41, false).contains("0.1  █▇▆▄▃▁\n"));
        assert!(!metrics(&sample(), 38, false).contains(['█', 'V']));
        assert_eq!(curve("7x9", 1), "█");
    }

    #[test]
    fn a_cell_past_its_columns_limit_sticks_out_and_widens_no_other_row() {
        let layout = |max_width| {
            let first = Column { max_width, ..Column::left("A") };
            let mut table = Table::new(vec![first, Column::left("B")]);
            table.add_row(vec!["xxxxx".into(), "1".into()]);
            table.add_row(vec!["x".into(), "2".into()]);
            table.render()
        };
        assert_eq!(layout(5), "A      B\nxxxxx  1\nx      2\n");
        assert_eq!(layout(4), "A  B\nxxxxx  1\nx  2\n");
    }
}
