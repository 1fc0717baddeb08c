// Cars report every few seconds. This glides each from its last place to its newest.

/** @import { Car, Point } from "./types.js" */
/** @typedef {{car: Car, from: Point, since: number, lasts: number, fixedAt: number}} Glide */

const GLIDE_MS_MAX = 5000;
/** A longer move is a correction, and no drive. */
const GLIDE_M_MAX = 500;

export const prefersStill = matchMedia("(prefers-reduced-motion: reduce)");

export class Motion {
  /** @type {Map<string, Glide>} By the car's id. */
  glides = new Map();

  /**
   * @param {Car[]} cars
   * @param {number} now
   */
  update(cars, now) {
    this.glides = new Map(cars.map((car) => [car.id, this.#glideTo(car, now)]));
  }

  /**
   * @param {Car} car
   * @param {number} now
   * @returns {Glide}
   */
  #glideTo(car, now) {
    const old = this.glides.get(car.id);
    const fixedAt = now - car.age_ms;
    if (old?.car.lat === car.lat && old.car.lng === car.lng) return { ...old, car, fixedAt };
    const glides = old && !prefersStill.matches && L.latLng(car).distanceTo(old.car) < GLIDE_M_MAX;
    if (!glides) return { car, from: car, since: now, lasts: 0, fixedAt };
    const lasts = Math.min(fixedAt - old.fixedAt, GLIDE_MS_MAX);
    return { car, from: placeOf(old, now), since: now, lasts, fixedAt };
  }
}

/**
 * @param {Glide} glide
 * @param {number} now
 * @returns {Point}
 */
export function placeOf({ car, from, since, lasts }, now) {
  if (now >= since + lasts) return car;
  const share = (now - since) / lasts;
  const along = (/** @type {"lat" | "lng"} */ axis) =>
    from[axis] + (car[axis] - from[axis]) * share;
  return { lat: along("lat"), lng: along("lng") };
}
