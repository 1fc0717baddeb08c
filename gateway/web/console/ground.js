// The layers of the map that hold still between two frames: the grid, the cells and the zones.

import { areaOf } from "./areas.js";
import { GROUND, QUIET, SUPPLY, SURGE, ZONE } from "./palette.js";
import { state } from "./state.js";

/** @import { Sheet } from "./sheet.js" */
/** @import { SupplyCell } from "./types.js" */

const GRID_STEPS = [30, 10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005];
const GRID_LINES_MIN = 4;
/** The height of the zoom buttons and the scale. */
const CONTROLS_PX = 100;
/** A shape that is narrower than this has no room for its label. */
const LABELLED_PX_MIN = 60;

/**
 * The count that gets the full colour. One crowded rank must not make all other cells look empty.
 * @param {SupplyCell[]} cells
 */
export function fullSupply(cells) {
  const counts = cells.map((cell) => cell.free).sort((a, b) => a - b);
  return Math.max(5, counts[Math.floor(counts.length * 0.98)] ?? 0);
}

const market = () => state.config.settings.markets.find(({ name }) => name === state.market);

/** @param {{area: string | null}} [owner] A market or zone. */
const polygonsInView = (owner) =>
  (owner && areaOf(owner))?.polygons.filter(({ bounds }) => bounds.intersects(state.view)) ?? [];

/**
 * Lines of latitude and longitude, which stand in for a base map.
 * @param {Sheet} sheet
 */
function drawGrid(sheet) {
  const { pen, map } = sheet;
  const view = map.getBounds();
  const size = map.getSize();
  const lines = (/** @type {number} */ from, /** @type {number} */ to) => {
    const step = GRID_STEPS.find((step) => (to - from) / step >= GRID_LINES_MIN) ?? 0.0002;
    const first = Math.ceil(from / step);
    const length = Math.floor(to / step) - first + 1;
    return Array.from({ length }, (_, n) => Number(((first + n) * step).toFixed(4)));
  };
  Object.assign(pen, {
    font: "10px Inter, system-ui, sans-serif",
    fillStyle: QUIET,
    globalAlpha: 0.6,
  });
  pen.beginPath();
  pen.textAlign = "right";
  for (const lat of lines(view.getSouth(), view.getNorth())) {
    const y = Math.round(sheet.at([lat, 0]).y) + 0.5;
    pen.moveTo(0, y);
    pen.lineTo(size.x, y);
    if (y < size.y - CONTROLS_PX)
      pen.fillText(`${Math.abs(lat)}°${lat < 0 ? "S" : "N"}`, size.x - 6, y - 4);
  }
  pen.textAlign = "left";
  for (const lng of lines(view.getWest(), view.getEast())) {
    const x = Math.round(sheet.at([0, lng]).x) + 0.5;
    pen.moveTo(x, 0);
    pen.lineTo(x, size.y);
    pen.fillText(`${Math.abs(lng)}°${lng < 0 ? "W" : "E"}`, x + 4, 11);
  }
  sheet.stroke(QUIET, 0.1);
}

/** @param {Sheet} sheet */
export function drawGround(sheet) {
  const { frame, layers, setup } = state;
  sheet.clear();
  if (!setup.tiles) drawGrid(sheet);
  // With no cars to show, the cells are the whole picture.
  const strength = frame?.cars ? 0.42 : 0.9;
  const full = fullSupply(frame?.cells ?? []);
  for (const { corners, free } of (layers.supply && frame?.cells) || []) {
    sheet.trace([corners]);
    sheet.fill(SUPPLY, 0.03 + strength * Math.min(1, free / full) ** 0.8);
    sheet.stroke(frame?.cars ? SUPPLY : GROUND, frame?.cars ? 0.2 : 0.55);
  }
  for (const { corners, multiplier } of (layers.surge && frame?.surge) || []) {
    sheet.trace([corners]);
    sheet.fill(SURGE, Math.min(0.35, 0.06 + 0.2 * (multiplier - 1)));
    sheet.stroke(SURGE, 0.8, 1.25);
  }
  const zoom = sheet.map.getZoom();
  for (const polygon of polygonsInView(market())) {
    sheet.trace(polygon.outline(zoom));
    sheet.stroke(ZONE, 0.5);
  }
  for (const polygon of (layers.zones && market()?.zones.flatMap(polygonsInView)) || []) {
    sheet.trace(polygon.outline(zoom));
    sheet.fill(ZONE, 0.05);
    sheet.stroke(ZONE, 0.85, 1.25, [5, 5]);
  }
}

/**
 * The names of zones and the prices of cells, which go on top of the cars.
 * @param {Sheet} sheet
 */
export function drawLabels(sheet) {
  const { frame, layers } = state;
  const isRoomy = (/** @type {L.LatLngBounds} */ bounds) =>
    sheet.at(bounds.getNorthEast()).x - sheet.at(bounds.getSouthWest()).x > LABELLED_PX_MIN;
  for (const { corners, multiplier } of (layers.surge && frame?.surge) || []) {
    const bounds = L.latLngBounds(corners);
    if (isRoomy(bounds)) sheet.label(`${multiplier}×`, sheet.at(bounds.getCenter()), SURGE);
  }
  for (const zone of (layers.zones && market()?.zones) || []) {
    const bounds = polygonsInView(zone).find((polygon) => isRoomy(polygon.bounds))?.bounds;
    if (!bounds) continue;
    const top = sheet.at([bounds.getNorth(), bounds.getCenter().lng]);
    sheet.label(zone.queue ? `${zone.name} · queue` : zone.name, top, ZONE);
  }
}
