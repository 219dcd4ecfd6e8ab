// What an operator can change. All but the harmless is counted first, and confirmed.

import { ApiError, explain, post } from "./api.js";
import { clearNews, confirm, tell } from "./dialog.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { wake } from "./live.js";

/** @param {string} name @param {string} action */
const at = (name, action) => `destinations/${encodeURIComponent(name)}/${action}`;

let isBusy = false;

/** One at a time, so that a double click does it once. @param {() => Promise<string | null>} change Gives the news. */
async function perform(change) {
  if (isBusy) return tell("Still working on the last action…", "busy");
  isBusy = true;
  try {
    const news = await change();
    if (news) tell(news);
  } catch (error) {
    const isUnsure = error instanceof ApiError && error.status === 0;
    tell(explain(error) + (isUnsure ? " If the request reached it, it is carried out all the same." : ""), "bad");
  }
  isBusy = false;
  wake();
}

/** @param {MovedOn | null} keys */
function aboutKeys(keys) {
  if (!keys?.total) return null;
  const all = counted(keys.total, "key");
  if (keys.moved_on === 0)
    return h("p", {}, `Of ${all}, none ${keys.exact ? "has" : "is known to have"} moved on since.`);
  const some = `${keys.exact ? "" : "at least "}${number(keys.moved_on)} ${keys.moved_on === 1 ? "has" : "have"}`;
  return h(
    "p",
    { class: "note warn" },
    `Of ${all}, ${some} moved on since, and would get an old event after a newer one.`,
  );
}

/** By the name under which the API counts what was done. */
const VERBS = { replayed: "Replay", purged: "Purge", skipped: "Skip" };

/**
 * @param {string} path @param {Query} query
 * @param {{ done: keyof typeof VERBS, noun: string, destination?: string, effect: string }} words
 */
function countThenChange(path, query, { done, noun, destination, effect }) {
  const verb = VERBS[done];
  const what = (/** @type {number} */ count) =>
    counted(count, noun) + (destination ? ` ${done === "replayed" ? "to" : "at"} ${destination}` : "");
  return perform(async () => {
    tell("Counting…", "busy");
    /** @type {Changed} */
    const plan = await post(path, { ...query, dry_run: true });
    if (plan[done] === 0) return `There is nothing to ${verb.toLowerCase()}.`;
    clearNews();
    const body = [h("p", {}, effect), aboutKeys(plan.keys)];
    if (!(await confirm({ title: `${verb} ${what(plan[done])}?`, body, verb, destroys: done === "purged" })))
      return null;
    tell("Working…", "busy");
    /** @type {Changed} */
    const changed = await post(path, { ...query, until: plan.until ?? query.until });
    return `${done[0].toUpperCase()}${done.slice(1)} ${what(changed[done])}.`;
  });
}

/** @param {Query & { destination?: string }} query */
export function replayDead(query) {
  const effect = "A replayed event is sent under its own id, with a fresh count of attempts.";
  const { destination } = query;
  return countThenChange("dead-letters/replay", query, { done: "replayed", noun: "dead letter", destination, effect });
}

/** @param {Query & { destination?: string }} query */
export function purgeDead(query) {
  const effect = "A purged dead letter is deleted and is not delivered. This can't be undone.";
  const { destination } = query;
  return countThenChange("dead-letters/purge", query, { done: "purged", noun: "dead letter", destination, effect });
}

/** From the log. @param {string} destination @param {Query} query */
export function replay(destination, query) {
  const effect = "It is sent again under its own id, so a receiver that remembers ids may ignore it.";
  return countThenChange(at(destination, "replay"), query, { done: "replayed", noun: "event", destination, effect });
}

/** @param {string} destination @param {Query} query */
export function skip(destination, query) {
  const effect = "It becomes a dead letter, which can be replayed later.";
  return countThenChange(at(destination, "skip"), query, { done: "skipped", noun: "event", destination, effect });
}

/** It only brings forward what would happen anyway. @param {string} destination @param {Query} query */
export function retry(destination, query) {
  return perform(async () => {
    tell("Working…", "busy");
    /** @type {Changed} */
    const { retried } = await post(at(destination, "retry"), query);
    return retried
      ? `Trying ${counted(retried, "event")} at ${destination} now.`
      : "Nothing waits for a retry any more.";
  });
}

/** @param {Destination} destination */
export function pause({ name, pending }) {
  const body = h(
    "p",
    {},
    `Nothing is sent to it, and nothing given up, until it is resumed. It has ${counted(pending, "event")} pending.`,
  );
  return perform(async () => {
    if (!(await confirm({ title: `Pause ${name}?`, body, verb: "Pause" }))) return null;
    await post(at(name, "pause"));
    return `Paused ${name}.`;
  });
}

/** @param {Destination} destination */
export function resume({ name, pending }) {
  const body = h("p", {}, `Sending goes on, with ${counted(pending, "event")} pending.`);
  return perform(async () => {
    if (!(await confirm({ title: `Resume ${name}?`, body, verb: "Resume" }))) return null;
    await post(at(name, "resume"));
    return `Resumed ${name}.`;
  });
}
