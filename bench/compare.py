"""Outpour beside other relays on the same work, and beside `wrk` as the limit of the wire."""

import time
from collections.abc import Callable
from functools import partial

from . import recording
from .peers import Relay, relays
from .programs import Daemon, Failure, Shortfall, Word
from .rig import Rig, Row, expect
from .steady import Traffic
from .stores import INVOICE, Postgres
from .wrk import post

NAMES = ("outpour", "outpour-sqlite", "debezium", "graphile-worker", "pg-boss", "pg-transactional-outbox")
OTHERS = NAMES[2:]
# Of the rows that have run: a figure's name, then a relay's.
figures: dict[str, dict[str, float]] = {"rate": {}, "mib": {}, "p99": {}}


def prepare(rig: Rig, relay: Relay, path: str) -> list[Word]:
    rig.fresh(relay.store, migrate=False)
    if isinstance(relay.store, Postgres) and relay.store.sql("show wal_level") != "logical":
        raise Failure("this PostgreSQL lacks the settings in bench/postgresql.conf; let scripts/bench start it")
    command = relay.prepare(rig, rig.receiver.url + path)
    relay.store.settle()
    return command


def drain(rig: Rig, name: str, relay: Relay) -> None:
    """Timed at nginx, from the first request to the last."""
    command, events = prepare(rig, relay, "/"), rig.sized(relay.backlog, 100)
    relay.store.record(relay.emit_many or relay.emit, events // 100, 100)
    relay.store.settle()
    earlier, written = rig.receiver.requests(), relay.store.wal()

    def arrived() -> int:
        return rig.receiver.requests() - earlier

    with Daemon(*command) as daemon:
        daemon.wait("the first event", arrived)
        started, first = time.monotonic(), arrived()
        daemon.wait(f"{events:,} events", lambda: arrived() >= events)
        rate = (events - first) / (time.monotonic() - started)
        time.sleep(1)  # for it to record its last deliveries
        mib = daemon.mib()
    expect("requests arrived", arrived(), events)
    figures["rate"][name], figures["mib"][name] = rate, mib
    cost = f" {(relay.store.wal() - written) / events:7,.1f} B of WAL an event" if written else ""
    rig.say("", f"{rate:9,.0f} events/s {mib:4.0f} MiB{cost}")


def wire(rig: Rig) -> None:
    body = INVOICE.replace("$", f"{time.time():.6f}")
    figures["rate"]["wrk"] = post(f"{rig.receiver.url}/", body, 64, rig.sized(5)).rate
    rig.say("", f"{figures['rate']['wrk']:9,.0f} events/s")


def latency(rig: Rig, name: str, relay: Relay) -> None:
    with Daemon(*prepare(rig, relay, "/stamped")) as daemon:
        # The first ends once the relay is up, and the second warms it.
        for seconds in (0, 3, 15):
            delay = Traffic(200).follow(rig, relay.store, daemon, seconds, relay.emit)
    figures["p99"][name] = delay.p99
    rig.say("", str(delay))


def producer(rig: Rig, name: str, relay: Relay) -> None:
    prepare(rig, relay, "/")
    recording.create_tables(relay.store)
    rates = recording.race(relay.store, {"plain": recording.PLAIN, name: relay.emit}, rig.sized(24_000, 8))
    rig.say("", f"{rates[name]:9,.0f} events/s {rates[name] / rates['plain']:5.0%} of a plain INSERT")


def ratios(rig: Rig) -> None:
    """Of Outpour to whichever others have run."""
    rig.row = "compare"
    rate, mib, p99 = figures["rate"], figures["mib"], figures["p99"]
    if "outpour" in rate:
        if best := max(rate.keys() & OTHERS, key=rate.__getitem__, default=None):
            times, share = rate["outpour"] / rate[best], mib["outpour"] / mib[best]
            rig.say("drain", f"{times:.2f} times the rate of {best}, in {share:.0%} of its memory")
        if "wrk" in rate:
            rig.say("drain", f"{rate['outpour'] / rate['wrk']:.0%} of the wire's limit")
        if "outpour-sqlite" in rate:
            rig.say("drain", f"from SQLite, {rate['outpour-sqlite'] / rate['outpour']:.0%} of the rate from PostgreSQL")
    if "outpour" in p99 and (best := min(p99.keys() & OTHERS, key=p99.__getitem__, default=None)):
        rig.say("latency", f"{p99['outpour'] / p99[best]:.2f} times the p99 of {best}")


def rows(measure: Callable[[Rig, str, Relay], None], names: tuple[str, ...]) -> dict[str, Row]:
    def row(name: str, rig: Rig) -> None:
        try:
            measure(rig, name, relays()[name])
        except Shortfall as shortfall:
            if name not in OTHERS:
                raise
            rig.say("", f"didn't deliver each event once: {shortfall}")

    return {f"compare/{measure.__name__}-{name}": partial(row, name) for name in names}


ON_POSTGRES = ("outpour", *OTHERS)
ROWS = {"compare/drain-wrk": wire} | rows(drain, NAMES) | rows(latency, ON_POSTGRES) | rows(producer, ON_POSTGRES)
