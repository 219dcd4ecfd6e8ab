"""Emits inside a SQLite transaction, with the standard library. The argument is the database's file."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import uuid4


def open_ticket(connection: sqlite3.Connection, ticket_id: int) -> None:
    data = json.dumps({"ticketId": ticket_id})
    connection.execute("insert into tickets (id) values (?)", [ticket_id])
    connection.execute(
        "insert into outpour_events (type, data, key, headers, idempotency_key) values ('ticket.created', ?, ?, ?, ?)",
        [data, ticket_id, json.dumps({"origin": "sqlite3"}), str(uuid4())],
    )
    connection.execute(
        "insert into outpour_events (type, data, key, deliver_at) values ('ticket.overdue', ?, ?, ?)",
        [data, str(uuid4()), (datetime.now(UTC) + timedelta(days=1)).isoformat()],
    )


with closing(sqlite3.connect(sys.argv[1], isolation_level=None)) as connection:
    connection.execute("create table if not exists tickets (id integer primary key)")
    connection.execute("begin immediate")
    open_ticket(connection, 101)
    connection.commit()

    connection.execute("begin immediate")
    open_ticket(connection, 102)
    connection.rollback()  # Nobody hears of ticket 102.
