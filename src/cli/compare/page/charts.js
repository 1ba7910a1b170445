// Draws the legend and one chart for each metric, from the JSON that charts.rs wrote into the page.
// Users' text is only ever set as text, never as markup.

/**
 * @typedef {{ label: string, distinction: string, colour: string, isBest: boolean,
 *   flaw: string | null }} Run
 * @typedef {{ run: number, attempt: number, x: number[], seconds: number[], values: string[] }} Line
 * @typedef {{ name: string, hasSteps: boolean, axis: string, isThinned: boolean, lines: Line[] }} Metric
 * @typedef {{ place: (value: number) => number, ticks: number[] }} Axis
 * @typedef {{ line: Line, at: number, x: number, y: number }} Point
 */

/** @type {{ runs: Run[], charts: Metric[] }} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");
const MARGIN = { top: 10, right: 18, bottom: 38, left: 58 };
/** A chart starts with a log scale if its highest value is this many times its lowest. */
const LOG_SCALE_RATIO = 1000;
/** The buttons that switch several runs, each with how many of the first it leaves on. */
const PRESETS = { All: data.runs.length, "First 5": 5, None: 0 };

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(/** @type {object} */ (made), properties);
  made.append(...children);
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    made.setAttribute(name, String(value));
  }
  made.textContent = text;
  return made;
}

/**
 * A linear axis that puts `values` between the pixels `from` and `to`, with round ticks.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 * @param {number} leastStep
 * @returns {Axis}
 */
function linearAxis(values, from, to, leastStep = 0) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  if (high - low <= Math.abs(high) * 1e-12) {
    const room = leastStep || Math.abs(high) / 10 || 1;
    low -= room;
    high += room;
  }
  // Each end is divided first, so that the span of two huge numbers stays finite.
  const roughStep = Math.max(high / 7 - low / 7, leastStep);
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= roughStep) ?? 10);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return {
    place: (value) => from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from),
    ticks: Array.from({ length }, (_, index) => (first + index) * step),
  };
}

/**
 * As `linearAxis`, for positive values on a log scale.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 * @returns {Axis}
 */
function logAxis(values, from, to) {
  const exponents = linearAxis(values.map(Math.log10), from, to);
  /** @param {number} value */
  const place = (value) => exponents.place(Math.log10(value));
  const decades = exponents.ticks.filter((tick) => Math.abs(tick - Math.round(tick)) < 1e-9);
  if (decades.length >= 3) {
    return { place, ticks: decades.map((exponent) => 10 ** Math.round(exponent)) };
  }
  const lowest = Math.floor(exponents.ticks[0]) - 1;
  const round = [0, 1, 2, 3, 4].flatMap((up) => [1, 2, 5].map((it) => it * 10 ** (lowest + up)));
  const ticks = round.filter((tick) => place(tick) <= from && place(tick) >= to);
  return { place, ticks: ticks.length >= 3 ? ticks : linearAxis(values, from, to).ticks };
}

/** @param {number} tick */
function tickLabel(tick) {
  const rounded = Number(tick.toPrecision(10));
  const isOrdinary = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return isOrdinary ? String(rounded) : rounded.toExponential().replace("+", "");
}

/** @param {Run} run */
function classesOf(run) {
  return `${run.isBest ? "best" : ""} ${run.flaw ? "flawed" : ""}`;
}

const tooltip = element("div", { id: "tooltip", hidden: true });
const axisChoice = element("select", { id: "axis" }, new Option("step"), new Option("time"));
const switches = data.runs.map(() => element("input", { type: "checkbox", checked: true }));

class Chart {
  /** @param {Metric} metric */
  constructor(metric) {
    this.metric = metric;
    /** @type {Point[]} */
    this.points = [];
    this.plot = shape("svg", { class: "plot", role: "img", "aria-label": metric.name });
    this.marker = shape("circle", { class: "marker", r: 4.5 });
    this.note = element("span", { className: "note" });

    const numbers = metric.lines.flatMap((line) => line.values.map(Number));
    const lowest = numbers.reduce((a, b) => Math.min(a, b));
    const isWide = lowest > 0 && numbers.some((number) => number > lowest * LOG_SCALE_RATIO);
    this.logScale = element("input", { type: "checkbox", checked: isWide });
    const title = element("h2", {}, metric.name);
    const scale = element("label", {}, this.logScale, " log scale");
    this.figure = element(
      "figure",
      {},
      element("figcaption", {}, title, this.note, scale),
      this.plot,
    );

    this.logScale.addEventListener("change", () => this.draw());
    this.plot.addEventListener("pointermove", (event) => this.showNearest(event));
    this.plot.addEventListener("pointerleave", () => this.hideNearest());
    new ResizeObserver(() => this.draw()).observe(this.figure);
  }

