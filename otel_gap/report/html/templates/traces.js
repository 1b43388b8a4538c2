// Looks a trace up in a file's index, and shows what the file knows of it.

const TRACE_ID = /^[0-9a-f]{15,32}$/i;
const MAX_GAP_ROWS = 50;

// Backends show one id in either case, and with or without its leading zeros.
const bareId = (id) => id.trim().toLowerCase().replace(/^0+/, "");
const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (code) => `\\u${code.codePointAt(0).toString(16).padStart(4, "0")}`);
const formatTime = (us) => `${new Date(us / 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;

function readIndex() {
  const script = document.getElementById("index");
  if (!script) return null;
  const index = JSON.parse(script.textContent);
  const traces = new Map(index.others.map((id) => [bareId(id), { id, gaps: [] }]));
  for (const [id, ...gap] of index.gaps) {
    if (!traces.has(bareId(id))) traces.set(bareId(id), { id, gaps: [] });
    traces.get(bareId(id)).gaps.push(gap);
  }
  return { ...index, traces };
}

const traceIndex = readIndex();

// The headline and what follows it. It claims no more than the index can vouch for.
function verdict(known, isDrawn) {
  const { has_every_gap: hasEveryGap, has_every_trace: hasEveryTrace, no_gap: noGap } = traceIndex;
  const command = "otel-gap show --trace ID, given the export, draws any of its traces.";
  const count = known?.gaps.length;
  if (count) {
    const total = formatMs(known.gaps.reduce((sum, [, , ms]) => sum + ms, 0));
    const gaps = count > 1 ? `${count} gaps, ${total} in all` : `a gap of ${total}`;
    return [`This trace has ${hasEveryGap ? "" : "at least "}${gaps}.`, isDrawn ? "" : `Its spans are not in this file. ${command}`];
  }
  if (isDrawn) return ["This trace has gaps.", ""];
  if (known && hasEveryGap) return [`This trace has ${noGap}.`, `That holds for its spans in the export. ${command}`];
  if (!known && hasEveryTrace) return ["This trace is not in the export.", "So nothing is known of its gaps."];
  if (hasEveryGap) return ["This report has no gap in that trace.", `Either it had none or it is not in the export: this file does not list every trace. ${command}`];
  return ["This file cannot say whether that trace has gaps.", `It lists only the longest gaps of so large an export. ${command}`];
}

function addLink(parent, href, text = "", className = "") {
  const link = add(parent, "a", className, text);
  link.setAttribute("href", href);
  return link;
}

function showTrace(panel, wanted) {
  const known = traceIndex.traces.get(bareId(wanted));
  const id = known?.id ?? wanted.trim();
  const figures = Array.from(document.querySelectorAll("#overview .waterfall"));
  const figure = figures.find((each) => bareId(each.dataset.trace) === bareId(id));
  const [headline, more] = verdict(known, Boolean(figure));
  panel.replaceChildren();
  addLink(add(panel, "p", ""), "#", "All findings");
  add(panel, "h1", "", headline);
  const about = add(panel, "p", "");
  add(about, "span", "id trace-id", printable(id));
  if (panel.dataset.backend) {
    const href = panel.dataset.backend.replaceAll("{trace_id}", encodeURIComponent(id.toWellFormed()));
    Object.assign(addLink(about, href, "in your backend", "backend"), { target: "_blank", rel: "noopener noreferrer" });
  }
  add(panel, "p", "", more);
  if (figure) {
    const copy = add(panel, "figure", "waterfall card");
    copy.dataset.waterfall = figure.dataset.waterfall;
    for (const part of figure.querySelectorAll("figcaption .quiet, .folded")) copy.append(part.cloneNode(true));
  }
  const list = known?.gaps.length ? add(panel, "div", "gaps card list") : null;
  for (const [number, us, ms] of known?.gaps.slice(0, MAX_GAP_ROWS) ?? []) {
    const finding = document.getElementById(`finding-${number}`);
    const row = add(list, "div", "");
    const link = addLink(row, `#${new URLSearchParams({ trace: id, gap: `${us}_${ms}` })}`);
    add(link, "span", "", finding?.dataset.cause ?? "gap");
    add(link, "strong", "", formatMs(ms));
    add(link, "span", "", formatTime(us));
    add(link, "span", "", finding ? `in ${finding.dataset.site}` : "");
    if (finding) addLink(row, `#${finding.id}`, `Finding ${number}`);
  }
}
