"use strict";
// Draws a trace, and zooms in it.
// Other people's text reaches the page only through textContent and setAttribute.

const MIN_VIEW_MS = 0.05;
const SAME_GAP_MS = 0.1;
const MAX_INDENT = 16;
const MIN_DRAG_PX = 5;
const KEYS = { "+": "in", "=": "in", "-": "out", 0: "all", ArrowLeft: "earlier", ArrowRight: "later" };

function add(parent, tag, className, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.className = className;
  child.textContent = text;
  return child;
}

// With as many digits as it takes to tell apart moments that lie `step` apart.
function formatMs(ms, step = ms / 100) {
  const [divisor, unit] = ms < 999.5 ? [1, "ms"] : ms < 120000 ? [1000, "s"] : [60000, "min"];
  const digits = Math.ceil(-Math.log10(Math.max(step, 0.01) / divisor));
  return `${(ms / divisor).toFixed(Math.max(digits, 0))} ${unit}`;
}

class Waterfall {
  constructor(figure) {
    const data = JSON.parse(figure.dataset.waterfall);
    figure.append(document.getElementById("waterfall").content.cloneNode(true));
    this.origin = data.origin_us;
    this.duration = Math.max(data.duration, MIN_VIEW_MS);
    this.list = figure.querySelector(".rows");
    this.axis = figure.querySelector(".axis .track");
    this.status = figure.querySelector("[role=status]");
    this.bars = [];
    this.rows = data.rows.map((row) => this.addRow(row));
    this.show(0, this.duration);

    this.current = this.rows.find((row) => row.classList.contains("own")) ?? this.rows[0];
    this.current.tabIndex = 0;
    this.list.scrollTop = this.current.offsetTop - this.list.clientHeight / 2;
    for (const button of figure.querySelectorAll("[data-move]")) {
      button.addEventListener("click", () => this.move(button.dataset.move));
    }
    figure.addEventListener("keydown", (event) => this.onKey(event));
    this.list.addEventListener("mousedown", (event) => this.onPress(event));
  }

  addRow({ kind, depth = 0, name = "", service, remark, note, error, own, ms = 0, bars, critical = [] }) {
    const row = add(this.list, "div", `row ${kind}`);
    row.classList.toggle("own", Boolean(own));
    row.classList.toggle("error", Boolean(error));
    const shownName = kind === "gap" ? `Gap: ${name}` : name;
    const label = add(row, "div", "name", shownName);
    label.style.setProperty("--indent", `${Math.min(depth, MAX_INDENT) * 10}px`);
    for (const [className, text] of Object.entries({ service, remark, note })) {
      if (text) add(label, "span", className, className === "remark" ? `(${text})` : text);
    }
    add(row, "div", "figure", formatMs(ms));

    const track = add(row, "div", "track");
    for (const [windows, shade] of [[bars, ""], [critical, "critical"]]) {
      for (const [start, end] of windows) {
        this.bars.push({ element: add(track, "i", `bar ${kind} ${shade}`), start, end });
      }
    }
    const [start, end] = [bars[0][0], bars.at(-1)[1]];
    const timing = `${formatMs(ms)} from ${formatMs(start)}`;
    const path = critical.length && "on the critical path";
    row.title = [shownName, service, remark, note, timing, path].filter(Boolean).join(", ");
    row.setAttribute("role", "button");
    row.setAttribute("aria-label", row.title);
    row.tabIndex = -1;
    Object.assign(row, { start, end, ms });
    const margin = (end - start) / 20;
    row.addEventListener("click", () => {
      this.focus(row);
      if (!this.dragged) this.show(start - margin, end + margin);
    });
    return row;
  }

