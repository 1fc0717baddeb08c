// Starts the console.

import { byId, h, inputById, render } from "../common/dom.js";
import { get } from "./api.js";
import { drawHeader } from "./header.js";
import { drawLayers, drawLegend } from "./legend.js";
import { followLog } from "./log.js";
import { LiveMap } from "./map.js";
import { followPick, nearbyTab, pickAt } from "./nearby.js";
import { poll } from "./poll.js";
import { billingTab, followQueues, lettersTab, queues } from "./queues.js";
import { drawRing, followRing } from "./ring.js";
import { askForToken, signOut, takeTokenFromLink, token } from "./session.js";
import { change, state, watch } from "./state.js";
import { followTrips, tripsTab } from "./trips.js";

const CHECK_SETTINGS_EVERY_MS = 2000;
const TABS = [
  { name: "Trips", draw: tripsTab },
  { name: "Nearby", draw: nearbyTab },
  { name: "Billing", draw: billingTab, queue: queues.payments },
  { name: "Dead letters", draw: lettersTab, queue: queues.letters },
];

function drawTabs() {
  const buttons = TABS.map(({ name, queue }) =>
    h(
      "button",
      {
        role: "tab",
        "aria-selected": `${name === state.tab}`,
        onclick: () => change({ tab: name }),
      },
      name,
      queue?.badge(),
    ),
  );
  render(byId("tabs"), buttons);
  render(byId("tab"), TABS.find(({ name }) => name === state.tab)?.draw());
}

/** Everything that needs the settings. */
function open() {
  const map = new LiveMap(byId("map"), pickAt);
  const enter = (/** @type {string} */ market) => {
    const active = { trips: [], next_cursor: null };
    change({ market, active, frame: null, opened: null, pick: null });
    Object.values(queues).forEach((queue) => queue.clear());
    void map.showMarket();
  };
  enter(state.config.settings.markets[0].name);
  byId("market").onchange = () => enter(inputById("market").value);
  [drawRing, drawTabs, drawLayers, drawLegend, () => map.draw()].forEach(watch);
  map.follow();
  followRing();
  followLog();
  followTrips((points) => map.reveal(points));
  followPick();
  followQueues();
}

function start() {
  byId("console").hidden = false;
  byId("sign-out").onclick = () => signOut();
  watch(drawHeader);
  // Settings may carry megabytes of areas, so they are read only when a frame says they changed.
  const read = async () => {
    const isCurrent =
      (state.frame?.settings_version ?? state.config.version) === state.config.version;
    if (state.market && isCurrent) return {};
    return { setup: await get("v1/admin/console"), config: await get("v1/admin/config") };
  };
  poll("Settings", CHECK_SETTINGS_EVERY_MS, read, (news) => {
    change(news);
    if (!state.market) open();
  });
}

addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
takeTokenFromLink();
if (token()) start();
else askForToken();
