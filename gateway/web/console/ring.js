// The ring panel: each worker's share and load, and the changes that an operator may make.

import { byId, h, render } from "../common/dom.js";
import { get, post } from "./api.js";
import { dial, sparkline } from "./charts.js";
import { brief, count, latency, words } from "./format.js";
import { FETCHING, FREE, QUIET, SURGE, workerColour } from "./palette.js";
import { poll } from "./poll.js";
import { action, agreed, notify } from "./prompts.js";
import { Meter } from "./rates.js";
import { change, state } from "./state.js";

/** @import { Plan, Ring, Worker } from "./types.js" */

/** Each read has the workers count their drivers, so a large fleet is asked less often. */
const DRIVERS_PER_SECOND_OF_PAUSE = 200_000;
const PAUSE_MS_MAX = 10_000;
const MOVES_SHOWN_MAX = 8;

const meter = new Meter();
let refresh = () => {};

export const fleetSize = () =>
  state.ring?.workers.reduce((sum, { drivers }) => sum + drivers, 0) ?? 0;

export function followRing() {
  const pause = (/** @type {number} */ leastMs) => () =>
    Math.min(PAUSE_MS_MAX, leastMs + (1000 * fleetSize()) / DRIVERS_PER_SECOND_OF_PAUSE);
  const readRing = () => get("v1/admin/ring");
  const readMetrics = async () => ({ at: performance.now(), text: await get("metrics") });
  refresh = poll("Ring", pause(1000), readRing, (ring) => change({ ring }));
  poll("Rates", pause(2000), readMetrics, ({ text, at }) => meter.take(text, at));
}

/**
 * Shows what would move, and then asks.
 * @param {"add" | "remove"} kind
 * @param {string} name
 */
async function changeRing(kind, name) {
  const send = (/** @type {boolean} */ dry_run) =>
    post("v1/admin/ring/changes", { change: { [kind]: { name } }, dry_run });
  /** @type {Plan} */
  const { moved, drivers, moves } = await send(true);
  const details = [
    `${count(moved)} of ${count(drivers)} drivers move, and no query notices.`,
    kind === "remove" && ` ${name} then waits on standby.`,
    ...moves
      .slice(0, MOVES_SHOWN_MAX)
      .map((move) => h("p", {}, `${move.from} → ${move.to}: ${count(move.drivers)}`)),
  ];
  if (!(await agreed(`${words(kind)} ${name}?`, words(kind), ...details))) return;
  await send(false);
  refresh();
}

/** @param {string} worker */
async function kill(worker) {
  await post("v1/admin/demo/kill", { worker });
  change({ layers: { ...state.layers, cars: "Worker" } });
  notify(
    `${worker} is dead. Its cars come back on the others with their next ping, and then it restarts.`,
  );
}

/** @param {Worker} worker */
function figures({ name, state: standing, silent, drivers }) {
  if (standing !== "active" || silent) {
    const tint = standing === "dead" || silent ? SURGE : standing === "draining" ? FETCHING : QUIET;
    return [h("td", { colspan: 4 }, h("span.chip", { tint }, silent ? "Silent" : words(standing)))];
  }
  const rates = meter.rates.get(name);
  const latencyMs = rates?.latencyMs ?? null;
  return [
    h(
      "td",
      { title: `${count(drivers)} drivers` },
      `${Math.round((100 * drivers) / (fleetSize() || 1))}%`,
    ),
    h("td", {}, rates ? brief(rates.pings) : "–"),
    h("td", {}, rates ? brief(rates.searches) : "–"),
    h("td", {}, latencyMs === null ? "–" : latency(latencyMs)),
  ];
}

/** @param {Worker} worker */
function row(worker) {
  const { name, state: standing } = worker;
  const button = (/** @type {string} */ verb, /** @type {() => Promise<void>} */ work, kind = "") =>
    h(
      `button.small${kind}`,
      { "data-key": verb, "aria-label": `${verb} ${name}`, onclick: action(work) },
      verb,
    );
  const isActive = standing === "active";
  return h(
    "tr",
    { "data-key": name },
    h("th.clip", { scope: "row", title: name }, h("b.key", { tint: workerColour(name) }, name)),
    figures(worker),
    h(
      "td",
      {},
      standing === "standby" && button("Add", () => changeRing("add", name)),
      (isActive || standing === "dead") && button("Remove", () => changeRing("remove", name)),
      isActive && state.setup.demo && button("Kill", () => kill(name), ".danger"),
    ),
  );
}

/** @param {Ring} ring */
function summary({ workers, epoch, settled, progress }) {
  const all = fleetSize() || 1;
  const arcs = workers.map(({ name, drivers }) => ({
    name,
    share: drivers / all,
    tint: workerColour(name),
  }));
  const active = workers.filter((worker) => worker.state === "active").length;
  const pings = meter.history.at(-1);
  const changing = progress === null ? "Changing" : `Moving ${Math.round(100 * progress)}%`;
  return h(
    "div.row.summary",
    {},
    dial(arcs, `${active}`, active === 1 ? "worker" : "workers"),
    h(
      "div.grow",
      {},
      h(
        "div.row",
        {},
        h("h2", {}, "Ring"),
        h("span.dim.grow", {}, `epoch ${epoch}`),
        h("span.chip", { tint: settled ? FREE : FETCHING }, settled ? "Settled" : changing),
      ),
      h("p.dim", {}, `${pings === undefined ? "–" : count(pings)} pings a second`),
      sparkline(meter.history),
    ),
  );
}

export function drawRing() {
  if (!state.ring) return;
  const columns = {
    "": "",
    Share: "Of all drivers",
    "Pings/s": "Pings judged",
    "Queries/s": "Searches of its index",
    Latency: "The mean time that it takes to answer a batch of pings or searches",
  };
  const heads = Object.entries(columns).map(([name, title]) => h("th", { title }, name));
  render(
    byId("ring"),
    summary(state.ring),
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, heads, h("td"))),
      h("tbody", {}, state.ring.workers.map(row)),
    ),
  );
}
