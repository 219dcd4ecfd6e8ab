// A destination's last two minutes: deliveries a second as an area, and the backlog as a line.

import { h, svg } from "./dom.js";
import { number } from "./format.js";
import { HISTORY_MS } from "./live.js";

const [WIDTH, HEIGHT] = [300, 50];
/** A rate spans this many samples, since relays save their counts in bursts. */
const SMOOTHING = 3;
const SHORTEST_SPAN_MS = 20_000;

/** @param {Sample[]} samples @returns {Point[]} */
function rates(samples) {
  return samples.slice(1).map(({ at, delivered }, index) => {
    const earlier = samples[Math.max(0, index + 1 - SMOOTHING)];
    return { at, value: (1000 * Math.max(0, delivered - earlier.delivered)) / Math.max(1, at - earlier.at) };
  });
}

/** @param {Sample[]} samples */
export function chart(samples) {
  const delivered = rates(samples);
  const backlog = samples.slice(1).map(({ at, pending }) => ({ at, value: pending }));
  const now = samples.at(-1)?.at ?? 0;
  const span = Math.min(HISTORY_MS, Math.max(SHORTEST_SPAN_MS, now - (delivered[0]?.at ?? now)));
  const x = (/** @type {number} */ at) => (WIDTH * (1 - (now - at) / span)).toFixed(1);
  const line = (/** @type {Point[]} */ points, /** @type {number} */ least) => {
    const top = 1.15 * Math.max(least, ...points.map((point) => point.value));
    return points.map(({ at, value }) => `${x(at)},${(HEIGHT * (1 - value / top)).toFixed(1)}`).join(" ");
  };
  const rate = delivered.at(-1);
  return h(
    "figure",
    { class: "chart" },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      rate && [
        svg("polygon", { points: `${x(delivered[0].at)},${HEIGHT} ${line(delivered, 1)} ${WIDTH},${HEIGHT}` }),
        svg("polyline", { class: "delivered", points: line(delivered, 1) }),
        svg("polyline", { class: "backlog", points: line(backlog, 20) }),
      ],
    ),
    h(
      "figcaption",
      {},
      h("span", { class: "delivered" }, rate ? `${number(rate.value)}/s delivered` : "delivered"),
      h("span", { class: "backlog" }, "backlog"),
      h("span", {}, `last ${Math.round(span / 1000)} s`),
    ),
  );
}
