// Numbers, money and times as people read them.

const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const rough = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 2 });
const time = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const brief = (number) => (number >= 10 && number < 10_000 ? whole : compact).format(number);

/** @param {number} number */
export const about = (number) => (number ? `≈ ${rough.format(number)}` : "0");

/** @param {string} at */
export const clock = (at) => time.format(new Date(at));

/** @param {number} metres */
export const distance = (metres) =>
  metres < 1000 ? `${Math.round(metres)} m` : `${(metres / 1000).toFixed(1)} km`;

/** @param {number} seconds */
export const duration = (seconds) =>
  seconds < 90 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`;

/** @param {number} ms */
export const latency = (ms) =>
  ms < 1 ? `${brief(1000 * ms)} µs` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;

/**
 * @param {number} amount In the currency's minor units.
 * @param {string} currency
 */
export function money(amount, currency) {
  const format = new Intl.NumberFormat(undefined, { style: "currency", currency });
  return format.format(amount / 10 ** (format.resolvedOptions().maximumFractionDigits ?? 2));
}

/** @param {string} name Such as `in_progress`. */
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
