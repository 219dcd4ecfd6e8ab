// The first view: how each destination is doing, and what is being retried.

import { pause, resume, retry } from "./actions.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { h, update } from "./dom.js";
import { counted, duration, link, number } from "./format.js";
import { live, onStatus, repeat } from "./live.js";
import { badge, button, empty, eventLink, failure, keyOf, nextAttempt, table } from "./parts.js";

const RETRIES_SHOWN = 50;

/** @type {Record<string, string>} */
const MEANINGS = {
  down: "Nothing succeeds, so the relay only probes. Its events are safe and wait.",
  paused: "Its events wait until it is resumed.",
  stopped: "No relay is running it. Its events wait, and are kept past the retention.",
};

/** @param {Page} page */
export function overview({ root, signal }) {
  const [destinations, retries] = [h("section"), h("section")];
  root.append(destinations, retries);
  onStatus(signal, () => update(destinations, live.status && everyDestination(live.status)));
  void repeat(1000, signal, async () => {
    try {
      update(retries, retrying(await get("events/retrying", { limit: RETRIES_SHOWN }, signal)));
    } catch (error) {
      update(retries, !live.error && failure(error));
    }
  });
}

/** @param {Status} status */
function everyDestination({ destinations, recorded }) {
  return [
    h("header", {}, h("h1", {}, "Destinations"), h("p", {}, `${counted(recorded, "event")} recorded`)),
    destinations.length > 0
      ? h("div", { class: "card" }, destinations.map(destination))
      : empty("There are no destinations yet", "Events wait until a relay brings one."),
  ];
}

/** @param {Destination} it */
function destination(it) {
  const figure = (/** @type {string} */ name, /** @type {Child} */ value, /** @type {string | false} */ tone) =>
    h("div", {}, h("dt", {}, name), h("dd", { class: tone }, value));
  const lag = it.oldest_pending_seconds;
  const dead = h("a", { href: link("dead-letters", { destination: it.name }) }, number(it.dead));
  return h(
    "article",
    { class: "destination", "data-key": it.name, "aria-label": it.name },
    h("header", {}, h("h2", {}, it.name), badge(it.state)),
    h(
      "dl",
      {},
      figure("Backlog", `${it.exact ? "" : "~"}${number(it.pending)}`, !it.pending && "faint"),
      figure("Lag", lag === null ? "–" : duration(lag), lag === null && "faint"),
      figure("Retrying", number(it.retrying), it.retrying ? "warn" : "faint"),
      figure("Dead", it.dead ? dead : 0, it.dead ? "bad" : "faint"),
    ),
    chart(live.history.get(it.name) ?? []),
    h(
      "div",
      { class: "actions" },
      it.retrying > 0 && button("Retry all", () => retry(it.name, { all: true })),
      h(
        "button",
        { "data-key": "pause", onclick: () => (it.state === "paused" ? resume(it) : pause(it)) },
        it.state === "paused" ? "Resume" : "Pause",
      ),
    ),
    it.state in MEANINGS && h("p", {}, MEANINGS[it.state]),
    it.last_error && h("p", { class: "last-error" }, "Last error ", h("samp", {}, it.last_error)),
  );
}

/** @param {Retrying[]} events */
function retrying(events) {
  const row = (/** @type {Retrying} */ it) => ({
    key: it.id + it.destination,
    cells: [
      h("a", { href: eventLink(it) }, it.type),
      keyOf(it),
      it.destination,
      h("samp", { class: "brief" }, it.reason),
      it.attempts,
      nextAttempt(it.next_attempt),
      button("Retry now", () => retry(it.destination, { id: it.id, source: it.source })),
    ],
  });
  const scope = events.length === RETRIES_SHOWN ? `The next ${RETRIES_SHOWN}` : "The soonest first";
  return [
    h("header", {}, h("h2", {}, "Being retried"), events.length > 1 && h("p", {}, scope)),
    events.length > 0
      ? table("Being retried", ["Event", "Key", "Destination", "Why", "Attempts", "Next", ""], events.map(row))
      : empty("Nothing is being retried"),
  ];
}
