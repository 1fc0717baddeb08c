// The layers of the map that move: cars, trips and the operator's last click.

import { drawLabels } from "./ground.js";
import { placeOf } from "./motion.js";
import { CLAIMED, FREE, GROUND, statusColour, workerColour } from "./palette.js";
import { state } from "./state.js";

/** @import { Motion } from "./motion.js" */
/** @import { Sheet } from "./sheet.js" */
/** @import { Point, Trip } from "./types.js" */

/**
 * An arrow along the heading, or a dot for a vehicle that has none.
 * @param {Sheet} sheet
 * @param {L.Point} at
 * @param {number | null} heading
 * @param {number} size
 */
function traceCar(sheet, at, heading, size) {
  if (heading === null) return sheet.circle(at, size * 0.45);
  const turn = (heading * Math.PI) / 180;
  const [east, south] = [Math.sin(turn) * size, -Math.cos(turn) * size];
  const corner = (/** @type {number} */ ahead, /** @type {number} */ right) =>
    sheet.pen.lineTo(at.x + ahead * east - right * south, at.y + ahead * south + right * east);
  sheet.pen.beginPath();
  corner(1, 0);
  corner(-0.8, 0.72);
  corner(-0.4, 0);
  corner(-0.8, -0.72);
  sheet.pen.closePath();
}

/**
 * @param {Sheet} sheet
 * @param {Trip} trip
 * @param {Point | null | undefined} car
 * @param {boolean} isOpen
 */
function drawTrip(sheet, { status, pickup, dropoff }, car, isOpen) {
  const colour = statusColour(status);
  const [opacity, width] = isOpen ? [1, 2.5] : [0.55, 1.2];
  const isRiding = status === "in_progress";
  if (car && !isRiding) {
    sheet.trace([[car, pickup]], false);
    sheet.stroke(colour, opacity, width, [1, 2 * width + 1]);
  }
  const [from, to] = [sheet.at(isRiding && !isOpen ? (car ?? pickup) : pickup), sheet.at(dropoff)];
  const via = isRiding && isOpen && car ? sheet.at(car) : from;
  sheet.pen.beginPath();
  [from, via, to].forEach(({ x, y }) => sheet.pen.lineTo(x, y));
  sheet.stroke(colour, opacity, width);
  for (const end of isOpen ? [from, to] : [to]) {
    sheet.circle(end, 2 * width);
    sheet.fill(end === to ? GROUND : colour);
    sheet.stroke(colour, 1, width);
  }
  if (!isOpen) return;
  const rise = from.y < to.y ? -22 : 22;
  sheet.label("Pickup", from.add([0, rise]), colour);
  sheet.label("Drop-off", to.add([0, -rise]), colour);
}

/**
 * @param {Sheet} sheet
 * @param {Motion} motion
 * @param {number} now
 */
export function drawTraffic(sheet, motion, now) {
  const { layers, active, opened, pick, config, tab } = state;
  const placeOfCar = (id = "") => {
    const glide = motion.glides.get(id);
    return glide && placeOf(glide, now);
  };
  const carOf = (/** @type {Trip} */ { driver, driver_id }) =>
    driver?.location && (placeOfCar(driver_id) ?? driver.location);
  const statuses = new Map(active.trips.map((trip) => [trip.driver_id, trip.status]));
  const parked = config.settings.products.filter((it) => it.self_service).map((it) => it.name);
  const size = Math.min(8, Math.max(2.6, 1.4 * (sheet.map.getZoom() - 10.3)));
  const byWorker = layers.cars === "Worker";

  sheet.clear();
  // The busy go last and larger, so that they show in a crowd.
  for (const free of [true, false]) {
    for (const trip of !free && layers.trips ? active.trips : []) {
      if (trip.id !== opened?.trip.id) drawTrip(sheet, trip, carOf(trip), false);
    }
    for (const glide of motion.glides.values()) {
      const { id, heading, product, worker } = glide.car;
      if (glide.car.free !== free) continue;
      const at = sheet.at(placeOf(glide, now));
      traceCar(
        sheet,
        at,
        parked.includes(product) ? null : heading,
        free ? size : size * 1.2 + 1.5,
      );
      if (!free) sheet.stroke(GROUND, 1, 3);
      const ofState = free ? FREE : statusColour(statuses.get(id) ?? "matching");
      sheet.fill(byWorker ? workerColour(worker) : ofState, free ? 0.85 : 1);
    }
  }
  drawLabels(sheet);

  if (opened) {
    const car = carOf(opened.trip);
    drawTrip(sheet, opened.trip, car, true);
    if (car) {
      sheet.circle(sheet.at(car), 14);
      sheet.fill(CLAIMED, 0.15);
      sheet.stroke(CLAIMED, 0.9, 1.5);
    }
  }
  if (pick && tab === "Nearby") {
    const cars = pick.cars.map((car) => placeOfCar(car.id) ?? car);
    const spokes = cars.map((car) => [pick.at, car]);
    sheet.trace(spokes, false);
    sheet.stroke(CLAIMED, 0.6);
    for (const car of cars) {
      sheet.circle(sheet.at(car), size + 3);
      sheet.stroke(CLAIMED, 0.9);
    }
    sheet.circle(sheet.at(pick.at), 5);
    sheet.stroke(GROUND, 1, 4);
    sheet.fill(CLAIMED);
  }
}
