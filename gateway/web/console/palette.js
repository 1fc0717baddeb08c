// What each colour means, on the map and beside it.

import { state } from "./state.js";

export const FREE = "#3ddcb4";
export const FETCHING = "#ffc05c";
export const CARRYING = "#c39bff";
export const CLAIMED = "#e4ecf5";
export const SUPPLY = "#3f86f0";
export const SURGE = "#ff7088";
export const ZONE = "#a9bcd4";
export const QUIET = "#8d9db1";
export const GROUND = "#090e15";

const WORKERS = ["#5cc8ff", "#ff9d66", "#b6e36b", "#ff8ad4", "#f5e06e", "#9d9bff", "#63e6d8"];

/** @type {Record<string, string>} */
const STATUSES = {
  matching: CLAIMED,
  accepted: FETCHING,
  arriving: FETCHING,
  arrived: FETCHING,
  in_progress: CARRYING,
  completed: FREE,
};

/** @param {string} status A trip's. */
export const statusColour = (status) => STATUSES[status] ?? SURGE;

/** @param {string} name */
export function workerColour(name) {
  const place = state.ring?.workers.findIndex((worker) => worker.name === name) ?? -1;
  return place < 0 ? QUIET : WORKERS[place % WORKERS.length];
}
