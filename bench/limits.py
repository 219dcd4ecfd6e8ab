"""Fails unless size, stragglers, retention and many tenants cost what they should. Needs 6 GB of disk."""

import time
from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path
from signal import SIGKILL, SIGTERM
from statistics import median

from .programs import Daemon, find, run, timed
from .rig import Rig, expect
from .shapes import DRAIN
from .steady import Traffic, ease_off, idle_cost
from .stores import NAME, Postgres, Sqlite, Store

MB = 2**20 / 1e6  # in a MiB


def within(rig: Rig, what: str, value: float, unit: str, below: float = inf, above: float = -inf) -> None:
    rig.say("", f"{what:70} {value:10,.1f} {unit}")
    if not above < value < below:
        rig.fail(f"that should be {f'below {below:,.1f}' if value >= below else f'above {above:,.1f}'}")


def fresh(rig: Rig, path: str = "/ok", settings: str = "", top: str = "") -> Postgres:
    store = Postgres()
    rig.fresh(store)
    rig.configure(path, settings, destinations=1, top=top)
    rig.outpour(*DRAIN)
    return store


def fill(store: Postgres, events: int) -> None:
    """With 200 bytes over 1,000 keys, and past the trigger, which would only take time."""
    store.sql(
        "set session_replication_role = replica",
        f"""insert into outpour.events (seq, recorded_at, time, id, type, key, data)
            select nextval('outpour.events_seq'), now(), now(), md5(n::text)::uuid, 'good', n % 1000,
                   '"' || repeat('x', 198) || '"' from generate_series(1, {events}) n""",
    )


def await_rows(relay: Daemon, store: Store, table: str, count: int) -> None:
    relay.wait(
        f"{count:,} {table}", lambda: int(store.sql(f"select count(*) from outpour.{table}")) >= count, pause=0.5
    )


def backlog(rig: Rig) -> None:
    first = 0.0
    for events in (rig.sized(1e6), rig.sized(1e7)):
        store = fresh(rig, "/")
        fill(store, events)
        store.settle()
        earlier = rig.receiver.requests()
        cost = timed(rig.binary, *DRAIN)
        expect("requests arrived", rig.receiver.requests() - earlier, events)
        first = first or events / cost.seconds
        within(rig, f"a backlog of {events:,}", events / cost.seconds, "events/s", above=0.8 * first)
        within(rig, "  peak memory", cost.mib * MB, "MB", below=64)


def seconds(action: Callable[[], object], after: float = 0) -> float:
    time.sleep(after)
    started = time.monotonic()
    action()
    return time.monotonic() - started


def ask(rig: Rig, store: Store) -> None:
    def answers(what: str, action: Callable[[], object], after: float = 0) -> None:
        times = [seconds(action, after) for _ in range(3)]
        within(rig, f"{type(store).__name__}: {what}", median(times) * 1000, "ms", below=200)

    prefix = store.events.removesuffix("events")
    store.sql(
        f"""insert into {prefix}parked (lane, position, key_hash, attempts, failed_at, epoch, seq, recorded_at,
              time, id, state, reason, type, key, data)
            select l.id, seq, seq % 1000, 1, 1700000000000000 + seq, 0, seq, 0, time, e.id, 'dead',
                   'HTTP 4' || seq % 7 || '0: no', type, key, data
            from {prefix}events e, {prefix}lanes l where seq <= {rig.sized(1e6)}""",
        f"update {prefix}lanes set dead = {rig.sized(1e6)}",
    )
    store.settle()
    rig.outpour("pause", *rig.destinations)
    for command in ("status", "dead list", "trace --key 7"):
        answers(command, partial(rig.outpour, *command.split()))
    dead = find(r"([0-9a-f-]{36})", rig.outpour("dead", "list", "--limit", "1"))
    with Daemon(rig.binary, "run", "--listen", "127.0.0.1:0") as relay:
        url = relay.logged(r"http://[\d.:]+")
        for path in ("/metrics", "/v1/destinations"):
            # Far enough apart that none is answered from the one before.
            answers(path, partial(run, "curl", "-sSf", url + path), after=1.1)
        paths = ["/", "/v1/events/retrying", "/v1/events?key=7", "/v1/events?key=absent"]
        for path in paths + [f"/v1/dead-letters{rest}" for rest in ("", "/reasons", "?destination=d0", f"/{dead}")]:
            answers(path, partial(run, "curl", "-sSf", url + path))
    within(rig, "  a whole search that finds nothing", seconds(lambda: rig.outpour("trace", "--key", "absent")), "s")


