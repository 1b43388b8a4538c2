// What only a served page does: it loads the traces of open findings, and keeps itself up to date.

const UPDATE_MS = 10000;
const REST = 10; // times as long as an update took, so that open pages leave the server its time for spans
const REQUEST_TIMEOUT_MS = 30000;

// Not fetch(), since only this request may turn text into a document under the page's policy.
function loadPage(address) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: REQUEST_TIMEOUT_MS });
    request.onerror = request.ontimeout = () => reject(new Error("the server does not answer"));
    request.onload = () => {
      if (request.status === 401) reject(new Error("reload the page to sign in again"));
      else if (request.status !== 200) reject(new Error(`the server answered ${request.status}`));
      else resolve(request.response);
    };
    request.open("GET", address);
    request.send();
  });
}

// A waterfall that is there stays, even once another trace is the worst.
async function loadExamples(slot) {
  slot.loaded = slot.dataset.load;
  try {
    const page = await loadPage(slot.dataset.load);
    patch(slot.querySelector(".gaps"), page.querySelector(".gaps"));
    slot.querySelector(".notice")?.remove();
    if (!slot.querySelector(".waterfall")) slot.append(...page.querySelectorAll(".waterfall"));
    drawWaterfalls(slot);
  } catch (error) {
    slot.loaded = null;
    (slot.querySelector(".notice") ?? add(slot, "p", "notice")).textContent = `Its traces could not be loaded: ${error.message}.`;
  }
}

function loadOpenTraces() {
  const slots = Array.from(overview.querySelectorAll("[open] [data-load]"));
  return Promise.all(slots.filter((slot) => slot.loaded !== slot.dataset.load).map(loadExamples));
}

// Makes `old` like `fresh` by changing only what differs, so that focus, zoom and open parts stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.waterfall) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "style" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  if (old.dataset.load) return;
  const staying = new Set(Array.from(fresh.children, (child) => child.id));
  for (const child of Array.from(old.children)) if (child.id && !staying.has(child.id)) child.remove();
  const byId = new Map(Array.from(old.children, (child) => [child.id, child]));
  let next = old.firstChild;
  for (const child of Array.from(fresh.childNodes)) {
    const same = child.id ? byId.get(child.id) : next?.nodeName === child.nodeName && !next.id && next;
    if (same) patch(same, child);
    if (same && same === next) next = next.nextSibling;
    else old.insertBefore(same || child, next);
  }
  while (next) [next] = [next.nextSibling, next.remove()];
}

// The row that the reader is at: an open one if one is in sight, else the first in sight.
function readingPlace() {
  const inSight = (part) => part.getBoundingClientRect().bottom > 0 && part.getBoundingClientRect().top < innerHeight;
  const parts = scrollY ? [`:is(${ROWS})[open]`, ROWS, "section"] : [];
  return parts.flatMap((selector) => Array.from(overview.querySelectorAll(selector))).find(inSight);
}

class Updates {
  constructor(status) {
    this.status = status;
    this.button = document.getElementById("pause");
    this.restUntil = 0;
    this.markFresh();
    this.button.addEventListener("click", () => {
      this.pause(!this.paused);
      if (!this.paused) this.update({ insist: true });
    });
    document.addEventListener("visibilitychange", () => this.update());
    setInterval(() => this.update(), UPDATE_MS);
  }

  say(text, failed = false) {
    this.status.textContent = text;
    this.status.classList.toggle("failed", failed);
  }

  markFresh() {
    this.time = formatTime(Date.now() * 1000).slice(11);
    this.say(`Updated ${this.time}`);
    const zone = document.getElementById("zone");
    const local = new Date().toTimeString().slice(0, 5);
    if (zone && new Date().getTimezoneOffset()) zone.textContent = `Times are UTC: ${this.time.slice(0, 5)} is your ${local}.`;
  }

  pause(paused, why = "") {
    this.paused = paused;
    this.button.textContent = paused ? "Resume" : "Pause";
    this.say(paused ? `Paused at ${this.time}${why}` : `Updated ${this.time}`);
  }

  async update({ insist = false } = {}) {
    if (this.paused || this.busy || document.hidden || (!insist && Date.now() < this.restUntil)) return;
    const began = Date.now();
    this.busy = true;
    try {
      const page = await loadPage(location.pathname + location.search);
      this.restUntil = Date.now() + Math.min((Date.now() - began) * REST, 6 * UPDATE_MS);
      // Text that is being copied must not change.
      if (!this.paused && (insist || getSelection().isCollapsed)) this.apply(page, insist);
    } catch (error) {
      this.say(`Not updated since ${this.time}: ${error.message}`, true);
    } finally {
      this.busy = false;
    }
  }

  apply(page, insist) {
    const fresh = page.getElementById("overview");
    const isLeaving = (row) => !page.getElementById(row.id);
    if (!insist && Array.from(overview.querySelectorAll(".finding[open]")).some(isLeaving)) {
      return this.pause(true, ": the open finding has left this time range");
    }
    const [place, focused] = [readingPlace(), document.activeElement];
    const top = place?.getBoundingClientRect().top;
    const zoomed = Array.from(overview.querySelectorAll(".rows"), (rows) => [rows, rows.scrollTop]);
    arrange(fresh);
    patch(overview, fresh);
    for (const choices of page.querySelectorAll("nav select, #presets")) {
      const old = document.getElementById(choices.id);
      if (old !== focused) patch(old, choices);
    }
    document.title = page.title;
    showView();
    for (const [rows, scrollTop] of zoomed) rows.scrollTop = scrollTop;
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
    if (place?.isConnected) scrollBy(0, place.getBoundingClientRect().top - top);
    this.markFresh();
  }
}

followReader();
arrive();
if (document.getElementById("updates")) new Updates(document.getElementById("updates"));
for (const select of document.querySelectorAll("nav select")) {
  select.addEventListener("change", () => location.assign(select.value));
}
// Back must not bring back a choice that belongs to the page that was left.
addEventListener("pageshow", () => {
  for (const option of document.querySelectorAll("nav option")) option.selected = option.defaultSelected;
});
