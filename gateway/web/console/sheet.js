// A canvas over the map, which is drawn on in latitudes and longitudes.

import { GROUND } from "./palette.js";

/** @import { Corner, Point } from "./types.js" */

export class Sheet {
  #origin = L.point(0, 0);

  /** @param {L.Map} map */
  constructor(map) {
    this.map = map;
    const canvas = map.getContainer().appendChild(document.createElement("canvas"));
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  }

  /** Wipes it, and takes up the map's present size and view. */
  clear() {
    const { pen, map } = this;
    const { x, y } = map.getSize().multiplyBy(devicePixelRatio).round();
    if (pen.canvas.width !== x || pen.canvas.height !== y) {
      Object.assign(pen.canvas, { width: x, height: y });
    }
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.lineJoin = pen.lineCap = "round";
    this.#origin = map.getPixelBounds().getTopLeft();
  }

  /**
   * Not rounded to a pixel, as Leaflet's own is, so that slow cars do not jerk.
   * @param {Point | Corner} place
   */
  at(place) {
    return this.map.project(place).subtract(this.#origin);
  }

  /**
   * Starts a path along each of the lines.
   * @param {(Point | Corner)[][]} lines
   */
  trace(lines, closed = true) {
    this.pen.beginPath();
    for (const line of lines) {
      line.forEach((place, n) => {
        const { x, y } = this.at(place);
        if (n) this.pen.lineTo(x, y);
        else this.pen.moveTo(x, y);
      });
      if (closed) this.pen.closePath();
    }
  }

  /**
   * @param {L.Point} centre
   * @param {number} radius
   */
  circle({ x, y }, radius) {
    this.pen.beginPath();
    this.pen.arc(x, y, radius, 0, 2 * Math.PI);
  }

  /** @param {string} colour */
  fill(colour, opacity = 1) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: opacity }).fill("evenodd");
  }

  /**
   * @param {string} colour
   * @param {number[]} dashes
   */
  stroke(colour, opacity = 1, width = 1, dashes = []) {
    this.pen.setLineDash(dashes);
    Object.assign(this.pen, {
      strokeStyle: colour,
      globalAlpha: opacity,
      lineWidth: width,
    }).stroke();
  }

  /**
   * Text on a dark pill, centred on a pixel.
   * @param {string} text
   * @param {L.Point} centre
   * @param {string} colour
   */
  label(text, { x, y }, colour) {
    const { pen } = this;
    pen.font = "600 11px Inter, system-ui, sans-serif";
    const width = pen.measureText(text).width + 14;
    pen.beginPath();
    pen.roundRect(x - width / 2, y - 10, width, 20, 10);
    this.fill(GROUND, 0.9);
    this.stroke(colour, 0.5);
    Object.assign(pen, { fillStyle: colour, globalAlpha: 1, textAlign: "center" });
    pen.fillText(text, x, y + 4);
  }
}
