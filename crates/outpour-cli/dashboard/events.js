// Finds events, and shows where each stands at every destination.

import { h, update } from "./dom.js";
import { counted } from "./format.js";
import { badge, empty, eventLink, failure, filterForm, keyOf, moment, table } from "./parts.js";
import { LogSearch, NOT_FOUND } from "./search.js";

const PAGE = 50;
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** @param {Page} page */
export function events({ root, query, signal }) {
  const [summary, results] = [h("p", { role: "status" }), h("div", { class: "stack" })];
  const form = filterForm("events", query, [
    ["q", "Key or event id"],
    ["type", "Type", "Any, or like order.*"],
    ["tenant", "Tenant"],
    ["source", "Source"],
    ["since", "Since", "Any time, or like 2h"],
  ]);
  root.append(h("section", {}, h("header", {}, h("h1", {}, "Events"), summary), form, results));

  const { q, type, tenant, source, since } = query;
  // A key may be a UUID too.
  const names = UUID.test(q) ? [{ id: q }, { key: q }] : [{ key: q }];
  const search = new LogSearch(
    names.map((name) => ({ ...name, type, tenant, source, since })),
    signal,
    () => {
      const { events, scheduled, error, isFinished } = search;
      update(
        summary,
        events.length > 0 && `${counted(events.length, "event")}${isFinished ? "" : " so far"}, newest first`,
      );
      update(
        results,
        failure(error),
        search.controls(PAGE),
        events.length > 0 && table("Events", ["Recorded", "Event", "Key", "Where it stands"], events.map(row)),
        scheduled.length > 0 && table("Scheduled", ["Scheduled for", "Event", "Key", "Id"], scheduled.map(laterRow)),
        events.length + scheduled.length === 0 && isFinished && empty("There is no such event", NOT_FOUND),
      );
    },
  );
  void search.run(PAGE);
}

/** @param {Scheduled} event */
function laterRow(event) {
  return { key: event.id, cells: [moment(event.deliver_at), event.type, keyOf(event), h("samp", {}, event.id)] };
}

/** @param {Traced} event */
function row(event) {
  const reason = (/** @type {Standing} */ it) =>
    it.reason && h("p", { class: "why" }, h("samp", { class: "brief" }, `${it.destination}: ${it.reason}`));
  return {
    key: event.id + event.seq,
    cells: [
      moment(event.recorded_at),
      h("a", { href: eventLink(event) }, event.type),
      keyOf(event),
      [
        h(
          "div",
          { class: "badges" },
          event.destinations.map((it) => badge(it.state, it.destination)),
        ),
        event.destinations.map(reason),
      ],
    ],
  };
}
