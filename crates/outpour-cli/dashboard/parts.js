// Pieces that several views show.

import { explain } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, link, number, secondsUntil } from "./format.js";

const LONGEST_PAYLOAD = 200_000;

/** The colour of a destination's state, or of an event's there. Any other is grey. @type {Record<string, string>} */
const TONES = {
  running: "good",
  delivered: "good",
  pending: "busy",
  replaying: "busy",
  paused: "warn",
  retrying: "warn",
  waiting: "warn",
  held: "warn",
  stopped: "bad",
  down: "bad",
  dead: "bad",
};

/** @param {string} state @param {string} [destination] */
export function badge(state, destination) {
  const words = state.replace("_", " ");
  return h("span", { class: `badge ${TONES[state] ?? ""}` }, destination && [h("b", {}, destination), " "], words);
}

/** @param {string} label @param {() => unknown} onclick @param {string} [look] */
export const button = (label, onclick, look) => h("button", { type: "button", class: look, onclick }, label);

/** @param {string} time */
export const moment = (time) => h("time", { datetime: time, title: time }, clock(time));

/** @param {string | null} time */
export function nextAttempt(time) {
  const seconds = time ? secondsUntil(time) : 0;
  return h("time", { datetime: time, title: time }, seconds >= 1 ? `in ${duration(seconds)}` : "now");
}

/** @param {Head & { seq?: number }} event */
export const eventLink = ({ id, seq, source }) => link("event", { id, seq, source });

/** @param {Head} event */
export function keyOf({ key, tenant }) {
  return [
    key === null ? h("span", { class: "faint" }, "no key") : h("code", {}, key),
    tenant && h("small", {}, tenant),
  ];
}

/** @param {string} title @param {Child} [advice] */
export const empty = (title, advice) =>
  h("div", { class: "card empty" }, h("b", {}, title), advice && h("p", {}, advice));

/** @param {unknown} error */
export const failure = (error) => Boolean(error) && h("p", { class: "note bad", role: "alert" }, explain(error));

/**
 * On a phone each row becomes a card, whose cells are labelled.
 * @param {string} name @param {string[]} headings
 * @param {{ key: string, cells: Child[], below?: Child }[]} rows
 */
export function table(name, headings, rows) {
  const body = rows.map(({ key, cells, below }) =>
    h(
      "tbody",
      { "data-key": key },
      h(
        "tr",
        {},
        cells.map((cell, column) => h("td", { "data-label": headings[column] }, h("div", {}, cell))),
      ),
      below && h("tr", { class: "below" }, h("td", { colspan: headings.length }, below)),
    ),
  );
  const heading = (/** @type {string} */ text) => h("th", { scope: "col", "aria-label": !text && "Actions" }, text);
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  return h("div", { class: "card" }, h("table", { "aria-label": name, "data-key": name }, head, body));
}

/** Leaves out those without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {WholeEvent} event */
export function payload({ data, data_base64: binary, content_type: mediaType, headers = {} }) {
  const isText = typeof data === "string" && !/json/i.test(mediaType ?? "json");
  const text = binary ?? (isText ? data : JSON.stringify(data, null, 2));
  const form = [mediaType ?? "application/json", binary !== undefined && ", as base64"];
  return h(
    "section",
    { class: "payload" },
    h("h3", {}, "Payload", text !== undefined && h("small", {}, form)),
    text === undefined ? h("p", {}, "It has none.") : h("pre", { tabindex: 0 }, text.slice(0, LONGEST_PAYLOAD)),
    text && text.length > LONGEST_PAYLOAD && h("p", {}, `These are the first ${number(LONGEST_PAYLOAD)} characters.`),
    Object.keys(headers).length > 0 && [
      h("h3", {}, "Headers"),
      facts(Object.entries(headers).map(([name, value]) => [name, h("code", {}, value)])),
    ],
  );
}

/**
 * A form whose fields become the view's link.
 * @param {string} view @param {Record<string, string>} query
 * @param {[name: string, label: string, hint?: string][]} fields
 */
export function filterForm(view, query, fields) {
  const input = (/** @type {string} */ name, /** @type {string} */ placeholder) =>
    h("input", {
      name,
      placeholder,
      value: query[name],
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    });
  const form = h(
    "form",
    { class: "filters" },
    fields.map(([name, label, hint = "Any"]) => h("label", {}, label, input(name, hint))),
    h("button", { class: "primary" }, "Search"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    go(link(view, Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]))));
  };
  return form;
}

/** Follows a link, even if it is the current one. @param {string} target */
export function go(target) {
  if (location.hash === target) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = target;
}
