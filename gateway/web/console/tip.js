// Says what is under the pointer: a car, or else a cell.

import { byId, h, render } from "../common/dom.js";
import { about, count, duration } from "./format.js";
import { placeOf } from "./motion.js";
import { state } from "./state.js";

/** @import { Motion } from "./motion.js" */
/** @import { Sheet } from "./sheet.js" */
/** @import { Corner } from "./types.js" */

const REACH_PX = 8;
const OFFSET_PX = 14;

/**
 * A cell is convex, and its corners run anticlockwise.
 * @param {Corner[]} corners
 * @param {L.LatLng} point
 */
const encloses = (corners, { lat, lng }) =>
  corners.every(([y, x], n) => {
    const [nextY, nextX] = corners[(n + 1) % corners.length];
    return (nextX - x) * (lat - y) >= (nextY - y) * (lng - x);
  });

/**
 * @param {Sheet} sheet
 * @param {Motion} motion
 * @param {L.LeafletMouseEvent} event
 */
function describe(sheet, motion, { containerPoint, latlng }) {
  const now = performance.now();
  const car = [...motion.glides.values()].find(
    (glide) => sheet.at(placeOf(glide, now)).distanceTo(containerPoint) < REACH_PX,
  )?.car;
  if (car) {
    const age = `${duration(car.age_ms / 1000)} ago`;
    return [car.id, `${car.product} · ${car.free ? "free" : "busy"} · on ${car.worker} · ${age}`];
  }
  const { frame } = state;
  const cell = frame?.cells.find(({ corners }) => encloses(corners, latlng));
  const surge = frame?.surge?.find(({ corners }) => encloses(corners, latlng));
  if (!cell) return null;
  const spell = frame?.estimated ? about : count;
  const supply = `${spell(cell.free)} free, ${spell(cell.claimed)} busy`;
  return [surge ? `${supply} · surge ${surge.multiplier}×` : supply, cell.cell];
}

/** @type {(...args: Parameters<typeof describe>) => void} */
export const showTip = (sheet, motion, event) => {
  const tip = byId("tip");
  const lines = describe(sheet, motion, event);
  tip.hidden = !lines;
  if (!lines) return;
  render(tip, h("p.clip", {}, h("b", {}, lines[0])), h("p.clip.dim", {}, lines[1]));
  const { x, y } = event.containerPoint.add([OFFSET_PX, OFFSET_PX]);
  const room = sheet.map.getSize();
  tip.style.left = `${Math.min(x, room.x - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(y, room.y - tip.offsetHeight)}px`;
};
