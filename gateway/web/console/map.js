// The live map: which part of the market to ask for, and when to draw it.

import { byId } from "../common/dom.js";
import { get } from "./api.js";
import { areaOf } from "./areas.js";
import { drawGround } from "./ground.js";
import { Motion, prefersStill } from "./motion.js";
import { poll } from "./poll.js";
import { Sheet } from "./sheet.js";
import { change, state } from "./state.js";
import { showTip } from "./tip.js";
import { drawTraffic } from "./traffic.js";

/** @import { Frame, Point } from "./types.js" */

const FRAME_EVERY_MS = 1000;
const GLIDE_EVERY_MS = 40;
const WORLD = { south: -90, west: -180, north: 90, east: 180 };
/** The mean edge of an H3 cell at resolution 0. Each further one divides it by √7. */
const EDGE_M = 1_281_256;
const EDGE_PX = 24;
/** Finer cells would hold one car each. */
const RESOLUTION_MAX = 9;
/** The share of the vehicles that the first view must hold, since a few stray far. */
const SHOWN_SHARE = 0.97;

export class LiveMap {
  #motion = new Motion();
  #map;
  #ground;
  #traffic;
  /** What the ground was last drawn from. */
  #drawn = /** @type {unknown[]} */ ([]);

  /**
   * @param {HTMLElement} element
   * @param {(at: Point) => void} onPick
   */
  constructor(element, onPick) {
    const map = L.map(element, {
      // The sheets are drawn afresh for each view, and cannot follow a CSS transition.
      zoomAnimation: false,
      zoomSnap: 0.25,
      zoomControl: false,
      attributionControl: false,
      minZoom: 2,
      maxZoom: 19,
      maxBounds: L.latLngBounds([-85, -200], [85, 200]),
    }).setView([20, 0], 2);
    L.control.scale({ position: "bottomright", imperial: false }).addTo(map);
    L.control.zoom({ position: "bottomright" }).addTo(map);
    if (state.setup.tiles) {
      // Tile servers want to know the site, and are told no more than that.
      const options = { maxZoom: 19, noWrap: true };
      L.tileLayer(state.setup.tiles, { ...options, referrerPolicy: "strict-origin" }).addTo(map);
    }
    this.#map = map;
    this.#ground = new Sheet(map);
    this.#traffic = new Sheet(map);
    map.on("move resize", () => change({ view: map.getBounds() }));
    map.on("click", ({ latlng }) => onPick(latlng.wrap()));
    map.on("mousemove", (event) => showTip(this.#traffic, this.#motion, event));
    map.on("mouseout movestart", () => (byId("tip").hidden = true));
  }

  follow() {
    const read = () => get("v1/admin/map", { market: state.market, ...this.#window() });
    const refresh = poll("Map", FRAME_EVERY_MS, read, (/** @type {Frame} */ frame) => {
      this.#motion.update(frame.cars ?? [], performance.now());
      change({ frame });
    });
    this.#map.on("moveend", refresh);
    const glide = () => {
      if (this.#motion.glides.size && !prefersStill.matches) this.draw();
      setTimeout(() => requestAnimationFrame(glide), GLIDE_EVERY_MS);
    };
    glide();
  }

  draw() {
    const sources = [state.frame, state.layers, state.config, state.market, state.view];
    if (sources.some((source, n) => source !== this.#drawn[n])) drawGround(this.#ground);
    this.#drawn = sources;
    drawTraffic(this.#traffic, this.#motion, performance.now());
  }

  /** Goes to where the market's vehicles are, or with none, to its area. */
  async showMarket() {
    const { market, config, setup } = state;
    this.#motion.update([], 0);
    const query = { market, ...WORLD, resolution: 8 };
    /** @type {Frame | null} */
    const frame = await get("v1/admin/map", query).catch(() => null);
    const here = config.settings.markets.find(({ name }) => name === market);
    const bounds =
      crowd(frame) ??
      (here && areaOf(here)?.bounds) ??
      (setup.demo && L.latLng(setup.demo).toBounds(12e3));
    if (bounds && market === state.market)
      this.#map.fitBounds(bounds, { maxZoom: 15, animate: false });
  }

  /**
   * Moves the map, unless it shows all of these already.
   * @param {Point[]} points
   */
  reveal(points) {
    const bounds = L.latLngBounds(points);
    if (!this.#map.getBounds().contains(bounds))
      this.#map.fitBounds(bounds.pad(0.5), { maxZoom: 15 });
  }

  /** The view, and enough around it that every cell which shows is counted whole. */
  #window() {
    const map = this.#map;
    const { x, y } = map.getSize();
    const metresPerPx =
      map.distance(map.getCenter(), map.containerPointToLatLng([x / 2 + 100, y / 2])) / 100;
    const fitting = Math.round(Math.log(EDGE_M / (EDGE_PX * metresPerPx)) / Math.log(Math.sqrt(7)));
    const resolution = Math.max(0, Math.min(fitting, RESOLUTION_MAX + (state.frame?.cars ? 0 : 2)));
    const margin = Math.min(200, (2 * EDGE_M) / Math.sqrt(7) ** resolution / metresPerPx);
    const low = map.containerPointToLatLng([-margin, y + margin]);
    const high = map.containerPointToLatLng([x + margin, -margin]);
    const [west, east] = [low.lng, high.lng].map((lng) => Math.max(-180, Math.min(180, lng)));
    return { south: low.lat, west, north: high.lat, east, resolution };
  }
}

/**
 * The bounds of the fullest cells.
 * @param {Frame | null} frame
 */
function crowd(frame) {
  const cells = (frame?.cells ?? []).map((cell) => ({ ...cell, all: cell.free + cell.claimed }));
  let wanted = SHOWN_SHARE * cells.reduce((sum, cell) => sum + cell.all, 0);
  const fullest = cells.sort((a, b) => b.all - a.all).filter(({ all }) => (wanted -= all) > -all);
  return fullest.length ? L.latLngBounds(fullest.flatMap((cell) => cell.corners)) : null;
}