  /** The title of the horizontal axis, and where a line's points are on it. */
  horizontal() {
    if (axisChoice.value === "step") {
      const title = this.metric.hasSteps ? this.metric.axis : "number of the value";
      const isWhole = this.metric.lines.every((line) => line.x.every(Number.isInteger));
      return { title, leastStep: Number(isWhole), of: (/** @type {Line} */ line) => line.x };
    }
    const ends = this.metric.lines.map((line) => line.seconds.at(-1) ?? 0);
    const longest = ends.reduce((a, b) => Math.max(a, b));
    const units = Object.entries({ hours: 3600, minutes: 60 });
    const [unit, length] = units.find(([, seconds]) => longest > 3 * seconds) ?? ["seconds", 1];
    const of = (/** @type {Line} */ line) => line.seconds.map((seconds) => seconds / length);
    return { title: `${unit} since the run's first value`, leastStep: 0, of };
  }

  draw() {
    const horizontal = this.horizontal();
    // The first of the ranking is drawn last, and so lies on top.
    const lines = this.metric.lines.filter((line) => switches[line.run].checked).reverse();
    const all = lines.flatMap((line) =>
      horizontal.of(line).map((x, at) => ({ line, at, x, y: Number(line.values[at]) })),
    );
    this.points = all.filter((point) => point.y > 0 || !this.logScale.checked);
    const notes = [
      this.metric.isThinned ? "thinned, with every peak kept" : "",
      this.points.length < all.length ? "values of 0 and below are not shown" : "",
    ];
    this.note.textContent = notes.filter(Boolean).join("; ");
    this.plot.replaceChildren();
    if (this.points.length === 0) {
      return;
    }

    const { width, height } = this.plot.getBoundingClientRect();
    const xs = this.points.map((point) => point.x);
    const ys = this.points.map((point) => point.y);
    const x = linearAxis(xs, MARGIN.left, width - MARGIN.right, horizontal.leastStep);
    const y = (this.logScale.checked ? logAxis : linearAxis)(
      ys,
      height - MARGIN.bottom,
      MARGIN.top,
    );
    this.drawAxes(x, y, horizontal.title);
    for (const point of this.points) {
      point.x = x.place(point.x);
      point.y = y.place(point.y);
    }
    this.drawLines();
  }

  /**
   * @param {Axis} x
   * @param {Axis} y
   * @param {string} title
   */
  drawAxes(x, y, title) {
    const { width, height } = this.plot.getBoundingClientRect();
    const right = width - MARGIN.right;
    const bottom = height - MARGIN.bottom;
    for (const tick of x.ticks) {
      const at = x.place(tick);
      const label = { class: "x-tick", x: at, y: bottom + 16, "text-anchor": "middle" };
      const rule = shape("line", { class: "grid", x1: at, x2: at, y1: MARGIN.top, y2: bottom });
      this.plot.append(rule, shape("text", label, tickLabel(tick)));
    }
    for (const tick of y.ticks) {
      const at = y.place(tick);
      const label = { class: "y-tick", x: MARGIN.left - 6, y: at + 4, "text-anchor": "end" };
      const rule = shape("line", { class: "grid", x1: MARGIN.left, x2: right, y1: at, y2: at });
      this.plot.append(rule, shape("text", label, tickLabel(tick)));
    }
    const middle = (MARGIN.left + right) / 2;
    const place = { class: "x-title", x: middle, y: height - 4, "text-anchor": "middle" };
    this.plot.append(shape("text", place, title));
  }