  // `gap` is as a link has it: the start in microseconds since 1970, "_", and the length in milliseconds.
  mark(gap) {
    const [us, ms] = gap.split("_").map(Number);
    if (!(us > 0 && ms > 0)) return null;
    const start = (us - this.origin) / 1000;
    const distance = (row) => Math.abs(row.start - start) + Math.abs(row.ms - ms);
    const gaps = this.rows.filter((row) => row.classList.contains("gap"));
    const [row] = gaps.filter((each) => distance(each) < SAME_GAP_MS).sort((a, b) => distance(a) - distance(b));
    for (const each of this.rows) each.classList.toggle("own", each === row);
    const length = row ? row.end - row.start : ms;
    if (length < this.duration / 10) this.show(start - length, start + 2 * length);
    else this.move("all");
    if (row) this.list.scrollTop = row.offsetTop - this.list.clientHeight / 2;
    return row;
  }

  show(from, to) {
    this.width = Math.min(Math.max(to - from, MIN_VIEW_MS), this.duration);
    this.from = Math.min(Math.max((from + to - this.width) / 2, 0), this.duration - this.width);
    const percent = (ms) => Math.min(Math.max(((ms - this.from) / this.width) * 100, -1), 101);
    for (const { element, start, end } of this.bars) {
      element.hidden = end < this.from || start > this.from + this.width + 0.001;
      element.style.left = `min(${percent(start)}%, 100% - 3px)`;
      element.style.width = `${percent(end) - percent(start)}%`;
    }
    const ticks = [0, 0.5, 1].map((share) => formatMs(this.from + share * this.width, this.width / 100));
    this.axis.replaceChildren();
    ticks.forEach((tick) => add(this.axis, "span", "", tick));
    this.status.textContent = this.width < this.duration ? `Showing ${ticks[0]} to ${ticks[2]}` : "";
  }

  move(how) {
    const [from, to] = {
      in: [0.25, 0.75],
      out: [-0.5, 1.5],
      earlier: [-0.25, 0.75],
      later: [0.25, 1.25],
      all: [-1e15, 1e15],
    }[how];
    this.showShare(from, to);
  }

  showShare(from, to) {
    this.show(this.from + from * this.width, this.from + to * this.width);
  }

  // One row at a time is a tab stop, so that Tab leaves a long trace at once.
  focus(row) {
    this.current.tabIndex = -1;
    this.current = row;
    row.tabIndex = 0;
    row.focus();
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const place = this.rows.indexOf(event.target);
    const next = { ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: this.rows.length - 1 }[event.key];
    this.dragged = false;
    if (event.key in KEYS) this.move(KEYS[event.key]);
    else if (place >= 0 && next !== undefined) this.focus(this.rows[next] ?? event.target);
    else if (place >= 0 && ["Enter", " "].includes(event.key)) event.target.click();
    else return;
    event.preventDefault();
  }

  onPress(press) {
    this.dragged = false;
    if (press.button || !press.target.closest(".track")) return;
    const track = this.axis.getBoundingClientRect();
    const selection = add(this.list, "div", "selection");
    selection.style.height = `${this.list.scrollHeight}px`;
    const ends = (event) => [Math.min(press.clientX, event.clientX), Math.max(press.clientX, event.clientX)];
    const stretch = (event) => {
      const [left, right] = ends(event);
      selection.style.left = `${left - this.list.getBoundingClientRect().left}px`;
      selection.style.width = `${Math.min(right, track.right) - left}px`;
    };
    const release = (event) => {
      removeEventListener("mousemove", stretch);
      selection.remove();
      const [left, right] = ends(event);
      this.dragged = right - left >= MIN_DRAG_PX;
      if (this.dragged) this.showShare(...[left, right].map((x) => (x - track.left) / track.width));
    };
    addEventListener("mousemove", stretch);
    addEventListener("mouseup", release, { once: true });
  }
}

// Draws the figures that are in sight and not yet drawn.
function drawWaterfalls(root) {
  for (const figure of root.querySelectorAll(".waterfall")) {
    if (!figure.waterfall && figure.checkVisibility()) figure.waterfall = new Waterfall(figure);
  }
}
