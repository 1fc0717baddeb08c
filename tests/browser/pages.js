// The console, `/docs` and the browser examples, as their users drive them.
// Run it as `node tests/browser/pages.js PATH_TO_HEXHAIL`.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { test } from "node:test";
import { browse, serve, until, up } from "./rig.js";

/** @import { Page } from "playwright-core" */

const HOSTILE = `<img src=x onerror="alert(1)"></b><b id=evil>`;
const PARIS = { lat: 48.8584, lng: 2.2945 };
/** On a busy machine, an unoptimised worker may be slow without being silent. */
const UNHURRIED = `
  nearby.deadline = "10s"
  dispatch.offer_ttl = "5m"
  dispatch.give_up_after = "5m"
  location.stale_after = "10m"
`;
const STEADY = `${UNHURRIED}\nring.dead_after = "30s"`;

/** @type {(page: Page, name: string) => Promise<void>} */
const press = (page, name) => page.getByRole("button", { name, exact: true }).first().click();
/** @type {(page: Page, name: string) => Promise<void>} */
const agree = (page, name) => page.getByRole("dialog").getByRole("button", { name }).click();
/** @type {(page: Page, text: string | RegExp, within?: string) => Promise<void>} */
const see = (page, text, within = "body") => page.locator(within).getByText(text).first().waitFor();

/**
 * How many pixels of the map have the colour of a free car.
 * @param {Page} page
 */
const freeCarPixels = (page) =>
  page
    .locator("#map > canvas")
    .last()
    .evaluate((/** @type {HTMLCanvasElement} */ canvas) => {
      const data =
        canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
      let found = 0;
      for (let n = 0; n < data.length; n += 4) {
        if (data[n] < 80 && data[n + 1] > 200 && data[n + 2] < 200 && data[n + 3] > 128) found++;
      }
      return found;
    });

test("the demo's console shows cars, books a ride, drains a worker and kills one", async (t) => {
  const cluster = await up(t, ["--demo"], `${UNHURRIED}\nring.dead_after = "6s"`);
  const { page, problems } = await browse(t, [cluster.http]);
  /** @type {string[]} */
  const exposed = [];
  page.on("request", (request) =>
    exposed.push(request.url().split("#")[0], request.headers().referer),
  );
  await page.goto(cluster.link);
  await see(page, "2,000", "#figures");
  assert.equal(page.url(), `${cluster.http}/console`);
  await until("cars on the map", async () => (await freeCarPixels(page)) > 3000);

  const map = page.locator("#map");
  await map.click({ position: { x: 440, y: 350 } });
  await see(page, /^demo-\d+$/, "#tab");
  await press(page, "Book a ride");
  await map.click({ position: { x: 450, y: 345 } });
  await see(page, "Completed", "#tab");
  await see(page, "Dropped off", ".timeline");
  const steps = /Requested.*Offered.*Accepted.*On the way.*At the pickup.*Picked up.*Dropped off/s;
  assert.match(await page.locator(".timeline").innerText(), steps);

  const row = (/** @type {string} */ name) => page.locator(`#ring tr[data-key=${name}]`);
  const rates = /^w2\s+3\d%\s+[1-9][\d,]*\s+[\d.,]+\s+[\d.,]+ [µm]s/;
  await until("w2's share, rates and latency", async () => rates.test(await row("w2").innerText()));
  const drivers = async () => {
    /** @type {{workers: {drivers: number}[]}} */
    const { workers } = await cluster.call("GET /v1/admin/ring");
    return workers.map((worker) => worker.drivers);
  };
  await press(page, "Remove w2");
  await see(page, "of 2,000 drivers move", "dialog");
  await agree(page, "Remove");
  await row("w2").getByText("Standby").waitFor();
  const [first, drained, third] = await drivers();
  assert.deepEqual([first + third, drained], [2000, 0]);
  await press(page, "Add w2");
  await agree(page, "Add");

  await press(page, "Kill w2");
  await row("w2").getByText("Dead").waitFor();
  await row("w2")
    .getByText(/^3\d%$/)
    .waitFor();
  await until("every car", async () => (await drivers()).reduce((a, b) => a + b) === 2000);

  assert.deepEqual(problems, []);
  assert.ok(![...exposed, cluster.log()].some((text) => text?.includes(cluster.ops)));
});

