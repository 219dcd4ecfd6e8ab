// Walks the log backwards a step at a time, so that a search shows progress and can be stopped and taken up again.

import { get } from "./api.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

export class LogSearch {
  /** Newest first. @type {Traced[]} */
  events = [];
  /** Those that wait for their time. @type {Scheduled[]} */
  scheduled = [];
  /** @type {unknown} */
  error = null;
  /** @type {AbortController | null} */
  #running = null;
  /** Those with steps left. @type {{ filter: Query, from: string | null, progress: number }[]} */
  #walks;

  /** @param {Query[]} filters An event may fit any. @param {AbortSignal} signal @param {() => void} draw */
  constructor(filters, signal, draw) {
    this.#walks = filters.map((filter) => ({ filter, from: null, progress: 0 }));
    this.signal = signal;
    this.draw = draw;
  }

  get isRunning() {
    return this.#running !== null;
  }

  get isFinished() {
    return this.#walks.length === 0;
  }

  /** Goes on until it has found so many more. @param {number} more */
  async run(more) {
    const wanted = this.events.length + more;
    this.#running = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#running.signal]);
    this.error = null;
    try {
      while (!this.isFinished && this.events.length < wanted) {
        this.draw();
        await this.#step(wanted - this.events.length, signal);
      }
    } catch (error) {
      if (!signal.aborted) this.error = error;
    }
    this.#running = null;
    this.draw();
  }

  /** @param {number} limit @param {AbortSignal} signal */
  async #step(limit, signal) {
    const [walk, ...others] = this.#walks;
    const { filter, from } = walk;
    /** @type {Search} */
    const step = await get("events", { ...filter, from, limit: filter.id ? 1 : limit }, signal);
    const { events, scheduled, next, progress } = step;
    this.scheduled.push(...scheduled);
    const isNew = (/** @type {Traced} */ it) => !this.events.some(({ id, seq }) => id === it.id && seq === it.seq);
    this.events.push(...events.filter(isNew));
    this.events.sort((a, b) => Date.parse(b.recorded_at) - Date.parse(a.recorded_at));
    // An id names one event, so the rest of the log needn't be read for it.
    const isOver = next === null || (filter.id && events.length + scheduled.length > 0);
    this.#walks = isOver ? others : [...others, { filter, from: next, progress }];
  }

  /** How far it has come, with a button to stop or go on. @param {number} more */
  controls(more) {
    if (this.isFinished) return null;
    const progress = Math.min(...this.#walks.map((walk) => walk.progress));
    return h(
      "div",
      { class: "searching" },
      h("progress", { value: progress, "aria-label": "Searched" }),
      h("span", {}, `${this.isRunning ? "Searching:" : "Searched"} ${Math.floor(100 * progress)}% of the log`),
      this.isRunning ? button("Cancel", () => this.#running?.abort()) : button("Search further", () => this.run(more)),
    );
  }
}

export const NOT_FOUND =
  "It may have rolled back, not have committed yet, or be past the retention. Keys and tenants must match exactly.";
