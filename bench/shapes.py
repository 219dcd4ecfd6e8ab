"""Whole commands, start and stop included, on backlogs of many shapes."""

import base64
import os
import time
from dataclasses import dataclass, replace

from .loads import Load
from .programs import Cost, Failure, timed
from .receiver import Arrivals
from .rig import Rig, StoreRow, expect, on_each_store
from .stores import Mysql, Store

DRAIN = ("run", "--until-idle")
USUAL = Load(300_000)
MIXED = Load(300_000, keys="random")
SECRET = "whsec_" + base64.b64encode(bytes(32)).decode()


@dataclass(frozen=True)
class Result:
    events: int
    relay: Cost
    database_cpu: float
    arrivals: Arrivals


def measure(rig: Rig, store: Store, step: str, events: int, *arguments: str) -> Result:
    rig.receiver.forget()
    wal, database, receiver = store.wal(), store.cpu(), rig.receiver.cpu()
    cost = timed(rig.binary, *arguments)
    database, receiver = store.cpu() - database, rig.receiver.cpu() - receiver
    arrivals = rig.receiver.arrivals()
    at_receiver = f"({events / arrivals.seconds:,.0f} at nginx)" if arrivals.seconds else ""
    relay_us, database_us, receiver_us = (seconds / events * 1e6 for seconds in (cost.cpu, database, receiver))
    written = f" {(store.wal() - wal) / events:,.1f} B of WAL an event," if wal else ""
    rig.say(
        step,
        f"{events / cost.seconds:9,.0f} events/s {at_receiver:20} {cost.mib:3.0f} MiB, CPU µs an event:"
        f" relay {relay_us:5.1f} database {database_us:5.1f} nginx {receiver_us:4.1f},"
        f"{written} relay {cost.cpu / cost.seconds:.2f} cores, {events:,} in {cost.seconds:.1f} s",
    )
    return Result(events, cost, database, arrivals)


def scaled(rig: Rig, store: Store, load: Load) -> Load:
    return replace(load, events=rig.sized(load.events * store.size, 100))


def fill(rig: Rig, store: Store, load: Load) -> None:
    # On MySQL the first drain moves the events to the log, so a second has less to do.
    if rig.loaded == (store.url, load) and not isinstance(store, Mysql):
        for name in rig.destinations:
            rig.outpour("forget", name, "--yes")
    else:
        rig.fresh(store)
        load.write("events.jsonl")
        rig.outpour("publish", "events.jsonl")
        os.remove("events.jsonl")
        store.settle()
    rig.loaded = None


@dataclass(frozen=True)
class Drain:
    load: Load = USUAL
    path: str = "/ok"
    settings: str = ""
    destinations: int = 1
    is_signed: bool = False  # and over HTTPS
    listen: str = "off"
    wanted: float = 1  # the share of the events that pass the filter

    def __call__(self, rig: Rig, store: Store, step: str = "") -> Result:
        load = scaled(rig, store, self.load)
        fill(rig, store, load)
        path, settings = self.path, self.settings
        if self.is_signed:
            path = rig.receiver.tls_url + path
            settings += f"\nsecret = '{SECRET}'\nca_file = '{rig.receiver.certificates}/ca.pem'"
        rig.configure(path, settings, self.destinations)
        result = measure(rig, store, step, load.events, *DRAIN, "--listen", self.listen)
        self._check(result)
        rig.loaded = (store.url, load)
        return result

    def _check(self, result: Result) -> None:
        wanted, arrivals = round(result.events * self.wanted), result.arrivals
        if self.path == "stdout":
            expect("lines", result.relay.lines, wanted)
        elif "batch" in self.settings:
            # nginx sees only sizes. Less one bracket each, they add up to a multiple of the number of events.
            size, rest = divmod(arrivals.size - arrivals.requests, wanted)
            if rest or not size:
                raise Failure(f"the sizes of the batches don't add up to {wanted:,} events")
        else:
            expect("events arrived", arrivals.ids, wanted)
            expect("requests were accepted", arrivals.requests, wanted * self.destinations)


def failing(percent: int, events: int, wait: str) -> Drain:
    return Drain(Load(events), f"/fail-{percent}", f"retry = {{ first = '{wait}', max = '{wait}' }}")


def slow(concurrency: int, settings: str = "") -> StoreRow:
    def row(rig: Rig, store: Store) -> None:
        most = concurrency / 0.05
        result = Drain(Load(round(3 * most / store.size), keys=10_000), "/slow", settings)(rig, store)
        # nginx logs a request when it answers.
        rate = result.events / (result.arrivals.seconds + 0.05)
        rig.say("", f"{rate / most:.0%} of the {most:,.0f} events/s that {concurrency:,} requests of 50 ms allow")

    return row


