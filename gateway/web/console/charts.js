// The ring panel's two small drawings.

import { h } from "../common/dom.js";

/** Between two arcs, as a share of the circle. */
const GAP = 0.012;

/**
 * A ring that is shared out in arcs, with two lines of text inside.
 * @param {{name: string, share: number, tint: string}[]} arcs
 * @param {string} figure
 * @param {string} caption
 */
export function dial(arcs, figure, caption) {
  let start = 0;
  const circles = arcs.map(({ name, share, tint }) => {
    const dashes = {
      "stroke-dasharray": `${Math.max(0, share - GAP)} 1`,
      "stroke-dashoffset": -start,
    };
    start += share;
    return h("circle", { "data-key": name, r: 39, pathLength: 1, tint, ...dashes });
  });
  return h(
    "svg.dial",
    { viewBox: "-44 -44 88 88", "aria-hidden": "true" },
    arcs.some((arc) => arc.share) ? circles : h("circle", { r: 39 }),
    h("text", { y: 2 }, figure),
    h("text", { y: 15 }, caption),
  );
}

/** @param {number[]} values Oldest first. The scale starts at nought. */
export function sparkline(values) {
  const top = 1.1 * Math.max(1, ...values);
  const points = values.map((value, n) => `${n},${1 - value / top}`).join(" ");
  const width = Math.max(1, values.length - 1);
  return h(
    "svg.spark",
    { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    values.length > 1 && [h("path", { d: `M0,1 ${points} V1` }), h("polyline", { points })],
  );
}
