// One trip: its facts, and what has happened to it.

import { h } from "../common/dom.js";
import { get, post } from "./api.js";
import { clock, distance, money, words } from "./format.js";
import { eventsOf } from "./log.js";
import { CLAIMED, FETCHING, QUIET, SURGE, statusColour } from "./palette.js";
import { action, agreed } from "./prompts.js";
import { change } from "./state.js";

/** @import { Step, Trip } from "./types.js" */

const ENDS = ["completed", "cancelled", "unfulfilled"];

/** @type {Record<string, [text: string, colour: string]>} */
const STEPS = {
  trip_requested: ["Requested", CLAIMED],
  offer_made: ["Offered", QUIET],
  trip_accepted: ["Accepted", FETCHING],
  trip_arriving: ["On the way", FETCHING],
  trip_arrived: ["At the pickup", FETCHING],
  trip_started: ["Picked up", statusColour("in_progress")],
  trip_completed: ["Dropped off", statusColour("completed")],
  trip_cancelled: ["Cancelled", SURGE],
  trip_unfulfilled: ["No car was found", SURGE],
  trip_rematching: ["The driver left", SURGE],
  payment_failed: ["Payment failed", SURGE],
};

/**
 * The trip's record has its milestones however old it is, and the log's tail has the rest.
 * @param {string} id
 * @returns {Promise<{trip: Trip, steps: Step[]}>}
 */
export async function readTrip(id) {
  const path = `trips/${encodeURIComponent(id)}`;
  const [trip, { milestones }] = await Promise.all([
    get(`v1/${path}`),
    get(`v1/admin/${path}/milestones`),
  ]);
  const events = eventsOf(id).filter(({ type }) => type !== "trip_waiting");
  const unheard = (/** @type {Step} */ step) => !events.some(({ type }) => type === step.type);
  const steps = [...events, ...milestones.filter(unheard)];
  return { trip, steps: steps.sort((a, b) => Date.parse(a.at) - Date.parse(b.at)) };
}

/** @param {Trip} trip */
export const statusChip = ({ status }) =>
  h("span.chip", { tint: statusColour(status) }, words(status));

/** @param {Step} step */
function line({ type, at, driver_id, reason }) {
  const [text, tint] = STEPS[type] ?? [words(type), QUIET];
  const whom = /^offer_|_accepted$/.test(type) ? driver_id : null;
  return h(
    "li",
    { tint },
    h("span", {}, text),
    h("span.dim.clip.grow", {}, reason ?? whom),
    h("time", {}, clock(at)),
  );
}

/** @param {Trip} trip */
async function cancel({ id }) {
  if (
    await agreed("Cancel this trip?", "Cancel the trip", "Its rider and driver are told at once.")
  ) {
    await post(`v1/trips/${id}/cancel`);
  }
}

/** @param {{trip: Trip, steps: Step[]}} opened */
export function tripDetail({ trip, steps }) {
  const { quote, driver, cancellation } = trip;
  const surge = quote.multiplier > 1 ? ` at ${quote.multiplier}×` : "";
  const facts = {
    Rider: trip.rider.name ?? trip.rider_id,
    Driver: (driver?.name ?? trip.driver_id ?? "None") + (driver?.stale ? " (silent)" : ""),
    Fare: `${money(trip.final_amount ?? quote.amount, quote.currency)}${surge} · ${distance(quote.estimate_m)}`,
    Vehicle: driver?.vehicle ?? quote.product,
    Payment: trip.payment_status !== "none" && words(trip.payment_status),
    "Cancelled by":
      cancellation && [cancellation.by, cancellation.reason].filter(Boolean).join(": "),
  };
  return [
    h(
      "div.row",
      { "data-key": trip.id },
      h(
        "button.small",
        { "aria-label": "All trips", onclick: () => change({ opened: null }) },
        "←",
      ),
      h("code.dim.clip.grow", { title: trip.id }, trip.id),
      statusChip(trip),
    ),
    h(
      "dl.facts",
      {},
      Object.entries(facts).map(
        ([name, fact]) =>
          fact && h("div", {}, h("dt.label", {}, name), h("dd.clip", { title: fact }, fact)),
      ),
    ),
    h("ol.timeline", { "aria-label": "Timeline" }, steps.map(line)),
    !ENDS.includes(trip.status) &&
      h(
        "div",
        {},
        h("button.small.danger", { onclick: action(() => cancel(trip)) }, "Cancel trip"),
      ),
  ];
}
