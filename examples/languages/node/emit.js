// Emits inside a PostgreSQL transaction, with pg. The argument is the database's URL.

import { randomUUID } from "node:crypto";
import process from "node:process";
import pg from "pg";

const DAY = 24 * 60 * 60 * 1000;

/**
 * @param {pg.Client} client One connection, not a pool, whose queries would each commit on their own.
 * @param {number} ticketId
 */
async function openTicket(client, ticketId) {
  await client.query("insert into tickets (id) values ($1)", [ticketId]);
  await client.query(
    "select outpour.emit('ticket.created', $1, key => $2, headers => $3, idempotency_key => $4)",
    [{ ticketId }, ticketId, { origin: "pg" }, randomUUID()],
  );
  await client.query(
    "select outpour.emit('ticket.overdue', $1, key => $2, deliver_at => $3)",
    [JSON.stringify({ ticketId }), randomUUID(), new Date(Date.now() + DAY)],
  );
}

const client = new pg.Client(process.argv[2]);
await client.connect();
try {
  await client.query("create table if not exists tickets (id bigint primary key)");
  await client.query("begin");
  await openTicket(client, 101);
  await client.query("commit");

  await client.query("begin");
  await openTicket(client, 102);
  await client.query("rollback"); // Nobody hears of ticket 102.
} finally {
  await client.end();
}
