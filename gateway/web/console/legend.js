// The switches for the map's layers, and the key to their colours.

import { byId, h, render } from "../common/dom.js";
import { brief, words } from "./format.js";
import { fullSupply } from "./ground.js";
import * as palette from "./palette.js";
import { change, state } from "./state.js";

/**
 * @param {string} text
 * @param {boolean} isOn
 * @param {() => void} onclick
 */
export const toggle = (text, isOn, onclick) =>
  h("button", { "aria-pressed": `${isOn}`, onclick }, text);

/**
 * @param {string} label
 * @param {import("../common/dom.js").Child[]} children
 */
const row = (label, ...children) => h("div.row", {}, h("span.label", {}, label), children);

export function drawLayers() {
  const { layers } = state;
  const colourings = ["State", "Worker"].map((cars) =>
    toggle(cars, layers.cars === cars, () => change({ layers: { ...layers, cars } })),
  );
  const others = /** @type {const} */ (["supply", "surge", "zones", "trips"]).map((name) =>
    toggle(words(name), layers[name], () =>
      change({ layers: { ...layers, [name]: !layers[name] } }),
    ),
  );
  render(
    byId("layers"),
    row("Cars by", h("div.switch", {}, colourings)),
    row("Show", h("div.switch", {}, others)),
  );
}

function carKeys() {
  if (state.frame && !state.frame.cars) return [h("span.dim", {}, "Zoom in to see each one")];
  const serving = state.ring?.workers.filter((worker) => worker.drivers > 0) ?? [];
  const keys =
    state.layers.cars === "Worker"
      ? serving.map(({ name }) => [name, palette.workerColour(name)])
      : [
          ["Free", palette.FREE],
          ["Claimed", palette.CLAIMED],
          ["To pickup", palette.FETCHING],
          ["With rider", palette.CARRYING],
        ];
  return keys.map(([name, tint]) => h("span.key", { tint }, name));
}

export function drawLegend() {
  const { frame, layers, setup } = state;
  const most = brief(fullSupply(frame?.cells ?? []));
  render(
    byId("legend"),
    row("Cars", ...carKeys()),
    (layers.supply || layers.surge) &&
      row(
        "Cells",
        layers.supply && h("span.ramp", { tint: palette.SUPPLY }),
        layers.supply && `${most}+ free`,
        layers.surge && h("span.key", { tint: palette.SURGE }, "Surge"),
      ),
    setup.tiles && h("span.dim", {}, setup.tiles_credit),
  );
}
