// What waits for an operator: payments that failed, and events that a webhook never took.

import { h, inputById } from "../common/dom.js";
import { get, post } from "./api.js";
import { clock, money, words } from "./format.js";
import { FETCHING, SURGE } from "./palette.js";
import { poll } from "./poll.js";
import { action, agreed, notify } from "./prompts.js";
import { state } from "./state.js";
import { openTrip } from "./trips.js";

/** @import { DeadLetter, Payment } from "./types.js" */

const REFRESH_EVERY_MS = 4000;
const SHOWN_MAX = 100;

/** @template Item */
class Queue {
  /** @type {Item[]} */
  items = [];
  hasMore = false;
  refresh = () => {};

  /**
   * @param {string} part
   * @param {string} path
   * @param {string} field The answer's list.
   */
  follow(part, path, field) {
    const read = () => get(path, { market: state.market, limit: SHOWN_MAX });
    this.refresh = poll(part, REFRESH_EVERY_MS, read, (page) => {
      this.items = page[field];
      this.hasMore = page.next_cursor !== null;
    });
  }

  clear() {
    this.items = [];
    this.refresh();
  }

  badge() {
    const text = `${this.items.length}${this.hasMore ? "+" : ""}`;
    return this.items.length > 0 && h("span.chip", { tint: SURGE }, text);
  }
}

export const queues = {
  /** @type {Queue<Payment>} */
  payments: new Queue(),
  /** @type {Queue<DeadLetter>} */
  letters: new Queue(),
};

export function followQueues() {
  queues.payments.follow("Billing", "v1/admin/payments/failed", "payments");
  queues.letters.follow("Dead letters", "v1/admin/dead-letters", "dead_letters");
}

/**
 * @param {string} text
 * @param {() => Promise<unknown>} work
 */
const button = (text, work, kind = "") => h(`button.small${kind}`, { onclick: action(work) }, text);

/** @param {string | null | undefined} id */
const tripButton = (id) => id?.startsWith("trip_") && button("Trip", () => openTrip(id));

/** @param {Payment} payment */
function paymentEntry({ id, rider, currency, hold, owed, cause }) {
  const amount = money(owed ?? hold, currency);
  const mend = async (/** @type {string} */ remedy, /** @type {unknown} */ body = undefined) => {
    await post(`v1/admin/payments/${encodeURIComponent(id)}/${remedy}`, body);
    queues.payments.refresh();
  };
  const retry = async () => {
    const hint = "Another payment method's id, or none for the same";
    const field = h("input.wide", { id: "method", "aria-label": hint, placeholder: hint });
    if (!(await agreed(`Try to collect ${amount} again?`, "Retry", field))) return;
    await mend("retry", { payment_method: inputById("method").value.trim() || null });
  };
  const writeOff = async () => {
    const detail = "Hexhail will not try to collect it again.";
    if (await agreed(`Write off ${amount}?`, "Write off", detail)) await mend("write-off");
  };
  return h(
    "li.entry",
    { "data-key": id },
    h("div.row", {}, h("b.clip.grow", {}, rider), h("b", {}, amount)),
    h("p.dim", {}, cause),
    h(
      "div.row",
      {},
      button("Retry", retry),
      button("Write off", writeOff, ".danger"),
      tripButton(id),
    ),
  );
}

export function billingTab() {
  const { items } = queues.payments;
  if (!items.length) return [h("p.empty", {}, "No payment is waiting for an operator.")];
  return [h("ol.list", {}, items.map(paymentEntry))];
}

/**
 * @param {"replay" | "discard"} verb
 * @param {{webhook?: string, seq?: number}} choice
 */
async function sortLetters(verb, choice) {
  const { count } = await post(`v1/admin/dead-letters/${verb}`, choice, { market: state.market });
  notify(verb === "replay" ? `Sending ${count} again.` : `Discarded ${count}.`);
  queues.letters.refresh();
}

/** @param {DeadLetter} letter */
function letterEntry({ webhook, seq, event, at, cause, replaying }) {
  const discard = async () => {
    const detail = `The webhook ${webhook} will never get it.`;
    if (await agreed(`Discard event ${seq}?`, "Discard", detail))
      await sortLetters("discard", { webhook, seq });
  };
  return h(
    "li.entry",
    { "data-key": `${webhook}.${seq}` },
    h(
      "div.row",
      {},
      h("b", {}, words(event.type)),
      h("span.dim.clip.grow", {}, `#${seq} to ${webhook}`),
      h("span.dim", {}, clock(at)),
    ),
    h("p.dim", {}, cause),
    h(
      "div.row",
      {},
      replaying
        ? h("span.chip", { tint: FETCHING }, "Replaying")
        : button("Replay", () => sortLetters("replay", { webhook, seq })),
      button("Discard", discard, ".danger"),
      tripButton(event.trip_id),
    ),
  );
}

export function lettersTab() {
  const { items } = queues.letters;
  if (!items.length) return [h("p.empty", {}, "No event has run out of tries.")];
  return [
    h(
      "div.row",
      {},
      h("span.dim.grow", {}, "Events that a webhook never took"),
      button("Replay all", () => sortLetters("replay", {})),
    ),
    h("ol.list", {}, items.map(letterEntry)),
  ];
}
