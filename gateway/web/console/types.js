// The parts of the API's answers that the console reads. `/docs` has them whole.

/**
 * @typedef {{lat: number, lng: number}} Point
 * @typedef {[lat: number, lng: number]} Corner
 *
 * @typedef {{tiles: string | null, tiles_credit: string | null, demo: Point | null}} Setup
 * @typedef {{name: string, area: string, queue: boolean}} Zone
 * @typedef {{name: string, area: string | null, zones: Zone[]}} Market
 * @typedef {{markets: Market[], products: {name: string, self_service: boolean}[]}} Settings
 * @typedef {{version: number, settings: Settings}} Config
 *
 * @typedef {Point & {id: string, heading: number | null, product: string, age_ms: number}} Seen
 * @typedef {Seen & {free: boolean, worker: string}} Car
 * @typedef {Seen & {distance_m: number, eta_s: number}} NearCar
 * @typedef {{cell: string, corners: Corner[], free: number, claimed: number}} SupplyCell
 * @typedef {{cell: string, corners: Corner[], multiplier: number}} SurgeCell
 * @typedef {object} Frame
 * @property {SupplyCell[]} cells
 * @property {SurgeCell[] | null} surge
 * @property {Car[] | null} cars
 * @property {boolean} estimated
 * @property {boolean} partial
 * @property {number} settings_version
 *
 * @typedef {{name: string, state: string, drivers: number, silent: boolean}} Worker
 * @typedef {{epoch: number, settled: boolean, progress: number | null, workers: Worker[]}} Ring
 * @typedef {{drivers: number, moved: number, moves: {from: string, to: string, drivers: number}[]}} Plan
 *
 * @typedef {object} Trip
 * @property {string} id
 * @property {string} status
 * @property {string} created_at
 * @property {Point} pickup
 * @property {Point} dropoff
 * @property {{name: string | null}} rider
 * @property {{name: string | null, vehicle: string | null, location: Point | null, stale: boolean} | null} driver
 * @property {string} rider_id
 * @property {string} [driver_id]
 * @property {{amount: number, currency: string, multiplier: number, product: string, estimate_m: number}} quote
 * @property {number | null} final_amount
 * @property {string} payment_status
 * @property {{by: string, reason: string | null} | null} cancellation
 *
 * @typedef {{type: string, at: string, trip_id?: string | null, driver_id?: string | null, reason?: string | null}} Step
 * @typedef {Step & {seq: number}} LogEvent
 * @typedef {{id: string, rider: string, currency: string, hold: number, owed: number | null, cause: string | null}} Payment
 * @typedef {{webhook: string, seq: number, event: LogEvent, at: string, cause: string, replaying: boolean}} DeadLetter
 */

export {};
