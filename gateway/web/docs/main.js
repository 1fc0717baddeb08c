// The API's manual: every call in this gateway's OpenAPI file.

import { byId, h, inputById } from "../common/dom.js";
import { Schemas, prose } from "./schema.js";
import { trial } from "./trial.js";

/** @import { Schema } from "./schema.js" */
/**
 * @typedef {{description?: string, content?: Record<string, {schema?: Schema, example?: unknown}>, headers?: Record<string, {schema: Schema}>}} Message
 * @typedef {object} Call
 * @property {string} method
 * @property {string} path
 * @property {string} summary
 * @property {string} [description]
 * @property {string[]} tags
 * @property {string[]} [roles] None if it needs no token.
 * @property {{name: string, in: string, required?: boolean, schema: Schema}[]} [parameters]
 * @property {Message} [requestBody]
 * @property {Record<string, Message>} responses
 */

/** What an app's author needs comes first. */
const TAGS = [
  "positions",
  "trips",
  "offers",
  "holds",
  "bookings",
  "gbfs",
  "service",
  "admin",
  "console",
];
/** @type {Record<string, string>} */
const TINTS = { GET: "var(--info)", POST: "var(--good)", DELETE: "var(--bad)" };

const file = await (await fetch("openapi.json")).json();
const schemas = new Schemas(file.components.schemas);
/** @type {Call[]} */
const calls = Object.entries(file.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, call]) => ({
    ...call,
    path,
    roles: call["x-roles"],
    method: method.toUpperCase(),
  })),
);

/** @param {Message} [message] */
const bodyOf = (message) => Object.values(message?.content ?? {})[0];

/** @param {Message} message */
function partsOf(message) {
  const headers = Object.entries(message.headers ?? {}).map(([name, header]) =>
    schemas.field({ name, ...header }),
  );
  return [
    headers.length > 0 && h("ul.fields", {}, headers),
    schemas.parts(bodyOf(message)?.schema ?? {}),
  ];
}

/** @param {[status: string, answer: Message]} entry */
function answer([status, message]) {
  const isGood = Number(status) < 400;
  const chip = h("span.chip", { tint: isGood ? "var(--good)" : "var(--bad)" }, status);
  const line = h("summary", {}, chip, " ", prose(message.description));
  return h("details.answer", { open: isGood }, line, partsOf(message));
}

/** @param {Call} call */
function details(call) {
  const { description, roles, parameters = [], requestBody, responses } = call;
  const body = bodyOf(requestBody);
  const token = roles ? `a bearer token with the role ${roles.join(" or ")}` : "no token";
  return h(
    "div",
    {},
    h("p.dim", {}, prose(`${description ?? ""} It needs ${token}.`)),
    parameters.length > 0 && [
      h("h3.label", {}, "Parameters"),
      h(
        "ul.fields",
        {},
        parameters.map((parameter) => schemas.field(parameter)),
      ),
    ],
    requestBody && [
      h("h3.label", {}, "Body"),
      h("p.dim", {}, prose(requestBody.description)),
      ...partsOf(requestBody),
    ],
    h("h3.label", {}, "Answers"),
    Object.entries(responses).map(answer),
    h("h3.label", {}, "Try it"),
    trial(call, body && (body.example ?? schemas.example(body.schema ?? {}))),
  );
}

/** @param {Call} call */
function card(call) {
  const { method, path, summary } = call;
  const chip = h("span.chip", { tint: TINTS[method] ?? "var(--warn)" }, method);
  const head = h(
    "summary.row",
    {},
    chip,
    h("code.grow", {}, path),
    h("span.dim", {}, prose(summary)),
  );
  const card = h("details.call", {}, head);
  card.addEventListener("toggle", () => card.append(details(call)), { once: true });
  return card;
}

function show() {
  const sought = inputById("filter").value.trim().toLowerCase();
  const found = calls.filter(({ method, path, summary }) =>
    `${method} ${path} ${summary}`.toLowerCase().includes(sought),
  );
  const groups = [...new Set(calls.map((call) => call.tags[0]))]
    .sort((a, b) => TAGS.indexOf(a) - TAGS.indexOf(b))
    .map((tag) => ({ tag, calls: found.filter((call) => call.tags[0] === tag) }))
    .filter(({ calls }) => calls.length);
  byId("contents").replaceChildren(
    ...groups.map(({ tag, calls }) =>
      h("a", { href: `#tag-${tag}` }, tag, h("span.chip", {}, `${calls.length}`)),
    ),
  );
  byId("calls").replaceChildren(
    h("p.dim", {}, `${file.info.description} Version ${file.info.version}.`),
    ...groups.map(({ tag, calls }) =>
      h("section", {}, h("h2", { id: `tag-${tag}` }, tag), calls.map(card)),
    ),
  );
}

byId("filter").oninput = show;
show();
