//! CSV in which users' text stays text when a spreadsheet opens it.

use trialtap_core::provenance::is_number;
use trialtap_core::text::printable;

/// A spreadsheet takes a cell that begins with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

/// Appends one cell. A number stays as it is. Text that would pass for a formula gets a `'` before
/// it. Text with a `;` is quoted too, since some spreadsheets part cells there.
pub fn push_cell(row: &mut String, text: &str) {
    if is_number(text) {
        return row.push_str(text);
    }
    let text = printable(text);
    let guard = if text.trim_start().starts_with(FORMULA_STARTS) { "'" } else { "" };
    if text.contains([',', '"', ';']) {
        row.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
    } else {
        row.extend([guard, &text]);
    }
}

/// A row with its line end.
pub fn row(cells: &[String]) -> String {
    let mut row = String::new();
    for (at, cell) in cells.iter().enumerate() {
        row += if at > 0 { "," } else { "" };
        push_cell(&mut row, cell);
    }
    row + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let cells = ["-0.5", "+1e-3", "=1+1", " @x", "-inf", "a;=b", "\"a\",b", "\t=1\n", ""];
        let expected = "-0.5,+1e-3,'=1+1,' @x,'-inf,\"a;=b\",\"\"\"a\"\",b\",\\t=1\\n,\n";
        assert_eq!(super::row(&cells.map(str::to_owned)), expected);
    }
}
