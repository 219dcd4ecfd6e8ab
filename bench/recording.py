"""What recording an event in SQL costs the application, against a plain INSERT. No relay runs."""

from statistics import harmonic_mean

from .rig import Rig, StoreRow, expect, on_each_store
from .stores import Postgres, Store

PLAIN = "insert into plain (label, data) select {key}, {data} {rows}"
ROUNDS = 3
# The least that any function could cost, and the least with a check of the JSON and an id.
FLOORS = """
create function only_insert(label text, data text) returns void language plpgsql as $$
begin insert into plain (label, data) values (label, data); end $$;
create table with_id (like plain including all, uuid uuid);
create function json_and_uuid(label text, data text) returns uuid language plpgsql as $$
declare uuid uuid := gen_random_uuid(); checked json := data::json;
begin insert into with_id (label, data, uuid) values (label, data, uuid); return uuid; end $$"""


def create_tables(store: Store) -> None:
    store.sql(
        f"create table accounts (id {store.identity}, owner int, amount int)",
        f"create table plain (id {store.identity}, label text, data text)",
    )


def race(store: Store, templates: dict[str, str], count: int, events: int = 1) -> dict[str, float]:
    """Events a second for each template, from 8 clients whose transactions also write a row of their own."""
    also = "insert into accounts (owner, amount) values (:n, 1)"
    # They take turns, so that a drift in the disk's speed touches all alike.
    rounds = [
        {name: store.record(template, count, events, clients=8, also=also) for name, template in templates.items()}
        for _ in range(ROUNDS)
    ]
    return {name: harmonic_mean([rates[name] for rates in rounds]) * events for name in templates}


def emit(transactions: int, events: int) -> StoreRow:
    def row(rig: Rig, store: Store) -> None:
        rig.fresh(store)
        create_tables(store)
        templates = {"INSERT": PLAIN, "emit": store.emit}
        if isinstance(store, Postgres):
            store.sql(FLOORS)
            for name in ("only_insert", "json_and_uuid"):
                templates[name] = f"select {name}({{key}}, {{data}}) {{rows}}"
        count = rig.sized(transactions, 8)
        rates = race(store, templates, count, events)
        expect("events were recorded", int(store.sql(f"select count(*) from {store.events}")), ROUNDS * count * events)
        for name, rate in rates.items():
            rig.say(name, f"{rate:9,.0f} events/s {rate / rates['INSERT']:5.0%} of a plain INSERT")

    return row


ROWS = on_each_store({"emit": emit(6_000, 1), "emit-100": emit(400, 100)})
