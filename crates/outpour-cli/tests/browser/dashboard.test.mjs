// The dashboard as an operator uses it, in Chromium.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { eventually, launch, serve, stage } from "./stage.mjs";

const browser = await launch();
after(() => browser.close());

const rejected = (key, status = 422) => ({ type: "order.paid", key, data: { status, answer: `no tax for ${key}` } });
const stuck = (key) => ({ type: "order.placed", key, data: { status: 503, answer: "try later" } });
const fine = (key) => ({ type: "order.shipped", key });

test("with the keyboard alone, an order's event is found, explained and sent again", async (t) => {
  const { page, receiver, publish, until, visit, sees, button } = await stage(t, browser);
  const [id] = await publish(rejected(1234), fine(1234), fine(99));
  await until({ dead: 1, pending: 0 });
  async function tabToAndPress(target) {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((it) => it === document.activeElement)); presses++) {
      assert.ok(presses < 20, `Tab never reaches ${target}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  }

  await visit();
  await page.keyboard.type("/1234\n");
  await sees("2 events, newest first");
  await tabToAndPress(page.getByRole("link", { name: "order.paid" }));
  await sees("It was given up");
  await page.reload();
  await sees("HTTP 422 Unprocessable Entity: no tax for 1234");
  await sees('"status": 422');

  await tabToAndPress(button("Replay"));
  await sees("Of 1 key, 1 has moved on since");
  await page.keyboard.press("Escape");
  // The focus comes back, and outlasts the redrawing.
  for (let redraws = 0; redraws < 2; redraws++) await page.waitForResponse(/payload=false/);
  await page.keyboard.press("Enter");
  await tabToAndPress(button("Replay", page.getByRole("dialog")));
  await sees("Replayed 1 dead letter to billing.");
  await sees("The destination has accepted it");
  await tabToAndPress(button("Send again"));
  await tabToAndPress(button("Replay", page.getByRole("dialog", { name: "Replay 1 event to billing?" })));
  await eventually("it has arrived twice", () => receiver.accepted.filter((it) => it === id).length === 2);

  await page.keyboard.type(`/${id}\n`);
  await sees("1 event");
  await page.keyboard.type("/4321\n");
  await sees("There is no such event");
});

test("the overview shows retries, and retries, pauses and resumes", async (t) => {
  const { page, receiver, publish, until, visit, sees, button } = await stage(t, browser);
  await publish(stuck(7), fine(8));
  await visit();
  await page.getByRole("row", { name: /order.placed 7 billing HTTP 503 .*try later 1 in \d+ min/ }).waitFor();
  await sees("/s delivered");
  receiver.isMended = true;
  await button("Retry now").click();
  await sees("Trying 1 event at billing now.");
  await sees("Nothing is being retried");

  for (const [verb, state] of [
    ["Pause", "paused"],
    ["Resume", "running"],
  ]) {
    await button(verb).click();
    await button(verb, page.getByRole("dialog")).click();
    await sees(`${verb}d billing.`);
    await page.getByRole("article", { name: "billing" }).getByText(state, { exact: true }).waitFor();
    await until({ state });
  }
});

test("dead letters are grouped, read, paged, replayed, and purged as far as was confirmed", async (t) => {
  const { page, publish, until, status, visit, sees, button } = await stage(t, browser);
  await publish(...Array.from({ length: 52 }, (_, key) => rejected(key)));
  await until({ dead: 52 });
  await publish('{"type": "big", "data": {"status": 400, "account": 12345678901234567890}}');
  await until({ dead: 53 });
  await visit("dead-letters");
  await button("Details").first().click();
  await sees('"account": 12345678901234567890');
  await page.getByRole("link", { name: "Older" }).click();
  await eventually("the last three show", async () => (await button("Details").count()) === 3);

  await button("Replay", page.getByRole("row", { name: /^HTTP 422/ })).click();
  await sees("Of 52 keys, none has moved on since");
  await button("Replay", page.getByRole("dialog", { name: "Replay 52 dead letters to billing?" })).click();
  await sees("Replayed 52 dead letters to billing.");
  await until({ dead: 1, delivered: 52 });

  await button("Purge all").click();
  await sees("Purge 1 dead letter?");
  await publish(rejected("latecomer"));
  await until({ dead: 2 });
  await button("Purge", page.getByRole("dialog")).click();
  await sees("Purged 1 dead letter.");
  assert.equal((await status()).dead, 1);
});

test("a long search shows its progress, and is cancelled and taken up again", async (t) => {
  const { page, publish, visit, sees, button } = await stage(t, browser);
  await publish(fine(5));
  // As on a large log: a first step that finds nothing, and a second that takes its time.
  await page.route(/v1\/events\?.*from=/, () => {}, { times: 1 });
  await page.route(/v1\/events\?/, (route) => route.fulfill({ json: { events: [], scheduled: [], next: "9:", progress: 0.4 } }), {
    times: 1,
  });
  const second = page.waitForRequest(/from=/);
  await visit("events?q=5");
  await second;
  await sees("Searching: 40% of the log");
  await button("Cancel").click();
  await button("Search further").click();
  await sees("1 event, newest first");
});

test("on a phone, markup and escapes are shown as text and nothing scrolls sideways", async (t) => {
  const device = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true, colorScheme: "dark" };
  const { page, publish, until, visit, sees, button } = await stage(t, browser, { device });
  const markup = (place) => `<img src=x onerror=alert(1)>${place}${"W".repeat(120)}`;
  const hostile = (status) => ({
    type: markup("type"),
    key: `\u001b[2J\u202e${markup("key")}${status}`,
    tenant: markup("tenant"),
    headers: { note: markup("header") },
    data: { status, answer: `${markup("answer")}\u001b[31m`, note: `\u009b2J${markup("payload")}` },
  });
  const [id] = await publish(hostile(422), hostile(503));
  await until({ dead: 1, retrying: 1 });

  const everywhere = [markup("type"), `\\u001b[2J\\u202e${markup("key")}`, markup("tenant"), markup("answer")];
  const inFull = [...everywhere, `\\u009b2J${markup("payload")}`, markup("header")];
  for (const [view, texts] of [
    ["", everywhere],
    ["events", everywhere],
    [`event?id=${id}`, inFull],
    ["dead-letters", inFull],
  ]) {
    await page.goto("about:blank");
    await visit(view);
    if (view === "dead-letters") await button("Details").tap();
    for (const text of texts) await sees(text);
    assert.equal(await page.locator("main img").count(), 0, view);
    assert.doesNotMatch(await page.locator("main").textContent(), /(?!\n)\p{Cc}|\u202e/u, view);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, view);
  }
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>")),
    /TrustedHTML/,
  );
});

test("it asks for the token until it gets the right one, and keeps that over a reload", async (t) => {
  const { page, visit, sees } = await stage(t, browser, {
    settings: 'database = "outpour.db"\ntoken = "right"\npublish_token = "publisher"',
  });
  await visit();
  await sees("This relay needs its token");
  for (const [token, outcome] of [
    ["wrong", "not a token"],
    ["publisher", "can only publish"],
    ["right", "billing"],
  ]) {
    await page.keyboard.type(`${token}\n`);
    await sees(outcome);
  }
  await page.reload();
  await sees("billing");
  assert.ok(!page.url().includes("right"));
});

test("it says when the database or the relay is away", async (t) => {
  const { page, relay, visit, sees } = await stage(t, browser);
  await visit();
  await sees("billing");
  const problem = { status: 503, contentType: "application/problem+json", body: '{"detail": "no answer"}' };
  await page.route(/v1\//, (route) => route.fulfill(problem));
  await sees("The database is away");
  await page.unrouteAll();
  await page.getByText("is away").waitFor({ state: "detached" });
  await relay.stop();
  await sees("The relay is away");
});

test("while a source is away it says so, and the others can be searched", async (t) => {
  const settings = 'sources.acme.database = "acme.db"\nsources.away.database = "missing/away.db"';
  const { page, publish, until, visit, sees } = await stage(t, browser, { settings, billing: 'tenants = ["*"]' });
  await until({ state: "running" });
  await publish({ ...fine(1), tenant: "acme" });
  await visit("events");
  await sees("The source away is left out");
  await page.getByLabel("Source").fill("acme");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "order.shipped" }).click();
  await sees("The destination has accepted it");
});

test("a page of another origin can neither read nor post", async (t) => {
  const { page, relay, publish, until, status } = await stage(t, browser);
  await publish(rejected(1));
  await until({ dead: 1 });
  const other = await serve(t, (_, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end("<p>Hello"),
  );
  const purge = `${relay.url}/v1/dead-letters/purge?all=true`;
  // Another port is the same site; another name is not.
  for (const origin of [other, other.replace("127.0.0.1", "localhost")]) {
    await page.goto(origin);
    await assert.rejects(
      page.evaluate((url) => fetch(`${url}/v1/dead-letters`), relay.url),
      /Failed to fetch/,
    );
    await page.evaluate((url) => fetch(url, { method: "POST", mode: "no-cors" }).catch(() => {}), purge);
    const answer = page.waitForResponse(purge);
    await page.evaluate((action) => {
      document.body.appendChild(Object.assign(document.createElement("form"), { method: "post", action })).submit();
    }, purge);
    assert.equal((await answer).status(), 403);
    await page.waitForURL(purge);
  }
  assert.equal((await status()).dead, 1);
});
