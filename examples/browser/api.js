// What both examples share: the gateway's address and token come from the page's form.

/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} text */
export function say(text) {
  field("log").append(`${text}\n`);
}

/** @param {() => Promise<unknown>} work Runs when the form is sent. */
export function onSubmit(work) {
  document.forms[0].onsubmit = (event) => {
    event.preventDefault();
    work().catch(say);
  };
}

/**
 * @param {string} path
 * @param {unknown} [body]
 * @param {Record<string, string>} [headers]
 */
export async function post(path, body, headers) {
  const response = await fetch(new URL(path, field("gateway").value), {
    method: "POST",
    headers: { authorization: `Bearer ${field("token").value}`, ...headers },
    body: JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/**
 * A browser can set no header on a stream, so a stream's address carries a short-lived ticket.
 * @param {string} path
 */
export async function streamUrl(path) {
  const { ticket } = await post("/v1/tickets");
  return new URL(`${path}?ticket=${ticket}`, field("gateway").value).href;
}
