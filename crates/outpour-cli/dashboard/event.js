// One event: where it stands at each destination and why, what can be done about it, and its payload.

import { purgeDead, replay, replayDead, retry, skip } from "./actions.js";
import { get, getFaithfully } from "./api.js";
import { h, update } from "./dom.js";
import { counted, link } from "./format.js";
import { live, repeat } from "./live.js";
import { badge, button, empty, eventLink, facts, failure, moment, nextAttempt, payload, table } from "./parts.js";
import { LogSearch, NOT_FOUND } from "./search.js";

/** @type {Record<string, string>} */
const MEANINGS = {
  pending: "It is in the log, or on its way.",
  waiting: "It waits behind an earlier event of its key.",
  held: "Its key waits for a dead letter to be replayed or purged.",
  retrying: "It has failed, and will be tried again.",
  replaying: "It is about to be sent again.",
  delivered: "The destination has accepted it.",
  dead: "It was given up, and stays until it is replayed or purged.",
  purged: "It was a dead letter, and that was purged.",
  filtered: "The destination's filter passed over it.",
  before_start: "It is from before the destination's start.",
  unknown: "The filter changed, or the destination started, around then. It may have been passed over.",
};

/** @param {Page} page */
export function event(page) {
  if (page.query.seq) follow(page);
  else locate(page);
}

/** Its number in the log goes into the link, so that it is searched for only once. @param {Page} page */
function locate({ root, query: { id, source }, signal }) {
  const search = new LogSearch([{ id: id || "none", source }], signal, () => {
    const [found] = search.events;
    if (found && !signal.aborted) return location.replace(eventLink(found));
    const nothing = search.isFinished && empty("There is no such event", NOT_FOUND);
    update(root, h("section", {}, h("h1", {}, "Event"), failure(search.error), search.controls(1), nothing));
  });
  void search.run(1);
}

/** @param {Page} page */
function follow({ root, query: { id, seq, source }, signal }) {
  const [trouble, standing, contents] = [h("div"), h("section"), h("div")];
  root.append(trouble, standing, contents);
  const path = `events/${encodeURIComponent(id)}`;
  void repeat(1000, signal, async () => {
    try {
      update(standing, whereItStands(await get(path, { seq, source, payload: false }, signal)));
      if (!contents.hasChildNodes()) {
        /** @type {{ event: WholeEvent }} */
        const { event } = await getFaithfully(path, { seq, source }, signal);
        update(contents, payload(event));
      }
      update(trouble);
    } catch (error) {
      update(trouble, !live.error && failure(error));
    }
  });
}

/** @param {Traced} event */
function whereItStands(event) {
  const { id, key, tenant, source, recorded_at: recorded } = event;
  const row = (/** @type {Standing} */ it) => ({
    key: it.destination,
    cells: [h("b", {}, it.destination), badge(it.state), why(it), h("div", { class: "actions" }, remedies(event, it))],
  });
  return [
    h("header", {}, h("h1", {}, event.type)),
    facts([
      ["Id", h("code", {}, id)],
      [
        "Key",
        key !== null && [
          h("code", {}, key),
          h("a", { href: link("events", { q: key, tenant, source }) }, "All its events"),
        ],
      ],
      ["Tenant", tenant],
      ["Source", source !== tenant && source],
      ["Recorded", [moment(recorded), h("small", {}, recorded)]],
    ]),
    table("Where it stands", ["Destination", "State", "Why", ""], event.destinations.map(row)),
  ];
}

/** @param {Standing} it */
function why(it) {
  const state = live.status?.destinations.find(({ name }) => name === it.destination)?.state ?? "running";
  const isOnItsWay = ["pending", "waiting", "retrying", "replaying"].includes(it.state);
  return [
    h("p", {}, MEANINGS[it.state], isOnItsWay && state !== "running" && h("b", {}, ` The destination is ${state}.`)),
    it.reason && h("p", { class: "why" }, h("samp", {}, it.reason)),
    (it.failed_at || it.next_attempt) &&
      h(
        "p",
        { class: "faint" },
        it.attempts && it.failed_at
          ? [`${counted(it.attempts, "attempt")}, the last at `, moment(it.failed_at), ". "]
          : "",
        it.next_attempt && ["Next try ", nextAttempt(it.next_attempt), "."],
      ),
  ];
}

/** @param {Traced} event @param {Standing} standing */
function remedies({ id, source, recorded_at: since }, { destination, state }) {
  // With `since`, the relay needn't read the log before it.
  const inLog = { id, source, since };
  const skipIt = button("Skip", () => skip(destination, { id, source }));
  switch (state) {
    case "dead":
      return [
        button("Replay", () => replayDead({ id, source, destination }), "primary"),
        button("Purge", () => purgeDead({ id, source, destination })),
      ];
    case "retrying":
      return [button("Retry now", () => retry(destination, { id, source }), "primary"), skipIt];
    case "pending":
    case "waiting":
    case "held":
      return skipIt;
    case "replaying":
    case "filtered":
      return null;
    default:
      return button("Send again", () => replay(destination, inLog));
  }
}
