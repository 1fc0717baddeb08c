// The bar along the top: the market, the headline figures, and whether they can be trusted.

import { byId, h, render } from "../common/dom.js";
import { about, count } from "./format.js";
import { FETCHING, FREE, QUIET, SURGE } from "./palette.js";
import { fleetSize } from "./ring.js";
import { state } from "./state.js";

function health() {
  const faults = [...state.faults].map(([part, cause]) => `${part}: ${cause}`);
  if (faults.length) {
    const text = state.faults.has("Map") ? "Not live" : `${[...state.faults.keys()][0]} not live`;
    return h("span.chip.key", { tint: SURGE, title: faults.join("\n") }, text);
  }
  if (!state.frame) return h("span.chip.key", { tint: QUIET }, "Connecting");
  if (!state.frame.partial) return h("span.chip.key", { tint: FREE }, "Live");
  const title = "A worker is silent, or its drivers have not all pinged again";
  return h("span.chip.key", { tint: FETCHING, title }, "Partial");
}

/**
 * A frame reaches past the view's edges, so it is not simply added up.
 * @param {"free" | "claimed"} kind
 */
function inView(kind) {
  const { frame, view } = state;
  if (!frame) return null;
  if (frame.cars)
    return count(
      frame.cars.filter((car) => car.free === (kind === "free") && view.contains(car)).length,
    );
  const cells = frame.cells.filter(({ corners }) =>
    view.contains(L.latLngBounds(corners).getCenter()),
  );
  return about(cells.reduce((sum, cell) => sum + cell[kind], 0));
}

export function drawHeader() {
  const { ring, active, config, market } = state;
  const figures = {
    Drivers: ring && count(fleetSize()),
    "Free in view": inView("free"),
    "Busy in view": inView("claimed"),
    "Active trips": count(active.trips.length) + (active.next_cursor ? "+" : ""),
  };
  render(
    byId("figures"),
    Object.entries(figures).map(([name, figure]) =>
      h("div", {}, h("dt.label", {}, name), h("dd", {}, figure ?? "–")),
    ),
  );
  render(
    byId("market"),
    config.settings.markets.map(({ name }) =>
      h("option", { "data-key": name, selected: name === market }, name),
    ),
  );
  render(byId("health"), health());
}