  drawLines() {
    /** @type {Map<Line, string[]>} */
    const corners = new Map();
    for (const { line, x, y } of this.points) {
      const own = corners.get(line) ?? [];
      own.push(`${x.toFixed(1)} ${y.toFixed(1)}`);
      corners.set(line, own);
    }
    for (const [line, own] of corners) {
      const run = data.runs[line.run];
      // A line of no length shows as a dot, by its round ends.
      const isLone = own.length === 1;
      const path = shape("path", {
        class: `line ${classesOf(run)} ${isLone ? "lone" : ""}`,
        style: `--colour:${run.colour}`,
        "data-run": line.run,
        d: `M${own.join("L")}${isLone ? "h0" : ""}`,
      });
      this.plot.append(path);
    }
  }

  /** @param {PointerEvent} event */
  showNearest(event) {
    const box = this.plot.getBoundingClientRect();
    /** @param {Point} point */
    const distance = (point) =>
      Math.hypot(box.left + point.x - event.clientX, box.top + point.y - event.clientY);
    if (this.points.length === 0) {
      return;
    }
    const { line, at, x, y } = this.points.reduce((a, b) => (distance(b) <= distance(a) ? b : a));
    const run = data.runs[line.run];
    const place = `${this.metric.hasSteps ? this.metric.axis : "value"} ${line.x[at]}`;
    const attempt = line.attempt > 1 ? `, attempt ${line.attempt}` : "";
    const rows = [run.distinction, `${place}, after ${line.seconds[at]} s${attempt}`, run.flaw];
    const value = element("strong", {}, `${this.metric.name} = ${line.values[at]}`);
    tooltip.replaceChildren(value, ["", run.label, ...rows.filter(Boolean)].join("\n"));
    tooltip.hidden = false;
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4)}px`;

    this.marker.setAttribute("transform", `translate(${x} ${y})`);
    this.marker.setAttribute("style", `--colour:${run.colour}`);
    this.plot.append(this.marker);
    this.focusOn(line.run);
  }

  hideNearest() {
    tooltip.hidden = true;
    this.marker.remove();
    this.focusOn(null);
  }

  /**
   * Fades all lines but those of one run.
   * @param {number | null} run
   */
  focusOn(run) {
    this.plot.classList.toggle("has-focus", run !== null);
    for (const path of this.plot.querySelectorAll("path")) {
      path.classList.toggle("focused", path.dataset.run === String(run));
    }
  }
}

const charts = data.charts.map((metric) => new Chart(metric));

function drawAll() {
  for (const chart of charts) {
    chart.draw();
  }
}

/** @param {number | null} run */
function focusAllOn(run) {
  for (const chart of charts) {
    chart.focusOn(run);
  }
}

/**
 * @param {Run} run
 * @param {number} at
 */
function legendEntry(run, at) {
  const swatch = element("span", { className: "swatch" });
  const distinction = element("span", { className: "note" }, ` ${run.distinction}`);
  const properties = { className: classesOf(run), title: `${run.label} ${run.distinction}` };
  const entry = element("label", properties, switches[at], swatch, run.label, distinction);
  entry.style.setProperty("--colour", run.colour);
  entry.addEventListener("change", drawAll);
  entry.addEventListener("pointerenter", () => focusAllOn(switches[at].checked ? at : null));
  entry.addEventListener("pointerleave", () => focusAllOn(null));
  return entry;
}

/** @param {[string, number]} preset */
function presetButton([title, count]) {
  const button = element("button", { type: "button" }, title);
  button.addEventListener("click", () => {
    for (const [at, runSwitch] of switches.entries()) {
      runSwitch.checked = at < count;
    }
    drawAll();
  });
  return button;
}

if (charts.length > 0) {
  const presets = Object.entries(PRESETS).map(presetButton);
  const axis = element("label", {}, "Horizontal axis ", axisChoice);
  const buttons = element("div", { className: "buttons" }, "Show runs", ...presets, axis);
  const legend = element("div", { id: "legend" }, ...data.runs.map(legendEntry));
  axisChoice.addEventListener("change", drawAll);
  document.getElementById("controls")?.append(buttons, legend);
  document.getElementById("charts")?.append(...charts.map((chart) => chart.figure));
  document.body.append(tooltip);
}
