// A click on the map: the nearest cars, and in the demo, a ride from there.

import { h } from "../common/dom.js";
import { call, get, post } from "./api.js";
import { distance, duration } from "./format.js";
import { FETCHING } from "./palette.js";
import { poll } from "./poll.js";
import { action, notify } from "./prompts.js";
import { change, state } from "./state.js";
import { openTrip } from "./trips.js";

/** @import { NearCar, Point } from "./types.js" */

const REFRESH_EVERY_MS = 2000;
const RADIUS_M = 20_000;
const LIMIT = 8;

/** The next click is a drop-off. */
let isBooking = false;

/** @param {Point} at */
async function search(at) {
  const { drivers, partial } = await get("v1/nearby", { ...at, radius_m: RADIUS_M, limit: LIMIT });
  return { at, cars: drivers, partial };
}

export function followPick() {
  const read = async () => state.tab === "Nearby" && state.pick && search(state.pick.at);
  poll("Nearby", REFRESH_EVERY_MS, read, (pick) => {
    if (pick && pick.at === state.pick?.at) change({ pick });
  });
}

/** @param {Point} point */
export function pickAt({ lat, lng }) {
  const pickup = isBooking && state.tab === "Nearby" && state.pick?.at;
  isBooking = false;
  void action(async () => {
    if (pickup) await book(pickup, { lat, lng });
    else change({ pick: await search({ lat, lng }), tab: "Nearby" });
  })();
}

/**
 * Makes the calls of a rider's app, as a new rider.
 * @param {Point} pickup
 * @param {Point} dropoff
 */
async function book(pickup, dropoff) {
  const { token } = await post("v1/admin/tokens", {
    role: "rider",
    sub: `visitor-${Date.now()}`,
    ttl: "1m",
  });
  const headers = { authorization: `Bearer ${token}` };
  await call("PUT", "v1/me/profile", { headers, body: { name: "You" } });
  const quote = await call("POST", "v1/quotes", { headers, body: { pickup, dropoff } });
  const trip = await call("POST", "v1/trips", {
    headers: { ...headers, "idempotency-key": quote.id },
    body: { quote_id: quote.id },
  });
  await openTrip(trip.id);
}

/**
 * @param {NearCar} car
 * @param {number} place
 */
function entry({ id, product, distance_m, eta_s }, place) {
  const explain = action(async () => {
    const path = `v1/admin/drivers/${encodeURIComponent(id)}`;
    notify((await get(path, { market: state.market })).summary);
  });
  const line = h(
    "span.row",
    {},
    h("span.rank", {}, `${place + 1}`),
    h("b.clip", {}, id),
    h("span.dim.grow", {}, product),
    h("span", {}, distance(distance_m)),
    h("span.chip", {}, duration(eta_s)),
  );
  return h("li", { "data-key": id }, h("button.entry", { onclick: explain }, line));
}

export function nearbyTab() {
  const { pick, setup } = state;
  if (!pick) {
    const or = setup.demo ? ", or to book a ride" : "";
    return [h("p.empty", {}, `Click the map to see the nearest free cars${or}.`)];
  }
  const turn = () => {
    isBooking = !isBooking;
    change();
  };
  return [
    h(
      "div.row",
      {},
      h(
        "h2.grow",
        {},
        isBooking
          ? "Now click the drop-off"
          : `${pick.at.lat.toFixed(4)}, ${pick.at.lng.toFixed(4)}`,
      ),
      pick.partial && h("span.chip", { tint: FETCHING }, "Partial"),
      setup.demo &&
        h(
          isBooking ? "button" : "button.primary",
          { onclick: turn },
          isBooking ? "Back" : "Book a ride",
        ),
    ),
    pick.cars.length
      ? h("ol.list", {}, pick.cars.map(entry))
      : h("p.empty", {}, `No free car is within ${distance(RADIUS_M)}.`),
  ];
}
