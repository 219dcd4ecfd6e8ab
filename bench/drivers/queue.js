// Runs one of the Node libraries as a relay that keeps each key's order, with the best settings found on two cores.
// Usage: node queue.js LIBRARY DATABASE [URL]. Without a URL, it creates the library's tables.
import console from "node:console";
import process from "node:process";
import { URL } from "node:url";
import { Pool } from "undici";

/** @typedef {(payload: unknown) => Promise<void>} Deliver */

const [library, connectionString, url] = process.argv.slice(2);

/**
 * @param {URL} target
 * @returns {Deliver}
 */
function webhook({ origin, pathname }) {
  const connections = new Pool(origin, { connections: 64 });
  const request = { method: "POST", path: pathname, headers: { "content-type": "application/json" } };
  // `dispatch` costs less than `request` or `fetch`.
  return (payload) =>
    new Promise((done, failed) => {
      connections.dispatch(
        { ...request, body: JSON.stringify(payload) },
        {
          onRequestStart: () => {},
          onResponseStart: (_, status) => (status < 300 ? done() : failed(new Error(`answered ${status}`))),
          onResponseData: () => {},
          onResponseEnd: () => {},
          onResponseError: (_, error) => failed(error),
        },
      );
    });
}

/** @param {Deliver | undefined} deliver */
async function graphileWorker(deliver) {
  const graphile = await import("graphile-worker");
  // Otherwise it logs every job.
  const logger = new graphile.Logger(() => (level, text) => level === "error" && console.error(text));
  if (!deliver) return graphile.runMigrations({ connectionString, logger });
  const worker = {
    connectionString,
    concurrentJobs: 64,
    maxPoolSize: 25,
    pollInterval: 50,
    localQueue: { size: 500 },
    completeJobBatchDelay: 2,
    failJobBatchDelay: 0,
  };
  await graphile.run({ logger, noHandleSignals: true, taskList: { deliver }, preset: { worker } });
}

/** @param {Deliver | undefined} deliver */
async function pgBoss(deliver) {
  const { PgBoss } = await import("pg-boss");
  const options = { connectionString, schedule: false, useListenNotify: true, openTelemetry: { enabled: false } };
  const boss = await new PgBoss(options).on("error", console.error).start();
  if (!deliver) {
    await boss.createQueue("bench", { policy: "key_strict_fifo", notify: true });
    return boss.stop();
  }
  const polling = { pollingIntervalSeconds: 0.5, notifyPollingIntervalSeconds: 0.5, burstWhenBatchFull: true };
  // No two jobs of a batch have the same key.
  await boss.work("bench", { ...polling, batchSize: 1000, localConcurrency: 1 }, async (batch) => {
    await Promise.all(batch.map(({ data }) => deliver(data)));
  });
}

/** @param {Deliver | undefined} deliver */
async function pgTransactionalOutbox(deliver) {
  const { default: outbox } = await import("pg-transactional-outbox");
  const name = "outbox";
  if (!deliver) {
    const { default: pg } = await import("pg");
    const { dropAndCreateTable, setupReplicationCore, setupReplicationSlot } = outbox.DatabaseSetup;
    const database = new pg.Pool({ connectionString });
    const place = { database: "", schema: "public", table: name, publication: name, replicationSlot: name };
    for (const sql of [dropAndCreateTable, setupReplicationCore, setupReplicationSlot]) {
      await database.query(sql({ ...place, outboxOrInbox: name, listenerRole: "postgres" }));
    }
    return database.end();
  }
  const settings = {
    dbSchema: "public",
    dbTable: name,
    dbPublication: name,
    dbReplicationSlot: name,
    // An outbox needs neither, and they cost time.
    enableMaxAttemptsProtection: false,
    enablePoisonousMessageProtection: false,
  };
  const database = { connectionString, max: 10 };
  outbox.initializeReplicationMessageListener(
    { outboxOrInbox: name, dbListenerConfig: database, dbHandlerConfig: database, settings },
    { handle: ({ payload }) => deliver(payload) },
    Object.assign(outbox.getDefaultLogger(), { level: "warn" }),
    { concurrencyStrategy: outbox.createReplicationSegmentMutexConcurrencyController() },
  );
}

/** @type {Record<string, (deliver: Deliver | undefined) => Promise<void>>} */
const libraries = {
  "graphile-worker": graphileWorker,
  "pg-boss": pgBoss,
  "pg-transactional-outbox": pgTransactionalOutbox,
};
await libraries[library](url ? webhook(new URL(url)) : undefined);
