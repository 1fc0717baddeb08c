// A driver's app: it streams the device's position, takes offers, and steps through each trip.

import { field, onSubmit, post, say, streamUrl } from "./api.js";

/** @type {Record<string, string>} The step that follows each status of a trip. */
const NEXT = {
  accepted: "arriving",
  arriving: "arrived",
  arrived: "start",
  in_progress: "complete",
};

/** @type {{lat: number, lng: number, heading: number | null, accuracy_m: number} | undefined} */
let fix;
/** @type {WebSocket | undefined} */
let socket;
let pinger = 0;

function ping() {
  if (fix && socket?.readyState === WebSocket.OPEN)
    socket.send(JSON.stringify({ type: "ping", ...fix }));
}

/** Shows the one thing that the driver can do next, or with no arguments, nothing. */
function propose(text = "", path = "") {
  const onclick = () => post(path).catch(say);
  Object.assign(field("next"), { hidden: !text, textContent: text, onclick });
}

/** @param {MessageEvent<string>} event */
function hear({ data }) {
  const message = JSON.parse(data);
  switch (message.type) {
    case "cadence":
      clearInterval(pinger);
      pinger = window.setInterval(ping, message.interval_ms);
      return ping();
    case "ping_now":
      return ping();
    case "offer":
      return propose("accept", `/v1/offers/${message.id}/accept`);
    case "offer_gone":
      return propose();
    case "trip":
      say(`trip: ${message.status}`);
      return propose(NEXT[message.status], `/v1/trips/${message.id}/${NEXT[message.status]}`);
    case "welcome":
      return say("online");
    case "rejected":
    case "error":
      return say(message.reason ?? message.detail);
  }
}

async function connect() {
  propose();
  socket = new WebSocket((await streamUrl("/v1/drivers/me/stream")).replace(/^http/, "ws"));
  socket.onmessage = hear;
  socket.onclose = reconnect;
}

/** With jitter, so that a gateway's drivers do not all come back at once. */
function reconnect() {
  say("reconnecting");
  setTimeout(() => connect().catch(reconnect), 1000 + 3000 * Math.random());
}

onSubmit(async () => {
  await connect();
  document.forms[0].hidden = true;
  navigator.geolocation.watchPosition(
    ({ coords: { latitude, longitude, heading, accuracy } }) => {
      const isFirst = !fix;
      fix = { lat: latitude, lng: longitude, heading, accuracy_m: accuracy };
      if (isFirst) ping();
    },
    (error) => say(error.message),
    { enableHighAccuracy: true },
  );
});
