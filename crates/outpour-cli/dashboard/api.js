// Calls the relay's API, asking for the token when one is needed.

import { askForToken } from "./dialog.js";
import { queryString } from "./format.js";

const TOKEN = "outpour-token";
const READ_PATIENCE_MS = 15_000;

export class ApiError extends Error {
  /** @param {number} status 0 if the relay didn't answer. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** As a sentence. @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

/** One prompt for all the requests that are refused. @type {Promise<void> | null} */
let prompt = null;

/** @param {string | null} refused @param {string} why */
async function replaceToken(refused, why) {
  if (sessionStorage.getItem(TOKEN) !== refused) return;
  prompt ??= askForToken(refused && why).then((token) => {
    sessionStorage.setItem(TOKEN, token);
    prompt = null;
  });
  await prompt;
}

/**
 * Keeps a number's digits where a float would change them, such as a 64-bit id in a payload.
 * @param {string} _name @param {unknown} value @param {{ source?: string }} [context]
 */
function faithfully(_name, value, context) {
  const isChanged = typeof value === "number" && context?.source && context.source !== String(value);
  return isChanged && JSON.rawJSON ? JSON.rawJSON(String(context.source)) : value;
}

/** @param {string} method @param {string} path @param {Query} query @param {AbortSignal} [signal] @returns {Promise<string>} */
async function send(method, path, query, signal) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  let response, text;
  try {
    const until = signal && AbortSignal.any([signal, AbortSignal.timeout(READ_PATIENCE_MS)]);
    response = await fetch(`v1/${path}${queryString(query)}`, { method, headers, signal: until });
    text = await response.text();
  } catch {
    throw new ApiError(0, "the relay doesn't answer");
  }
  if (response.ok) return text;
  if (response.headers.get("content-type") !== "application/problem+json") {
    throw new ApiError(0, `a proxy answered ${response.status} in the relay's place`);
  }
  const { detail } = /** @type {{ detail: string }} */ (JSON.parse(text));
  const needsToken = response.status === 401 || (response.status === 403 && detail.includes("publish_token"));
  if (!needsToken) throw new ApiError(response.status, detail);
  await replaceToken(token, detail);
  return send(method, path, query, signal);
}

/** @template T @param {string} path @param {Query} query @param {AbortSignal} signal @returns {Promise<T>} */
export async function get(path, query, signal) {
  return JSON.parse(await send("GET", path, query, signal));
}

/** For an answer with a payload in it. @template T @param {string} path @param {Query} query @param {AbortSignal} signal @returns {Promise<T>} */
export async function getFaithfully(path, query, signal) {
  return JSON.parse(await send("GET", path, query, signal), faithfully);
}

/** @template T @param {string} path @param {Query} [query] @returns {Promise<T>} */
export async function post(path, query = {}) {
  return JSON.parse(await send("POST", path, query));
}
