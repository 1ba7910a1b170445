// Sorts the table of runs by the column whose heading is clicked.

const table = /** @type {HTMLTableElement} */ (document.getElementById("runs"));
const headings = Array.from(table.querySelectorAll("th"));
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {HTMLTableRowElement} row
 * @param {number} column
 */
function sortKey(row, column) {
  const cell = row.cells[column];
  const text = cell.dataset.sort ?? cell.textContent ?? "";
  return { text, number: text === "" ? Number.NaN : Number(text) };
}

/**
 * Numbers come first in either direction, then text, and then empty cells.
 * @param {number} column
 * @param {number} direction 1 for ascending, -1 for descending
 */
function sortRows(column, direction) {
  const body = table.tBodies[0];
  const keyed = Array.from(body.rows, (row) => ({ row, ...sortKey(row, column) }));
  /** @param {{ text: string, number: number }} key */
  const group = (key) => Number(Number.isNaN(key.number)) + Number(key.text === "");
  keyed.sort((a, b) => {
    const order = group(a) === 0 ? a.number - b.number : collator.compare(a.text, b.text);
    return group(a) - group(b) || direction * order;
  });
  body.append(...keyed.map(({ row }) => row));
}

for (const [column, heading] of headings.entries()) {
  heading.querySelector("button")?.addEventListener("click", () => {
    const ascends = heading.ariaSort !== "ascending";
    for (const other of headings) {
      other.ariaSort = null;
    }
    heading.ariaSort = ascends ? "ascending" : "descending";
    sortRows(column, ascends ? 1 : -1);
  });
}
