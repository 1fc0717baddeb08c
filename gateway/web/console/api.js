// Calls to the gateway that served the page.

import { signOut, token } from "./session.js";

const PATIENCE_MS = 15_000;

/**
 * @typedef {object} Extras
 * @property {Record<string, string | number | boolean>} [query]
 * @property {unknown} [body]
 * @property {Record<string, string>} [headers]
 */

/**
 * Gives the answer's JSON, or its text. A refusal is thrown, with its `detail` as the message.
 * @param {string} method
 * @param {string} path Without the first slash, since a proxy may serve us under a prefix.
 * @param {Extras} extras
 * @returns {Promise<any>}
 */
export async function call(method, path, { query = {}, body, headers } = {}) {
  const url = new URL(path, location.href);
  for (const [name, value] of Object.entries(query)) url.searchParams.set(name, String(value));
  const response = await fetch(url, {
    method,
    headers: { authorization: `Bearer ${token()}`, ...headers },
    body: JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch((cause) => {
    throw new Error("The gateway does not answer", { cause });
  });
  const isJson = response.headers.get("content-type")?.includes("json");
  const answer = await (isJson ? response.json() : response.text());
  if (response.ok) return answer;
  const detail = answer.detail ?? `The gateway answered ${response.status}`;
  if ([401, 403].includes(response.status) && !headers?.authorization && token()) signOut(detail);
  throw new Error(detail);
}

/**
 * @param {string} path
 * @param {Extras["query"]} [query]
 */
export const get = (path, query) => call("GET", path, { query });

/**
 * @param {string} path
 * @param {unknown} [body]
 * @param {Extras["query"]} [query]
 */
export const post = (path, body, query) => call("POST", path, { body, query });
