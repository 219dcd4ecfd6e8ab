"""What capture costs a writer on PostgreSQL. No relay runs."""

from statistics import median

from .programs import find
from .rig import Rig, expect
from .stores import Postgres

TABLE_ROWS = 100_000
ROUNDS = 7
CAPTURED = {"captured": [], "set_based": ["--set-based"]}
CHANGE = "set version = version + 1"


def fresh(rig: Rig) -> Postgres:
    store = Postgres()
    rig.fresh(store)
    for table in ("by_hand", *CAPTURED):
        store.sql(
            f"create table {table} (id bigint primary key, title text, status text, version int) with (fillfactor=70)",
            f"insert into {table} select n, md5(n::text), 'open', 0 from generate_series(1, {rig.sized(TABLE_ROWS)}) n",
        )
    for table, options in CAPTURED.items():
        rig.outpour("capture", "add", table, "--all-columns", "--type", "tickets", *options)
    store.settle()
    return store


def emit(key: str, title: str, status: str, version: str) -> str:
    """The event that a capture would record."""
    row = f"json_build_object('id', {key}, 'title', {title}, 'status', {status}, 'version', {version}"
    return f"outpour.emit('tickets.updated', json_build_object('before', {row} - 1), 'after', {row})), key => {key})"


def one_row(rig: Rig) -> None:
    store, count, update = fresh(rig), rig.sized(6_000), f"{CHANGE} where id = :id"
    by_hand = {
        "then emit": f"update by_hand {update} returning title, status, version \\gset\n"
        f"select {emit(':id::bigint', ':title::text', ':status::text', ':version::int')}",
        "with emit": f"with t as (update by_hand {update} returning *)"
        f" select {emit('t.id', 'title', 'status', 'version')} from t",
    }
    ways = by_hand | {table: f"update {table} {update}" for table in CAPTURED}

    def rate(statement: str) -> float:
        begin = f"\\set id random(1, {rig.sized(TABLE_ROWS)})\nbegin"
        return store.transact([begin, statement, "commit"], count, clients=1, rate=None, step=1)

    # They take turns, so that a slow moment of the machine falls on all alike.
    rounds = [{way: rate(statement) for way, statement in ways.items()} for _ in range(ROUNDS)]
    expect("events were recorded", int(store.sql(f"select count(*) from {store.events}")), ROUNDS * len(ways) * count)
    for way in ways:
        shares = (f"{median(rates[way] / rates[other] for rates in rounds):5.0%} of {other!r}" for other in by_hand)
        rig.say(way, f"{median(rates[way] for rates in rounds):9,.0f} updates/s {','.join(shares)}")


def time_update(store: Postgres, table: str, rows: int) -> float:
    """In milliseconds."""
    # Small updates go first in the same session, since the plans that it keeps from them must suit the large one too.
    small = f"do $$ begin for n in 1..10 loop update {table} {CHANGE} where id <= 2; end loop; end $$"
    large = f"update {table} {CHANGE} where id <= {rows}"
    report = store.sql(f"truncate {store.events}", f"vacuum {table}", small, "\\timing on", large)
    return float(find(r"Time: ([\d.]+)", report))


def bulk(rig: Rig) -> None:
    store = fresh(rig)
    for table in CAPTURED:
        for rows in (rig.sized(TABLE_ROWS / 10), rig.sized(TABLE_ROWS)):
            took = median(time_update(store, table, rows) for _ in range(3))
            rig.say(table, f"{rows:9,} rows in {took:5,.0f} ms, {1000 * took / rows:4.1f} µs a row")


ROWS = {"capture/one-row": one_row, "capture/bulk": bulk}
