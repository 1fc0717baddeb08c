// A form that makes one call to this gateway, and shows the answer.

import { h, inputById } from "../common/dom.js";

/** @import { Call } from "./main.js" */

/** A stream never ends by itself. */
const PATIENCE_MS = 15_000;

/**
 * @param {Call} call
 * @param {FormData} given
 * @param {Element} shown
 */
async function send({ method, path, parameters = [] }, given, shown) {
  const token = inputById("token").value.trim();
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const query = new URLSearchParams();
  for (const { name, in: place } of parameters) {
    const value = String(given.get(name));
    if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(value));
    else if (value) (place === "header" ? headers : query).set(name, value);
  }
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`.${path}?${query}`, {
    method,
    headers,
    signal,
    body: given.get("$body"),
  });
  shown.textContent = `${response.status} ${response.statusText}\n`;
  if (response.headers.get("content-type")?.includes("json")) {
    return shown.append(JSON.stringify(await response.json(), null, 2));
  }
  const showing = new WritableStream({ write: (text) => shown.append(text) });
  await response.body?.pipeThrough(new TextDecoderStream()).pipeTo(showing);
}

/**
 * @param {Call} call
 * @param {unknown} body An example, if the call takes one.
 */
export function trial(call, body) {
  const shown = h("pre", { role: "status" });
  const inputs = (call.parameters ?? []).map(({ name, required }) =>
    h("label", {}, h("code", {}, name), h("input", { name, required, autocomplete: "off" })),
  );
  const text = JSON.stringify(body, null, 2);
  const editor =
    text &&
    h("textarea", { name: "$body", "aria-label": "Body", rows: text.split("\n").length }, text);
  const form = /** @type {HTMLFormElement} */ (
    h("form", {}, inputs, editor, h("button.primary", {}, "Send"), shown)
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    shown.textContent = "";
    send(call, new FormData(form), shown).catch((error) => shown.append(`\n${error.message}`));
  };
  return form;
}