def to_destinations(rig: Rig, store: Store, count: int) -> float:
    """Returns the database's CPU time. Not with --until-idle, whose questions would be a third of it."""
    load = scaled(rig, store, Load(200_000))
    fill(rig, store, load)
    rig.configure("/", destinations=count)
    last, database, started = rig.receiver.requests() + count * load.events, store.cpu(), time.monotonic()
    with rig.relay() as relay:
        relay.wait("all events", lambda: rig.receiver.requests() >= last, pause=0.05)
        own, seconds, mib = relay.cpu(), time.monotonic() - started, relay.mib()
    database = store.cpu() - database
    expect("more requests arrived", rig.receiver.requests() - last, 0)
    rig.say(
        f"to {count}",
        f"{count * load.events / seconds:9,.0f} requests/s {mib:3.0f} MiB, relay {own / seconds:.2f} cores,"
        f" database {database / load.events * 1e6:.1f} CPU µs an event",
    )
    return database


def ten_destinations(rig: Rig, store: Store) -> None:
    one, ten = (to_destinations(rig, store, count) for count in (1, 10))
    if one:
        rig.say("", f"ten cost the database {ten / one:.2f} times the CPU of one")


def tenfold(rig: Rig, store: Store) -> None:
    small, large = (Drain(Load(events))(rig, store) for events in (200_000, 2_000_000))
    longer, memory = large.relay.seconds / small.relay.seconds, large.relay.mib / small.relay.mib
    rig.say("", f"ten times the events take {longer:.1f} times as long, in {memory:.2f} times the memory")


def publish(rig: Rig, store: Store, load: Load) -> None:
    rig.fresh(store)
    load.write("events.jsonl")
    measure(rig, store, f"{os.path.getsize('events.jsonl') / 1e6:,.0f} MB", load.events, "publish", "events.jsonl")
    os.remove("events.jsonl")
    expect("events were recorded", int(store.sql(f"select count(*) from {store.events}")), load.events)


def dead_letters(rig: Rig, store: Store, load: Load) -> dict[str, Result]:
    fill(rig, store, load)
    rig.configure("/replays-only", destinations=1)
    steps = {
        "reject all": DRAIN,
        "dead list": ("dead", "list", "--all", "--json"),
        "dead replay": ("dead", "replay", "--all", "--yes"),
        "drain the replays": DRAIN,
    }
    results = {step: measure(rig, store, step, load.events, *arguments) for step, arguments in steps.items()}
    expect("dead letters were listed", results["dead list"].relay.lines, load.events)
    expect("replays arrived", results["drain the replays"].arrivals.ids, load.events)
    return results


def memory(rig: Rig, store: Store) -> None:
    small, large = (
        {"drain": Drain(load)(rig, store, "drain")} | dead_letters(rig, store, scaled(rig, store, load))
        for load in (Load(2_000, 2_000), Load(200_000, 2_000))
    )
    for step in ("drain", "dead list", "dead replay", "drain the replays"):
        if large[step].relay.mib > 2 * small[step].relay.mib:
            rig.fail(f"{step} takes more than twice the memory for a hundred times the events")


HEAVY = Load(4_000, 100_000)
# Rows with the same load are neighbours, since it is kept from one to the next.
ROWS = on_each_store(
    {
        "publish": lambda rig, store: publish(rig, store, scaled(rig, store, USUAL)),
        "drain": Drain(),
        "listen": Drain(listen="127.0.0.1:0"),
        "signed": Drain(is_signed=True),
        "stdout": Drain(path="stdout"),
        "filter": Drain(settings="types = 'rare'", wanted=0.01),
        "batch": Drain(replace(USUAL, is_uniform=True), settings="batch = 100"),
        "random-keys": Drain(MIXED),
        "filter-half": Drain(MIXED, settings="types = 'half'", wanted=0.5),
        "2-shards": Drain(MIXED, settings="shards = 2"),
        "16-shards": Drain(MIXED, settings="shards = 16"),
        "100b": Drain(Load(300_000, 100)),
        "publish-github": lambda rig, store: publish(rig, store, scaled(rig, store, Load(30_000, "github"))),
        "github": Drain(Load(30_000, "github")),
        "100kb": Drain(HEAVY),
        "heavy": Drain(HEAVY, is_signed=True),
        "heavy-2-destinations": Drain(HEAVY, is_signed=True, destinations=2),
        "heavy-2-shards": Drain(HEAVY, is_signed=True, settings="shards = 2"),
        "one-key": Drain(Load(60_000, keys=1)),
        "key-each": Drain(Load(200_000, keys="each")),
        "no-keys": Drain(Load(200_000, keys="none")),
        "zipf": Drain(Load(150_000, keys="zipf")),
        "hot-key": Drain(Load(100_000, keys="hot")),
        "slow": slow(64),
        "slow-1000": slow(1000, "concurrency = 1000"),
        "fail-1": failing(1, 100_000, "100ms"),
        "fail-10": failing(10, 100_000, "100ms"),
        # With 100 ms, this would time little but the waits.
        "fail-50": failing(50, 50_000, "10ms"),
        "ten": ten_destinations,
        "dead": lambda rig, store: dead_letters(rig, store, scaled(rig, store, Load(30_000))),
    }
) | on_each_store(
    {
        "tenfold": tenfold,
        "publish": lambda rig, store: publish(rig, store, Load(rig.sized(1_850_000))),
        "dead": lambda rig, store: dead_letters(rig, store, Load(rig.sized(1_000_000))),
        "memory": memory,
    },
    "-large",
)
