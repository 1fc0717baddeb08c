// The polygons of markets and zones, from their GeoJSON.

/** @import { Corner } from "./types.js" */
/** @typedef {{polygons: Corner[][][], bounds: L.LatLngBounds}} Area */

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
    const polygons = polygonsIn(JSON.parse(owner.area.trim())).map((rings) =>
      rings.map((ring) => ring.map(([lng, lat]) => /** @type {Corner} */ ([lat, lng]))),
    );
    known.set(owner, { polygons, bounds: L.latLngBounds(polygons.flat(2)) });
  }
  return known.get(owner);
}
