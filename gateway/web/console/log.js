// The tail of the market's event log, which gives a trip's timeline its finer steps.

import { get } from "./api.js";
import { poll } from "./poll.js";
import { state } from "./state.js";

/** @import { LogEvent } from "./types.js" */

const READ_EVERY_MS = 1000;
const PAGE = 1000;
const KEPT_MAX = 20_000;

/** @type {{market: string, after: number, isBehind: boolean, events: LogEvent[]}} */
let tail = { market: "", after: 0, isBehind: true, events: [] };

/**
 * @param {string} market
 * @param {number} after
 * @param {number} limit
 * @returns {Promise<LogEvent[]>}
 */
const page = async (market, after, limit) =>
  (await get("v1/admin/events", { market, after, limit })).events;

/**
 * A place from `after` on that is within a page of the log's end. An old log has millions.
 * @param {string} market
 * @param {number} after
 */
async function nearEnd(market, after) {
  const reaches = async (/** @type {number} */ seq) => (await page(market, seq, 1)).length > 0;
  let stride = PAGE;
  while (await reaches(after + stride)) stride *= 2;
  for (stride /= 2; stride >= PAGE; stride /= 2) {
    if (await reaches(after + stride)) after += stride;
  }
  return Math.max(0, after - PAGE);
}

/** A restored log ends sooner, or has since put other events in the same places. */
async function isStillLogged() {
  const last = tail.events.at(-1);
  if (!last) return false;
  const [found] = await page(tail.market, last.seq - 1, 1);
  return found?.seq === last.seq && found.at === last.at;
}

async function read() {
  const { market } = state;
  const goesOn = tail.market === market && (await isStillLogged());
  const old = goesOn ? tail : { after: 0, isBehind: true, events: [] };
  const after = old.isBehind ? Math.max(old.after, await nearEnd(market, old.after)) : old.after;
  const news = await page(market, after, PAGE);
  const events = [...old.events, ...news].slice(-KEPT_MAX);
  return { market, after: news.at(-1)?.seq ?? after, isBehind: news.length === PAGE, events };
}

export function followLog() {
  poll("Events", READ_EVERY_MS, read, (fresh) => (tail = fresh));
}

/** @param {string} trip */
export const eventsOf = (trip) => tail.events.filter((event) => event.trip_id === trip);
