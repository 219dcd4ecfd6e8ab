// Starts the dashboard: picks the view that the link names, and keeps the frame around it current.

import { ApiError, explain } from "./api.js";
import { deadLetters } from "./dead-letters.js";
import { byId, h, update } from "./dom.js";
import { event } from "./event.js";
import { events } from "./events.js";
import { link, number } from "./format.js";
import { followStatus, live, onStatus } from "./live.js";
import { overview } from "./overview.js";
import { go } from "./parts.js";

const OVERVIEW = { name: "", title: "Overview", show: overview };
const EVENTS = { name: "events", title: "Events", show: events };
const DEAD_LETTERS = { name: "dead-letters", title: "Dead letters", show: deadLetters };
const EVENT = { name: "event", title: "Event", show: event };
const TABS = [OVERVIEW, EVENTS, DEAD_LETTERS];

let current = OVERVIEW;
let visit = new AbortController();

function showView() {
  const [, name, query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  current = [...TABS, EVENT].find((view) => view.name === name) ?? OVERVIEW;
  visit.abort();
  visit = new AbortController();
  const root = h("div", { class: "view" });
  byId("view").replaceChildren(root);
  document.title = `${current.title} · Outpour`;
  current.show({ root, query: Object.fromEntries(new URLSearchParams(query)), signal: visit.signal });
  drawFrame();
}

function drawFrame() {
  const dead = live.status?.destinations.reduce((sum, it) => sum + it.dead, 0) ?? 0;
  const tab = (/** @type {typeof OVERVIEW} */ view) =>
    h(
      "a",
      { href: link(view.name), "aria-current": view === (current === EVENT ? EVENTS : current) && "page" },
      view.title,
      view === DEAD_LETTERS && dead > 0 && h("span", { class: "count" }, number(dead)),
    );
  update(byId("views"), TABS.map(tab));
  update(byId("trouble"), troubles());
  byId("view").classList.toggle("lacks-a-source", Boolean(live.status?.unreachable));
  byId("view").classList.toggle("stale", Boolean(live.error));
}

function troubles() {
  const { error, status } = live;
  if (!error) {
    return status?.unreachable?.map((it) =>
      h(
        "p",
        { class: "note warn" },
        h("b", {}, `The source ${it.source} is left out. `),
        explain(it.error),
        " To search meanwhile, name another source.",
      ),
    );
  }
  const who = error instanceof ApiError && { 0: "The relay is away. ", 503: "The database is away. " }[error.status];
  const outlook = status ? " What you see may be out of date; this page keeps trying." : " This page keeps trying.";
  return h("p", { class: "note bad" }, h("b", {}, who), explain(error), outlook);
}

const wanted = /** @type {HTMLInputElement} */ (byId("wanted"));
byId("find").onsubmit = (submit) => {
  submit.preventDefault();
  go(link("events", { q: wanted.value.trim() }));
  wanted.value = "";
};
addEventListener("keydown", (press) => {
  if (press.key !== "/" || press.ctrlKey || press.metaKey || press.target instanceof HTMLInputElement) return;
  press.preventDefault();
  wanted.focus();
});
addEventListener("hashchange", () => {
  showView();
  byId("view").focus({ preventScroll: true });
  scrollTo(0, 0);
});

const forever = new AbortController().signal;
followStatus(forever);
onStatus(forever, drawFrame);
showView();
