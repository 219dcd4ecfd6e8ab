// Keeps things current: the status that every view shares, its recent history, and a loop for a view's own data.

import { get } from "./api.js";

export const HISTORY_MS = 120_000;

/** Says `status` after each look at the status, and `wake` when something has been changed. */
const events = new EventTarget();

export const live = {
  /** The last that was heard. @type {Status | null} */
  status: null,
  /** Why the last look failed. @type {unknown} */
  error: null,
  /** By destination, oldest first. @type {Map<string, Sample[]>} */
  history: new Map(),
};

/** Ends every loop's wait. */
export function wake() {
  events.dispatchEvent(new Event("wake"));
}

/**
 * Runs `work` again and again, never twice at once, and not while the tab is hidden.
 * @param {number} pauseMs @param {AbortSignal} signal @param {() => Promise<void>} work
 */
export async function repeat(pauseMs, signal, work) {
  while (!signal.aborted) {
    const round = new AbortController();
    await new Promise((resolve) => {
      const worked = document.hidden ? Promise.resolve() : work().catch(reportError);
      events.addEventListener("wake", () => worked.then(resolve), { signal: round.signal });
      void worked.then(() => setTimeout(resolve, pauseMs));
    });
    round.abort();
  }
}

/** Calls `draw` now, and after each look at the status. @param {AbortSignal} signal @param {() => void} draw */
export function onStatus(signal, draw) {
  events.addEventListener("status", draw, { signal });
  draw();
}

/** @param {Status} status */
function remember(status) {
  // The sums jump when a source goes or returns.
  if (status.unreachable?.length !== live.status?.unreachable?.length) live.history.clear();
  const at = Date.now();
  const recent = (/** @type {string} */ name) => live.history.get(name)?.filter((it) => at - it.at < HISTORY_MS) ?? [];
  live.history = new Map(
    status.destinations.map(({ name, delivered, pending }) => [name, [...recent(name), { at, delivered, pending }]]),
  );
}

/** @param {AbortSignal} signal */
export function followStatus(signal) {
  document.addEventListener("visibilitychange", wake, { signal });
  void repeat(1000, signal, async () => {
    try {
      /** @type {Status} */
      const status = await get("destinations", {}, signal);
      remember(status);
      Object.assign(live, { status, error: null });
    } catch (error) {
      live.error = error;
    }
    events.dispatchEvent(new Event("status"));
  });
}
