// Asking before an action, and saying how it went.

import { byId, h } from "../common/dom.js";
import { FREE, SURGE } from "./palette.js";

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {string} text */
export function notify(text, tint = FREE) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.style.setProperty("--tint", tint);
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => (notice.hidden = true), NOTICE_MS);
}

/**
 * A click handler that tells the operator if `work` fails.
 * @param {() => Promise<unknown>} work
 */
export const action = (work) => () => work().catch((error) => notify(error.message, SURGE));

/**
 * @param {string} question
 * @param {string} verb On the button that agrees.
 * @param {import("../common/dom.js").Child[]} details
 * @returns {Promise<boolean>}
 */
export function agreed(question, verb, ...details) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  dialog.returnValue = "";
  dialog.replaceChildren(
    h("h2", {}, question),
    h("div.dim", {}, details),
    h(
      "div.row",
      {},
      h("button", { onclick: () => dialog.close() }, "Back"),
      h("button.primary", { onclick: () => dialog.close(verb) }, verb),
    ),
  );
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === verb)));
}
