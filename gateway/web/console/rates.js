// Each worker's rates and latency, from the change in the cluster's metrics between two reads.

/** @typedef {{pings: number, searches: number, calls: number, call_seconds: number}} Totals */
/** @typedef {{pings: number, searches: number, latencyMs: number | null}} Rates */

const COUNTER = /^hexhail_worker_(pings|searches|calls|call_seconds)_total\{(.*)\} (\S+)$/gm;
const HISTORY_MAX = 60;

/** @param {string} metrics As `/metrics` gives them. */
function totalsIn(metrics) {
  /** @type {Map<string, Totals>} */
  const workers = new Map();
  for (const [, name, labels, value] of metrics.matchAll(COUNTER)) {
    // Other calls may wait for the store, which says nothing of the worker.
    if (name.startsWith("call") && !/call="(pings|searches)"/.test(labels)) continue;
    const worker = /worker="([^"]*)"/.exec(labels)?.[1] ?? "";
    const totals = workers.get(worker) ?? { pings: 0, searches: 0, calls: 0, call_seconds: 0 };
    totals[/** @type {keyof Totals} */ (name)] += Number(value);
    workers.set(worker, totals);
  }
  return workers;
}

export class Meter {
  /** @type {Map<string, Rates>} By worker. */
  rates = new Map();
  /** @type {number[]} The whole ring's pings a second, oldest first. */
  history = [];
  #last = { at: 0, workers: totalsIn("") };

  /**
   * @param {string} metrics
   * @param {number} at In milliseconds.
   */
  take(metrics, at) {
    const workers = totalsIn(metrics);
    const seconds = (at - this.#last.at) / 1000;
    this.rates = new Map();
    for (const [name, now] of workers) {
      const before = this.#last.workers.get(name);
      // A worker that has restarted counts from nothing again.
      if (!before || now.calls < before.calls || now.pings < before.pings) continue;
      const rise = (/** @type {keyof Totals} */ total) => now[total] - before[total];
      this.rates.set(name, {
        pings: rise("pings") / seconds,
        searches: rise("searches") / seconds,
        latencyMs: rise("calls") ? (1000 * rise("call_seconds")) / rise("calls") : null,
      });
    }
    if (this.rates.size) {
      const pings = [...this.rates.values()].reduce((sum, rates) => sum + rates.pings, 0);
      this.history = [...this.history, pings].slice(-HISTORY_MAX);
    }
    this.#last = { at, workers };
  }
}