test("hostile names stay text, and the queues can be cleared", async (t) => {
  let isRefusing = true;
  const outside = await serve(t, (request, response) => {
    response.statusCode = isRefusing || request.url !== "/hook" ? 500 : 200;
    response.end(JSON.stringify({ error: { message: HOSTILE } }));
  });
  const config = `${STEADY}
    web = { tiles = "${outside}/{z}/{x}/{y}.png", tiles_credit = '${HOSTILE}' }
    payments = { vendor = "stripe", url = "${outside}", secret_key = "sk_test_1", tries = 1 }
    [[webhooks]]
    name = "crm"
    url = "${outside}/hook"
    secret = "whsec_${"A".repeat(32)}"
    events = ["trip_accepted", "trip_completed"]
    tries = 1`;
  const { call, issue, http, ops } = await up(t, ["--workers", "1"], config);
  const [driver, rider] = [await issue("driver", HOSTILE), await issue("rider", HOSTILE + "2")];
  await call("POST /v1/drivers/me/locations", PARIS, driver);
  await call("PUT /v1/me/profile", { name: HOSTILE, vehicle: HOSTILE }, driver);
  const quote = await call(
    "POST /v1/quotes",
    { pickup: PARIS, dropoff: { ...PARIS, lat: 48.86 } },
    rider,
  );
  const trip = await call("POST /v1/trips", { quote_id: quote.id, payment_method: "pm_1" }, rider);
  const offer = await until(
    "an offer",
    async () => (await call("GET /v1/drivers/me/offers", undefined, driver)).offers[0],
  );
  await call(`POST /v1/offers/${offer.id}/accept`, undefined, driver);

  const { page, problems } = await browse(t, [http, outside]);
  const tile = page.waitForResponse((response) => response.url().endsWith(".png"));
  await page.goto(`${http}/console#token=forged`);
  await see(page, /token/, "#refusal");
  await page.getByLabel("Token").fill(ops);
  await press(page, "Open the console");
  const seeHostile = async (/** @type {string} */ within) => {
    await see(page, HOSTILE, within);
    assert.equal(await page.locator("#evil, img[src=x]").count(), 0);
  };
  await seeHostile("#legend");
  await tile;
  await seeHostile("#tab");
  await page.locator("#tab .entry").click();
  await seeHostile(".facts");
  await seeHostile(".timeline");
  assert.equal(await page.getByRole("button", { name: "Kill" }).count(), 0);
  for (const step of ["arriving", "start", "complete"])
    await call(`POST /v1/trips/${trip.id}/${step}`, undefined, driver);

  await page.locator("#map").click();
  await page.locator("#tab .entry").click();
  await seeHostile("#tab");
  assert.equal(await page.getByRole("button", { name: "Book a ride" }).count(), 0);

  await page.getByRole("tab", { name: "Billing" }).click();
  await see(page, "Write off", "#tab");
  await seeHostile("#tab");
  await press(page, "Retry");
  await page.getByRole("dialog").getByRole("textbox").fill("pm_2");
  await agree(page, "Retry");
  const payment = () => call(`GET /v1/admin/payments/${trip.id}`);
  await until("the retry to fail", async () => {
    const { method, status } = await payment();
    return method === "pm_2" && status === "failed";
  });
  await press(page, "Write off");
  await agree(page, "Write off");
  await until("the write-off", async () => (await payment()).status === "written_off");
  await see(page, "No payment is waiting");

  await page.getByRole("tab", { name: "Dead letters 2" }).click();
  await press(page, "Discard");
  await agree(page, "Discard");
  await page.getByRole("tab", { name: "Dead letters 1" }).waitFor();
  isRefusing = false;
  await press(page, "Replay");
  await see(page, "No event has run out of tries");
  assert.deepEqual(problems, []);
});

test("the manual opens every call, and can try one", async (t) => {
  const { http, ops, call } = await up(t, ["--workers", "1"], STEADY);
  const { page, problems } = await browse(t, [http]);
  await page.goto(`${http}/docs`);
  await see(page, "List the nearest free drivers");
  const calls = Object.values((await call("GET /openapi.json")).paths).flatMap(Object.keys);
  await page
    .locator(".call")
    .evaluateAll((cards) => cards.forEach((card) => card.setAttribute("open", "")));
  await until(
    "a form for each call",
    async () => (await page.locator("form").count()) === calls.length,
  );

  await page.getByLabel("Token").first().fill(ops);
  await page.getByLabel("Filter").fill("/v1/nearby");
  await page.getByText("/v1/nearby").click();
  await see(page, "0 to 100000");
  await see(page, "with the role rider or fleet or ops");
  await page.getByLabel("lat", { exact: true }).fill("1");
  await page.getByLabel("lng", { exact: true }).fill("2");
  await press(page, "Send");
  await see(page, /200 OK.*"drivers": \[\]/s, "pre");
  assert.deepEqual(problems, []);
});

test("the examples ride together, from another origin", async (t) => {
  const site = await serve(t, async ({ url = "" }, response) => {
    response.setHeader("content-type", url.endsWith(".js") ? "text/javascript" : "text/html");
    response.end(
      await readFile(new URL(`../../examples/browser/${basename(url)}`, import.meta.url)),
    );
  });
  const { http, issue } = await up(
    t,
    ["--workers", "1"],
    `${STEADY}\nweb.cors_origins = ["${site}"]`,
  );
  const { context, problems } = await browse(t, [http, site]);
  await context.grantPermissions(["geolocation"]);
  await context.setGeolocation({ latitude: 52.521, longitude: 13.405, accuracy: 5 });
  const open = async (/** @type {string} */ role, /** @type {string} */ button) => {
    const page = await context.newPage();
    await page.goto(`${site}/${role}.html`);
    await page.getByLabel("Gateway").fill(http);
    await page.getByLabel("Token").fill(await issue(role, "someone-" + role));
    await press(page, button);
    return page;
  };
  const driver = await open("driver", "Go online");
  const rider = await open("rider", "Book");
  for (const step of ["accept", "arriving", "arrived", "start", "complete"])
    await press(driver, step);
  await see(rider, "trip: completed");
  await see(driver, "trip: completed");
  assert.deepEqual(problems, []);
});