def operating(rig: Rig) -> None:
    """Questions about 10 million pending events and a million dead letters."""
    postgres, sqlite = fresh(rig), Sqlite()
    fill(postgres, rig.sized(1e7))
    ask(rig, postgres)
    rig.fresh(sqlite)
    rig.configure(destinations=1)
    rig.outpour(*DRAIN)
    sqlite.sql(
        "drop trigger outpour_record",
        f"""insert into outpour_events (type, key, data)
            select 'good', value % 1000, printf('"%.198c"', 'x') from generate_series(1, {rig.sized(1e7)})""",
    )
    ask(rig, sqlite)


def large(rig: Rig) -> None:
    events = rig.sized(60)
    for path, shards in (("/ok", 1), ("/fail-50", 1), ("/fail-50", 8)):
        # With waits that double, an unlucky key would outlast the command's patience.
        fresh(rig, path, f"shards = {shards}\nretry = {{ first = '200ms', max = '1s' }}").sql(
            f"""select count(outpour.emit('good', repeat(md5(n::text), 524288), key => n % 20,
                  content_type => 'text/plain')) from generate_series(1, {events}) n"""
        )
        cost = timed(rig.binary, *DRAIN)
        expect("events arrived", rig.receiver.arrivals().ids, events)
        within(rig, f"{events} events of 16 MiB to {path}, shards {shards}", cost.mib * MB, "MB", below=256)


def healthy(rig: Rig, store: Postgres, relay: Daemon, label: str, alone: float = 0) -> float:
    """The best of three drains beside whatever else the relay has, and its delay at 1,000 events/s."""
    rate, events = 0.0, rig.sized(300_000)
    for _ in range(3):
        rig.receiver.forget()
        fill(store, events)
        relay.wait("the drain", lambda: Path("arrivals").read_bytes().count(b"\n") >= events, pause=0.5)
        rate = max(rate, events / rig.receiver.arrivals().seconds)
    within(rig, f"{label}: healthy events", rate, "events/s", above=0.8 * alone)
    within(rig, "  p99 at 1,000 events/s", Traffic(1000, clients=4).follow(rig, store, relay, 8).p99, "ms", below=50)
    return rate


def stragglers(rig: Rig) -> None:
    count, store = rig.sized(100_000), fresh(rig, "/good")
    with rig.relay() as relay:
        alone = healthy(rig, store, relay, "no stragglers")

    for keys, settings in ((100, ""), (count, "retry = { first = '5m' }")):
        # Between good events, or it would be an outage.
        fresh(rig, "/good", settings).sql(
            f"""select count(outpour.emit(case n % 2 when 0 then 'bad' else 'good' end, '1',
                  key => n % 2 || '-' || n / 2 % {keys})) from generate_series(1, {2 * count}) n"""
        )
        with rig.relay() as relay:
            await_rows(relay, store, "parked", count)
            if settings:  # they are retried as often as after some minutes
                store.sql("update outpour.parked_keys set due = (extract(epoch from now()) + random() * 300) * 1e6")
        with rig.relay() as relay:
            healthy(rig, store, relay, f"{count:,} parked events of {keys:,} keys", alone)

    fresh(rig, "/good")
    held = ("-cbegin", "-cselect outpour.emit('good')", "-cselect pg_sleep(600)")
    with rig.relay() as relay, Daemon(store.programs / "psql", "-X", *held, store.url):
        sleeping = f"select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = '{NAME}'"
        relay.wait("the open transaction", lambda: store.sql(sleeping))
        store.sql(
            "set synchronous_commit = off",
            f"""do $$ begin for n in 1..{count} loop
                  perform outpour.emit('good'); commit; perform outpour.emit('good'); rollback; end loop; end $$""",
        )
        await_rows(relay, store, "open_ranges", count)
        time.sleep(1)
        healthy(rig, store, relay, f"{count:,} rollbacks behind an open transaction", alone)


