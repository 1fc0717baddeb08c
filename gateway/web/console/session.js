// The operator's token. It lasts as long as the tab, and never stays in the address bar.

import { byId, inputById } from "../common/dom.js";

const TOKEN = "hexhail.token";
const REFUSAL = "hexhail.refusal";

/** Takes the token out of a link such as `up` prints, and says whether there was one. */
export function takeTokenFromLink() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!linked) return false;
  sessionStorage.setItem(TOKEN, linked);
  history.replaceState(null, "", location.pathname);
  return true;
}

export function token() {
  return sessionStorage.getItem(TOKEN) ?? "";
}

/** Reloads the page, so that nothing which the token could see is left on it. */
export function signOut(refusal = "") {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.setItem(REFUSAL, refusal);
  location.reload();
}

export function askForToken() {
  const form = byId("sign-in");
  form.hidden = false;
  byId("refusal").textContent = sessionStorage.getItem(REFUSAL);
  sessionStorage.removeItem(REFUSAL);
  inputById("token").focus();
  form.onsubmit = (event) => {
    event.preventDefault();
    // A header can carry nothing else, and a paste often brings a line break along.
    sessionStorage.setItem(TOKEN, inputById("token").value.replace(/[^!-~]/g, ""));
    location.reload();
  };
}
