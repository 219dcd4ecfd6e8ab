"""A great many scheduled events: what they cost while they wait, how late others are meanwhile, and how they go."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

from .loads import Load
from .programs import Daemon, Failure
from .rig import Rig, Row, expect
from .shapes import DRAIN, measure
from .steady import ease_off, idle_cost
from .stores import STORES, Mysql, Store

MONTH = 30 * 86_400
MOST_LATE_MS = 100


def as_text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def idle(rig: Rig, store: Store, relay: Daemon, step: str) -> None:
    def written() -> list[int]:
        return [path.stat().st_mtime_ns for path in (Path("bench.db"), Path("bench.db-wal")) if path.exists()]

    ease_off(rig)
    before, (own, database) = written(), idle_cost(rig, store, relay)
    rig.say(step, f"relay {own:.2%}, database {database:.2%} of a core")
    if written() != before:
        raise Failure("an idle relay wrote to SQLite")


def schedule(rig: Rig, store: Store, relay: Daemon, seconds_ahead: list[float]) -> None:
    """Returns once they have arrived. Each payload has its due time, so the receiver's delay is how late it is."""
    now, arrivals = time.time(), len(rig.receiver.delays()) + len(seconds_ahead)
    rows = ", ".join(f"""('bench', '"sent={now + ahead:.6f}"', '{as_text(now + ahead)}')""" for ahead in seconds_ahead)
    table = store.scheduled if isinstance(store, Mysql) else store.events
    store.sql(f"insert into {table} (type, data, deliver_at) values {rows}")
    relay.wait(f"{arrivals} arrivals", lambda: len(rig.receiver.delays()) >= arrivals, pause=0.1)


def lateness(rig: Rig, store: Store, relay: Daemon) -> None:
    """Twice one event for a relay that is at rest, and then a series."""
    schedule(rig, store, relay, [0.2])
    ease_off(rig)
    schedule(rig, store, relay, [0.2])
    schedule(rig, store, relay, [tenths / 10 for tenths in range(5, 25)])
    delays = rig.receiver.delays()
    rig.say(f"{len(delays)} more", f"late by {min(delays):.0f} to {max(delays):.0f} ms")
    if not all(0 <= delay <= MOST_LATE_MS for delay in delays):
        rig.fail(f"an event was early, or more than {MOST_LATE_MS} ms late")


def many(rig: Rig, store: Store) -> None:
    events = rig.sized(1e6)
    rig.fresh(store)
    rig.configure("/stamped", destinations=1, top="retention = '1s'")
    with rig.relay() as relay:
        idle(rig, store, relay, "idle with none")

    Load(events, 200, deliver_at=as_text(time.time() + MONTH)).write("events.jsonl")
    measure(rig, store, "publish", events, "publish", "events.jsonl")
    os.remove("events.jsonl")
    store.settle()
    with rig.relay() as relay:
        idle(rig, store, relay, f"idle with {events:,}")
        lateness(rig, store, relay)

    unchecked = ["/*M! set check_constraint_checks = 0 */"] * isinstance(store, Mysql)
    store.sql(*unchecked, f"update {store.scheduled} set due = 1")
    store.settle()
    rig.configure("stdout", destinations=1)
    expect("events arrived", measure(rig, store, "all due together", events, *DRAIN).relay.lines, events)


def on(kind: type[Store]) -> Row:
    return lambda rig: many(rig, kind())


ROWS = {f"schedule/{name}": on(kind) for name, kind in STORES.items()}
