// A rider's app: it gets a price, confirms it, and follows the trip to its end.

import { field, onSubmit, post, say, streamUrl } from "./api.js";

const ENDS = ["completed", "cancelled", "unfulfilled"];

/** @param {string} id Of a field that holds "lat, lng". */
function point(id) {
  const [lat, lng] = field(id).value.split(",").map(Number);
  return { lat, lng };
}

/** @param {string} id */
async function follow(id) {
  const events = new EventSource(await streamUrl(`/v1/trips/${id}/events`));
  events.addEventListener("trip", ({ data }) => {
    const { status } = JSON.parse(data);
    say(`trip: ${status}`);
    if (ENDS.includes(status)) events.close();
  });
  events.addEventListener("position", ({ data }) => {
    const { location } = JSON.parse(data);
    if (location) say(`car: ${location.lat}, ${location.lng}`);
  });
  // The browser would try again with the same ticket, which soon runs out.
  events.onerror = () => {
    events.close();
    setTimeout(() => follow(id).catch(say), 1000);
  };
}

onSubmit(async () => {
  const quote = await post("/v1/quotes", { pickup: point("pickup"), dropoff: point("dropoff") });
  say(`quote: ${quote.amount} minor units of ${quote.currency}`);
  // With the same key, a retry can never make a second trip.
  const trip = await post("/v1/trips", { quote_id: quote.id }, { "idempotency-key": quote.id });
  await follow(trip.id);
});
