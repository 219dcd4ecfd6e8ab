// Dead letters: grouped by reason, then one by one with the receiver's answer and the payload.

import { purgeDead, replayDead } from "./actions.js";
import { get, getFaithfully } from "./api.js";
import { h, update } from "./dom.js";
import { counted, link, number } from "./format.js";
import { live, repeat } from "./live.js";
import { button, empty, eventLink, failure, filterForm, keyOf, moment, payload, table } from "./parts.js";

const PAGE = 50;

/** @param {DeadLetter} letter */
const nameOf = (letter) => letter.id + letter.destination + letter.failed_at;

/** @param {Page} page */
export function deadLetters({ root, query, signal }) {
  const { destination, reason, group, type, key, tenant, source, from } = query;
  const filter = { destination, reason, group, type, key, tenant, source };
  const isFiltered = Object.values(filter).some(Boolean);
  const [heading, groups, list] = [h("header"), h("div", { class: "stack" }), h("section")];
  const form = filterForm("dead-letters", query, [
    ["key", "Key"],
    ["type", "Type", "Any, or like order.*"],
    ["tenant", "Tenant"],
    ["source", "Source"],
    ["destination", "Destination"],
    ["reason", "Reason contains"],
  ]);
  root.append(h("section", {}, heading, form, groups), list);

  /** @type {DeadPage} */
  let page = { dead_letters: [], next: null };
  /** The letters that are unfolded, and how to draw their payloads. @type {Map<string, () => Child>} */
  const unfolded = new Map();

  /** @param {DeadLetter} letter */
  async function fold(letter) {
    const { id, destination, source } = letter;
    if (!unfolded.delete(nameOf(letter))) {
      try {
        /** @type {{ event: WholeEvent }[]} */
        const [{ event }] = await getFaithfully(`dead-letters/${id}`, { destination, source }, signal);
        const shown = payload(event);
        unfolded.set(nameOf(letter), () => shown.cloneNode(true));
      } catch (error) {
        unfolded.set(nameOf(letter), () => failure(error));
      }
    }
    drawList();
  }

  function drawList() {
    const rows = page.dead_letters.map((it) => letterRow(it, unfolded.get(nameOf(it))?.(), () => fold(it)));
    const newest = from && h("a", { href: link("dead-letters", filter) }, "Newest");
    const older = page.next && h("a", { href: link("dead-letters", { ...filter, from: page.next }) }, "Older");
    update(
      list,
      rows.length > 0 && [
        h("header", {}, h("h2", {}, "One by one"), h("p", {}, "Newest first")),
        table("Dead letters", ["Failed", "Event", "Key", "Destination", "Answer", ""], rows),
      ],
      h("nav", { class: "pages", "aria-label": "Pages" }, newest, older),
    );
  }

  /** @param {Reasons} grouped */
  function drawHeading({ reasons, exact }) {
    const total = reasons.reduce((sum, group) => sum + group.count, 0);
    const these = isFiltered ? "these" : "all";
    update(
      heading,
      h("h1", {}, "Dead letters"),
      total > 0 &&
        h(
          "p",
          {},
          exact
            ? `${number(total)} ${isFiltered ? "found" : "in all"}`
            : `The groups count the newest ${number(total)}`,
        ),
      isFiltered && h("a", { href: link("dead-letters") }, "Show all"),
      total > 0 && changes({ ...filter, all: true }, ` ${these}`),
    );
  }

  drawHeading({ reasons: [], exact: true });
  void repeat(5000, signal, async () => {
    try {
      /** @type {[Reasons, DeadPage]} */
      const [grouped, latest] = await Promise.all([
        get("dead-letters/reasons", filter, signal),
        get("dead-letters", { ...filter, from, limit: PAGE }, signal),
      ]);
      // New letters mustn't push away one that is being read, unless it has gone itself.
      const isListed = (/** @type {DeadLetter} */ it) => latest.dead_letters.some((now) => nameOf(now) === nameOf(it));
      const beingRead = page.dead_letters.filter((it) => unfolded.has(nameOf(it)));
      if (beingRead.length === 0 || !beingRead.every(isListed)) page = latest;
      const rows = grouped.reasons.map((group) => groupRow(group, filter));
      drawHeading(grouped);
      update(
        groups,
        rows.length > 0
          ? table("Reasons", ["Reason", "Destination", "Count", "Latest", ""], rows)
          : empty(isFiltered ? "No dead letter fits" : "There are no dead letters"),
      );
      drawList();
    } catch (error) {
      if (!live.error) update(groups, failure(error));
    }
  });
}

/** @param {Query & { destination?: string }} query @param {string} [which] */
function changes(query, which = "") {
  const buttons = [button(`Replay${which}`, () => replayDead(query)), button(`Purge${which}`, () => purgeDead(query))];
  return h("div", { class: "actions" }, buttons);
}

/** @param {Reason} group @param {Query} filter */
function groupRow({ destination, reason, count, last_failed_at: latest }, filter) {
  const members = { ...filter, destination, group: reason };
  return {
    key: `${destination} ${reason}`,
    cells: [
      h("a", { href: link("dead-letters", members) }, reason || "No reason given"),
      destination,
      number(count),
      moment(latest),
      changes(members),
    ],
  };
}

/** @param {DeadLetter} letter @param {Child} contents Its payload, if it is unfolded. @param {() => unknown} fold */
function letterRow(letter, contents, fold) {
  const { id, destination, source } = letter;
  const answer = [
    h("h3", {}, "Answer", h("small", {}, `after ${counted(letter.attempts, "attempt")}`)),
    h("pre", {}, letter.reason),
  ];
  return {
    key: nameOf(letter),
    cells: [
      moment(letter.failed_at),
      h("a", { href: eventLink(letter) }, letter.type),
      keyOf(letter),
      destination,
      h("samp", { class: "brief" }, letter.reason),
      h("button", { class: "fold", "aria-expanded": String(Boolean(contents)), onclick: fold }, "Details"),
    ],
    below:
      contents &&
      h(
        "div",
        { class: "letter" },
        h("section", { class: "payload" }, answer, changes({ id, destination, source })),
        contents,
      ),
  };
}
