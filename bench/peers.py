"""The relays that are compared: how each is set up, how an application records for it, and how it runs."""

from abc import ABC, abstractmethod
from pathlib import Path

from .programs import ROOT, Word, run
from .rig import Rig
from .stores import NAME, Postgres, Sqlite, Store

INSTALLED = ROOT / "target/peers"


class Relay(ABC):
    store: Store
    emit: str  # a template, as for `Store.record`
    emit_many = ""  # a quicker one for a backlog
    backlog = 200_000

    @abstractmethod
    def prepare(self, rig: Rig, url: str) -> list[Word]:
        """Creates its tables in an empty database, and returns the command that delivers to `url`."""


class Outpour(Relay):
    def __init__(self, store: Store) -> None:
        self.store, self.emit = store, store.emit

    def prepare(self, rig: Rig, url: str) -> list[Word]:
        rig.outpour("migrate")
        return [rig.binary, "run", "--to", url, "--listen", "off"]


class Debezium(Relay):
    store: Postgres
    emit = "insert into outbox select gen_random_uuid(), 'bench', {key}, 'bench', {data}::jsonb {rows}"

    def __init__(self) -> None:
        self.store = Postgres()

    def prepare(self, rig: Rig, url: str) -> list[Word]:
        run(ROOT / "scripts/bench-peers", "debezium")
        self.store.sql(
            "create table outbox (id uuid primary key, aggregatetype text, aggregateid text, type text, payload jsonb)",
            "create publication outbox for table outbox with (publish = 'insert')",
            "select pg_create_logical_replication_slot('outbox', 'pgoutput')",
        )
        Path("offsets").unlink(missing_ok=True)
        properties = (ROOT / "bench/drivers/debezium.properties").read_text()
        Path("properties").write_text(f"{properties}database.port={self.store.port}\ndatabase.dbname={NAME}\n")
        # In a run this short, the optimising compiler takes more of the cores than it gives back.
        java = ["java", "-Xmx256m", "-XX:+UseParallelGC", "-XX:TieredStopAtLevel=1"]
        return [*java, "-cp", f"{INSTALLED}/classes:{INSTALLED}/jars/*", "Debezium", "properties", url]


class Node(Relay):
    def __init__(self, library: str, emit: str, emit_many: str = "", backlog: int = Relay.backlog) -> None:
        self.store, self.library, self.emit, self.emit_many, self.backlog = (
            Postgres(),
            library,
            emit,
            emit_many,
            backlog,
        )

    def prepare(self, rig: Rig, url: str) -> list[Word]:
        run(ROOT / "scripts/bench-peers", "node")
        command: list[Word] = [INSTALLED / "node/node", INSTALLED / "node/queue.js", self.library, self.store.url]
        run(*command)
        return [*command, url]


def relays() -> dict[str, Relay]:
    nodes = [
        Node(
            "graphile-worker",
            "select graphile_worker.add_job('deliver', {data}::json, queue_name => {key})",
            "select count(*) from graphile_worker.add_jobs(array("
            "select ('deliver', {data}, {key}, null, null, null, null, null)::graphile_worker.job_spec {rows}))",
        ),
        # What its send() does: a row, and a notification.
        Node(
            "pg-boss",
            "insert into pgboss.job_common (name, policy, singleton_key, data)"
            " select 'bench', 'key_strict_fifo', {key}, {data}::jsonb {rows}"
            " returning pg_notify('pgboss_' || left(encode(sha224('pgboss'), 'hex'), 24), 'bench')",
        ),
        Node(
            "pg-transactional-outbox",
            "insert into outbox (id, aggregate_type, aggregate_id, message_type, segment, payload)"
            " select gen_random_uuid(), 'bench', {key}, 'bench', {key}, {data}::jsonb {rows}"
            " on conflict (id) do nothing",
            backlog=20_000,
        ),
    ]
    ours: dict[str, Relay] = {"outpour": Outpour(Postgres()), "outpour-sqlite": Outpour(Sqlite())}
    return ours | {"debezium": Debezium()} | {node.library: node for node in nodes}
