// What each browser test gets: a relay on a database of its own, a receiver, and a page that watches for errors.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

// Unlike `import`, `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

/** Long enough for a loaded machine. Only a failing test waits this long. */
const PATIENCE_MS = 60_000;

export function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args });
}

export async function eventually(what, condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `waited in vain until ${what}`);
    await sleep(20);
  }
}

/** Serves on loopback until the test ends, and returns the address. */
export async function serve(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** It gives an event the `status` and `answer` in its payload, unless that is a replay or the receiver is mended. */
async function startReceiver(t) {
  const receiver = { accepted: [], isMended: false };
  receiver.url = await serve(t, async (request, response) => {
    const { status, answer } = JSON.parse((await text(request)) || "{}");
    if (status && !receiver.isMended && !request.headers["outpour-replay"]) {
      return response.writeHead(status, { "retry-after": "3600" }).end(answer);
    }
    receiver.accepted.push(request.headers["webhook-id"]);
    response.writeHead(204).end();
  });
  return receiver;
}

async function startRelay(t, config) {
  const cwd = mkdtempSync(join(tmpdir(), "outpour-browser-"));
  writeFileSync(join(cwd, "outpour.toml"), config);
  const child = spawn(process.env.OUTPOUR, ["run", "--listen", "127.0.0.1:0"], { cwd, env: {} });
  const ended = once(child, "exit");
  const stop = () => (child.kill("SIGKILL"), ended);
  t.after(() => stop().then(() => rmSync(cwd, { recursive: true })));
  let log = "";
  createInterface(child.stderr).on("line", (line) => (log += `${line}\n`));
  await eventually("the relay listens", () => log.includes("listening on") || assert.equal(child.exitCode, null, log));
  return { url: /listening on (\S+)/.exec(log)[1], stop };
}

/** The relay has one destination, `billing`. `device` is passed to Playwright. */
export async function stage(t, browser, { settings = 'database = "outpour.db"', billing = "", device = {} } = {}) {
  const receiver = await startReceiver(t);
  const relay = await startRelay(t, `${settings}\n[destinations.billing]\nurl = "${receiver.url}"\n${billing}`);
  const page = await browser.newPage(device);
  page.setDefaultTimeout(PATIENCE_MS);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && errors.push(message.text()));
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])));

  /** An event may be given as its text. */
  async function publish(...events) {
    const body = events.map((event) => (typeof event === "string" ? event : JSON.stringify(event))).join("\n");
    return (await (await fetch(`${relay.url}/v1/events`, { method: "POST", body })).json()).ids;
  }
  const status = async () => (await (await fetch(`${relay.url}/v1/destinations`)).json()).destinations?.[0];
  const until = (wanted) =>
    eventually(JSON.stringify(wanted), async () => {
      const now = await status();
      return Object.entries(wanted).every(([field, value]) => now?.[field] === value);
    });
  return {
    page,
    relay,
    receiver,
    publish,
    status,
    until,
    visit: (view = "") => page.goto(`${relay.url}/#/${view}`),
    sees: (words) => page.getByText(words).first().waitFor(),
    button: (name, within = page) => within.getByRole("button", { name, exact: true }),
  };
}
