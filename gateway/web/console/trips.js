// The list of a market's trips, and which one is open.

import { h, inputById } from "../common/dom.js";
import { get } from "./api.js";
import { clock, money } from "./format.js";
import { toggle } from "./legend.js";
import { poll } from "./poll.js";
import { action, agreed } from "./prompts.js";
import { change, state } from "./state.js";
import { readTrip, statusChip, tripDetail } from "./timeline.js";

/** @import { Point, Trip } from "./types.js" */

const LIST_EVERY_MS = 2000;
const OPEN_EVERY_MS = 1000;
const ACTIVE_MAX = 200;
const ENDED_MAX = 50;

let showsEnded = false;
/** @type {Trip[]} */
let ended = [];
let refresh = () => {};
/** @type {(points: Point[]) => void} */
let reveal = () => {};

/** @param {typeof reveal} showOnMap */
export function followTrips(showOnMap) {
  reveal = showOnMap;
  const list = (/** @type {boolean} */ active, /** @type {number} */ limit) =>
    get("v1/trips", { market: state.market, active, limit });
  const read = () => Promise.all([list(true, ACTIVE_MAX), showsEnded && list(false, ENDED_MAX)]);
  refresh = poll("Trips", LIST_EVERY_MS, read, ([active, past]) => {
    ended = past ? past.trips : [];
    change({ active });
  });
  const readOpened = async () => state.opened && readTrip(state.opened.trip.id);
  poll("Timeline", OPEN_EVERY_MS, readOpened, (opened) => {
    if (opened?.trip.id === state.opened?.trip.id) change({ opened });
  });
}

/** @param {string} id */
export async function openTrip(id) {
  const opened = await readTrip(id);
  change({ opened, tab: "Trips" });
  reveal([opened.trip.pickup, opened.trip.dropoff]);
}

async function findTrip() {
  const field = h("input.wide", { id: "trip-id", "aria-label": "Trip id", placeholder: "trip_…" });
  if (await agreed("Find a trip by its id", "Open", field))
    await openTrip(inputById("trip-id").value.trim());
}

/** @param {Trip} trip */
function entry(trip) {
  const { id, rider, rider_id, driver, driver_id, quote, final_amount, created_at } = trip;
  const button = h(
    "button.entry",
    { onclick: action(() => openTrip(id)) },
    h("span.row", {}, h("b.clip.grow", {}, rider.name ?? rider_id), statusChip(trip)),
    h(
      "span.row.dim",
      {},
      h("span", {}, clock(created_at)),
      h("span.clip.grow", {}, driver?.name ?? driver_id ?? "No driver"),
      money(final_amount ?? quote.amount, quote.currency),
    ),
  );
  return h("li", { "data-key": id }, button);
}

export function tripsTab() {
  if (state.opened) return tripDetail(state.opened);
  const trips = showsEnded ? ended : state.active.trips;
  const choices = [false, true].map((choice) =>
    toggle(choice ? "Ended" : "Active", showsEnded === choice, () => {
      showsEnded = choice;
      refresh();
    }),
  );
  const hint = state.setup.demo && !showsEnded ? " Click the map to book one." : "";
  return [
    h(
      "div.row",
      {},
      h("div.switch.grow", {}, choices),
      h("button.small", { onclick: action(findTrip) }, "Find"),
    ),
    trips.length ? h("ol.list", {}, trips.map(entry)) : h("p.empty", {}, `No trips.${hint}`),
  ];
}
