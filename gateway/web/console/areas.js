// The polygons of markets and zones, from their GeoJSON.

/** @import { Corner } from "./types.js" */
/** @typedef {{polygons: Polygon[], bounds: L.LatLngBounds}} Area */

class Polygon {
  #rings;
  /** @type {Map<number, Corner[][]>} By zoom. */
  #simplified = new Map();

  /** @param {number[][][]} rings Of `[lng, lat]`. */
  constructor(rings) {
    this.#rings = rings.map((ring) => ring.map(([lng, lat]) => L.point(lng, lat)));
    this.bounds = L.latLngBounds(this.#rings[0].map(({ x, y }) => [y, x]));
  }

  /**
   * Its rings, less the corners that would not show: a coast has tens of thousands.
   * @param {number} zoom
   */
  outline(zoom) {
    const level = Math.ceil(zoom);
    const halfPixel = 360 / 512 / 2 ** level;
    const simplify = (/** @type {L.Point[]} */ ring) =>
      L.LineUtil.simplify(ring, halfPixel).map(({ x, y }) => /** @type {Corner} */ ([y, x]));
    const outline = this.#simplified.get(level) ?? this.#rings.map(simplify);
    this.#simplified.set(level, outline);
    return outline;
  }
}

/** @type {WeakMap<object, Area>} */
const known = new WeakMap();

/**
 * @param {any} node Any GeoJSON object.
 * @returns {number[][][][]}
 */
function polygonsIn(node) {
  if (node?.type === "Polygon") return [node.coordinates];
  if (node?.type === "MultiPolygon") return node.coordinates;
  return node ? (node.features ?? node.geometries ?? [node.geometry]).flatMap(polygonsIn) : [];
}

/** @param {{area: string | null}} owner A market or zone. */
export function areaOf(owner) {
  if (owner.area && !known.has(owner)) {
    // Trimming drops a byte order mark.
    const shapes = polygonsIn(JSON.parse(owner.area.trim())).filter((rings) => rings.length);
    const polygons = shapes.map((rings) => new Polygon(rings));
    const bounds = polygons.reduce((all, { bounds }) => all.extend(bounds), L.latLngBounds([]));
    known.set(owner, { polygons, bounds });
  }
  return known.get(owner);
}
