// The view is what the reader has chosen: filters, orders, open rows, and a trace. It lives after the "#" of
// the address, so that a link restores it and Back undoes it.

const overview = document.getElementById("overview");
const ROWS = ".finding, .endpoint";
const MIN_ID_PART = 7; // a shorter word would match trace ids by chance
const TEXT_COLUMNS = ["cause", "site"];
const EXACT_CHOICES = ["service", "environment", "cause", "change"];

function currentView() {
  const hash = location.hash.slice(1);
  return new URLSearchParams(/^(finding|endpoint)-\w+$/.test(hash) ? { open: hash } : hash);
}

function openIds(view, root) {
  const byDefault = () => Array.from(root.querySelectorAll("[data-opens]"), (row) => row.id);
  return view.has("open") ? view.get("open").split(" ").filter(Boolean) : byDefault();
}

// A null or empty value takes the choice away, but for `open`, which then closes what opens by default.
function changeView(changes, { replace = false } = {}) {
  const view = currentView();
  for (const [name, value] of Object.entries(changes)) {
    if (value || name === "open") view.set(name, value);
    else view.delete(name);
  }
  history[replace ? "replaceState" : "pushState"]({ scroll: scrollY }, "", `#${view}`);
  showView();
}

function filterRows(view, root) {
  const words = (view.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const traceId = words.find((word) => TRACE_ID.test(word));
  const hasWord = (row, word) => {
    const parts = row.querySelectorAll(word.length < MIN_ID_PART ? ".cause, .site" : ".cause, .site, .id");
    const gaps = traceIndex?.traces.get(bareId(word))?.gaps ?? [];
    return (
      gaps.some(([number]) => row.id === `finding-${number}`) ||
      Array.from(parts).some((part) => part.textContent.toLowerCase().includes(word))
    );
  };
  for (const row of root.querySelectorAll(ROWS)) {
    const isChosen = EXACT_CHOICES.every((name) => !view.get(name) || (row.dataset[name] ?? view.get(name)) === view.get(name));
    row.hidden = !(isChosen && (row.matches(".endpoint") || words.every((word) => hasWord(row, word))));
  }
  const count = (rows) => [`${rows}:not([hidden])`, rows].map((each) => root.querySelectorAll(each).length);
  const [endpoints, allEndpoints] = count(".endpoint");
  root.querySelector("#endpoints-shown")?.replaceChildren(endpoints < allEndpoints ? `${endpoints} of ${allEndpoints} shown.` : "");
  const status = root.querySelector("#shown");
  if (!status) return;
  const [shown, all] = count(".finding");
  // A page knows only some traces of each finding, so the filter must not seem to deny the others.
  status.textContent = traceId && !shown ? "No finding here lists that trace, but it may have gaps." : `${shown} of ${all} shown`;
  const lookup = root.querySelector("#as-trace");
  lookup.hidden = !traceId;
  lookup.setAttribute("href", `${traceIndex ? "#trace" : "trace?id"}=${traceId ?? ""}`);
}

// A view has an order such as "p99" or "-p99" under the name of each list.
function sortRows(view, header) {
  const buttons = Array.from(header.querySelectorAll("[data-sort]"));
  const order = view.get(header.dataset.list) ?? "";
  const chosen = buttons.find((each) => each.dataset.sort === order.replace(/^-/, ""));
  const [key, descending] = chosen ? [chosen.dataset.sort, order.startsWith("-")] : ["rank", false];
  for (const button of buttons) {
    button.setAttribute("aria-pressed", button.dataset.sort === key);
    if (button.dataset.sort === key) button.dataset.order = descending ? "descending" : "ascending";
    else delete button.dataset.order;
  }
  const compare = TEXT_COLUMNS.includes(key) ? (a, b) => a.localeCompare(b) : (a, b) => a - b;
  const list = header.nextElementSibling;
  const rows = Array.from(list.children).sort(
    (a, b) => compare(a.dataset[key], b.dataset[key]) * (descending ? -1 : 1) || a.dataset.rank - b.dataset.rank,
  );
  if (rows.some((row, place) => row !== list.children[place])) list.append(...rows);
}

// `root` is the page's overview, or a newer one that is about to take its place.
function arrange(root) {
  const view = currentView();
  for (const input of root.querySelectorAll("[data-choice]")) {
    const value = view.get(input.dataset.choice) ?? "";
    // A choice that filters must be in sight, even if nothing has it.
    if (input.options && !Array.from(input.options).some((each) => each.value === value)) input.add(new Option(value, value));
    if (value) input.hidden = false;
    if (input.value !== value) input.value = value;
  }
  filterRows(view, root);
  for (const header of root.querySelectorAll("[data-list]")) sortRows(view, header);
  const open = openIds(view, root);
  for (const row of root.querySelectorAll(ROWS)) row.open = open.includes(row.id);
  for (const arrow of root.querySelectorAll(".detour")) {
    const [from, to] = [Number(arrow.dataset.from), Number(arrow.dataset.to)];
    arrow.style.gridRow = to <= from ? `${2 * to + 1} / ${2 * from + 3}` : `${2 * from + 3} / ${2 * to + 1}`;
  }
}

// Resolves once all that the view shows has been loaded.
function showView() {
  const view = currentView();
  const panel = document.getElementById("trace");
  if (traceIndex) {
    const wanted = view.get("trace");
    [overview.hidden, panel.hidden] = [Boolean(wanted), !wanted];
    if (wanted) showTrace(panel, wanted);
  }
  arrange(overview);
  drawWaterfalls(document);
  return loadOpenTraces();
}

// For an address that was just loaded, followed or gone back to.
async function arrive() {
  const scroll = history.state?.scroll;
  const loading = showView();
  const view = currentView();
  const waterfall = document.querySelector("#trace:not([hidden]) .waterfall")?.waterfall;
  const gap = view.has("gap") ? waterfall?.mark(view.get("gap")) : waterfall?.list.querySelector(".own");
  if (gap) waterfall.focus(gap);
  if (scroll !== undefined) {
    await loading;
    scrollTo(0, scroll);
  } else if (view.has("trace")) {
    scrollTo(0, 0);
    gap?.scrollIntoView({ block: "nearest" });
  } else if (view.size && !waterfall) {
    const last = view.get("open")?.split(" ").at(-1);
    const reveal = () => document.getElementById(last || view.get("at") || "findings")?.scrollIntoView();
    reveal();
    await loading;
    reveal();
  }
}

function listChoices(select) {
  const values = new Set(Array.from(overview.querySelectorAll(ROWS), (row) => row.dataset[select.dataset.choice]));
  for (const value of Array.from(values).filter(Boolean).sort()) select.add(new Option(value, value));
  select.hidden = values.size < 2;
}

function followReader() {
  const rememberScroll = () => history.replaceState({ scroll: scrollY }, "");
  history.scrollRestoration = "manual";
  addEventListener("scrollend", rememberScroll);
  addEventListener("click", rememberScroll, true);
  addEventListener("popstate", arrive);
  overview.addEventListener("input", ({ target }) => {
    const name = target.dataset.choice;
    // A word that is being typed is one step for Back.
    if (name) changeView({ [name]: target.value }, { replace: name === "q" && currentView().has("q") });
  });
  overview.addEventListener("click", ({ target }) => {
    const { sort: key, order } = target.dataset;
    if (!key) return;
    const descending = order ? order === "ascending" : target.matches(".figure");
    changeView({ [target.parentElement.dataset.list]: descending ? `-${key}` : key });
  });
  const onToggle = ({ target }) => {
    const open = openIds(currentView(), overview);
    if (!target.matches(ROWS) || target.open === open.includes(target.id)) return;
    changeView({ open: (target.open ? [...open, target.id] : open.filter((id) => id !== target.id)).join(" ") });
  };
  overview.addEventListener("toggle", onToggle, true);
  if (!traceIndex) return;
  overview.querySelectorAll("[data-choice=service], [data-choice=environment]").forEach(listChoices);
  document.getElementById("lookup").addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = new URLSearchParams({ trace: new FormData(event.target).get("id").trim() });
  });
}
