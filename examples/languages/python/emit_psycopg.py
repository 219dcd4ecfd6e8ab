"""Emits inside a PostgreSQL transaction, with psycopg 3. The argument is the database's URL."""

import sys
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import psycopg
from psycopg.types.json import Jsonb


def open_ticket(connection: psycopg.Connection, ticket_id: int) -> None:
    connection.execute("insert into tickets (id) values (%s)", [ticket_id])
    connection.execute(
        "select outpour.emit('ticket.created', %s, key => %s, headers => %s, idempotency_key => %s)",
        [Jsonb({"ticketId": ticket_id}), ticket_id, Jsonb({"origin": "psycopg"}), str(uuid4())],
    )
    connection.execute(
        "select outpour.emit('ticket.overdue', %s, key => %s, deliver_at => %s)",
        [f'{{"ticketId": {ticket_id}}}', uuid4(), datetime.now(UTC) + timedelta(days=1)],
    )


with psycopg.connect(sys.argv[1], autocommit=True) as connection:
    connection.execute("create table if not exists tickets (id bigint primary key)")
    with connection.transaction():
        open_ticket(connection, 101)
    with connection.transaction():
        open_ticket(connection, 102)
        raise psycopg.Rollback  # Nobody hears of ticket 102.