def retention(rig: Rig) -> None:
    store, traffic = fresh(rig, "/stamped", top="retention = '2s'"), Traffic(3000, clients=4)
    size = """select sum(pg_total_relation_size(oid)) / 1e6 from pg_class
              where relkind = 'r' and relnamespace = 'outpour'::regnamespace"""
    # Vacuum comes round once a minute by default; this shows as many rounds in less time.
    store.sql("alter system set autovacuum_naptime = '5s'", "select pg_reload_conf()")
    try:
        with rig.relay() as relay:
            traffic.follow(rig, store, relay, 30)
            first = float(store.sql(size))
            within(rig, "3,000 events/s with a retention of 2 s: the tables after 30 s", first, "MB")
            store.pgbench_options = ["--log", "--log-prefix=producer"]
            delay = traffic.follow(rig, store, relay, 45)
            within(rig, "  after 75 s", float(store.sql(size)), "MB", below=1.3 * first)
    finally:
        store.sql("alter system reset autovacuum_naptime", "select pg_reload_conf()")
    within(rig, "  p99 to arrival", delay.p99, "ms", below=50)
    (log,) = Path().glob("producer.*")
    # Less the time that it started behind its schedule.
    slowest = max(int(fields[2]) - int(fields[6]) for fields in map(str.split, log.read_text().splitlines()))
    log.unlink()
    within(rig, "  the slowest producer's transaction", slowest / 1000, "ms", below=200)


def idle(rig: Rig, store: Postgres, label: str, limit: float) -> None:
    with rig.relay() as relay:
        ease_off(rig)
        own, database = idle_cost(rig, store, relay)
        within(rig, f"{label}, idle: the relay", own * 100, "% of a core", below=limit)
        within(rig, f"  the database, with {len(store.sessions())} connections", database * 100, "% of a core")
        within(rig, "  peak memory", relay.mib() * MB, "MB")


def tenants(rig: Rig) -> None:
    store, numbers = fresh(rig), range(rig.sized(200))
    idle(rig, store, "one outbox", 1)
    for n in numbers:
        rig.outpour("migrate", "--schema", f"t{n}_shop")
    rig.configure("/ok", "tenants = ['*']", 1, f"[sources.shops]\ndatabase = '{store.url}'\nschema = '*_shop'")
    idle(rig, store, f"{len(numbers)} schemas", 10)

    names = [f"{NAME}_{n}" for n in numbers]
    sources = "".join(f"[sources.{name}]\ndatabase = '{store.url_of(name)}&pool_size=1'\n" for name in names)
    rig.configure("/ok", "tenants = ['*']", 1, sources)
    try:
        store.sql(*(f"create database {name} strategy file_copy" for name in names))
        idle(rig, store, f"{len(numbers)} databases", 10)
    finally:
        store.sql(*(f"drop database if exists {name} with (force)" for name in names))


def handover(rig: Rig) -> None:
    for signal, limit in ((SIGTERM, 1), (SIGKILL, 10)):
        fresh(rig)
        with rig.relay(log="first.log") as first, rig.relay() as second:
            first.process.send_signal(signal)
            took = seconds(partial(second.logged, "delivering"))
            within(rig, f"taking over after {signal.name}", took, "s", below=limit)


ROWS = {f"limits/{row.__name__}": row for row in (backlog, operating, large, stragglers, retention, tenants, handover)}
