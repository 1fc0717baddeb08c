// What the console knows and what the operator has chosen. Every view is drawn from this.

/** @import * as Api from "./types.js" */

export const state = {
  /** @type {Api.Setup} */
  setup: { tiles: null, tiles_credit: null, demo: null },
  /** @type {Api.Config} */
  config: { version: 0, settings: { markets: [], products: [] } },
  /** @type {Api.Ring | null} */
  ring: null,
  /** @type {Map<string, string>} Why each part that is failing could not be read. */
  faults: new Map(),

  market: "",
  /** @type {Api.Frame | null} */
  frame: null,
  /** @type {{trips: Api.Trip[], next_cursor: string | null}} The newest that are under way. */
  active: { trips: [], next_cursor: null },
  /** @type {{trip: Api.Trip, steps: Api.Step[]} | null} The trip that is open. */
  opened: null,
  /** @type {{at: Api.Point, cars: Api.NearCar[], partial: boolean} | null} The last click. */
  pick: null,

  /** What the map shows. */
  view: L.latLngBounds([-90, -180], [90, 180]),
  tab: "Trips",
  layers: { cars: "State", supply: true, surge: true, zones: true, trips: true },
};

/** @type {(() => void)[]} */
const views = [];
let isDue = false;

/** @param {() => void} view Drawn after every change. */
export function watch(view) {
  views.push(view);
}

/** @param {Partial<typeof state>} news */
export function change(news = {}) {
  Object.assign(state, news);
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    views.forEach((view) => view());
  });
}
