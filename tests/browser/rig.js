// A running `hexhail up`, and a headless Chromium to point at it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */

/** For anything that takes a moment on an idle machine. */
export const PATIENCE_MS = 120_000;
const BINARY = process.argv[2];

/**
 * Starts a cluster that lasts as long as the test.
 * @param {TestContext} t
 * @param {string[]} flags
 * @param {string} config TOML.
 */
export async function up(t, flags, config) {
  const dir = await mkdtemp(join(tmpdir(), "hexhail-"));
  await writeFile(join(dir, "hexhail.toml"), config);
  const ports = ["--http", "127.0.0.1:0", "--quic", "127.0.0.1:0"];
  const child = spawn(BINARY, ["up", "--json", "--dir", dir, ...ports, ...flags]);
  const ended = once(child, "close");
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  t.after(async () => {
    child.kill("SIGKILL");
    await ended;
    await rm(dir, { recursive: true });
  });
  const failed = ended.then(() => Promise.reject(new Error(`hexhail up ended: ${log}`)));
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), failed]);
  /** @type {{http: string, console: string}} */
  const { http, console: printed } = JSON.parse(line);
  assert.equal(printed.includes("#token="), flags.includes("--demo"));
  const mint = ["token", "--dir", dir, "--role", "ops", "--sub", "console"];
  const ops = printed.split("#token=")[1] ?? execFileSync(BINARY, mint).toString().trim();
  const link = `${http}/console#token=${ops}`;

  /**
   * @param {string} route As `GET /v1/trips`.
   * @param {unknown} [body]
   * @returns {Promise<any>}
   */
  const call = async (route, body, token = ops) => {
    const [method, path] = route.split(" ");
    const headers = { authorization: `Bearer ${token}`, "idempotency-key": crypto.randomUUID() };
    const response = await fetch(http + path, { method, headers, body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${route}: ${await response.text()}`);
    return response.status === 204 ? null : response.json();
  };
  /** @type {(role: string, sub: string) => Promise<string>} */
  const issue = async (role, sub) => (await call("POST /v1/admin/tokens", { role, sub })).token;
  return { http, link, ops, call, issue, log: () => log };
}

/**
 * Serves on a free loopback port for as long as the test lasts, and gives the origin.
 * @param {TestContext} t
 * @param {import("node:http").RequestListener} answer
 */
export async function serve(t, answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

/**
 * `problems` gathers script errors, breaches of a page's policy, and calls to other `origins`.
 * @param {TestContext} t
 * @param {string[]} origins
 */
export async function browse(t, origins) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], {
    encoding: "utf8",
  }).trim();
  const browser = await chromium.launch({ executablePath });
  t.after(() => browser.close());
  // With no animation, the pages cost a busy machine far less.
  const viewport = { width: 1280, height: 800 };
  const context = await browser.newContext({ viewport, reducedMotion: "reduce", locale: "en-US" });
  context.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const problems = [];
  context.on("weberror", (failure) => problems.push(String(failure.error().stack)));
  context.on("console", (message) => {
    if (/Content.Security.Policy/i.test(message.text())) problems.push(message.text());
  });
  await context.route(
    (url) => !origins.includes(url.origin),
    (route) => {
      problems.push(`a request for ${route.request().url()}`);
      return route.abort();
    },
  );
  return { context, page: await context.newPage(), problems };
}

/**
 * Waits until `look` finds something.
 * @template T
 * @param {string} what
 * @param {() => Promise<T>} look
 */
export async function until(what, look) {
  for (const end = Date.now() + PATIENCE_MS; Date.now() < end;) {
    const found = await look();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  throw new Error(`waited too long for ${what}`);
}
