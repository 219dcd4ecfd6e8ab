"""The three databases, and an application that runs transactions on them."""

import json
import os
import sqlite3
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from .programs import Failure, cpu_of, cpu_of_family, find, run

NAME = f"bench_{os.getpid()}"
KEYS = 1000
# About 500 bytes, with the time of recording in place of the $.
INVOICE = json.dumps(
    {
        "trace": "sent=$",
        "invoice": "3b8e61d4-07af-4c59-b2e0-91d7c4a85f26",
        "state": "issued",
        "net": 48300,
        "tax": 9177,
        "payer": {"company": "Example Bicycles", "mail": "accounts@example.org", "street": "7 Harbour Road, Unit 2"},
        "items": [
            {"code": "WHL-28-RD", "text": "Rear wheel, 28 inches, 36 spokes", "count": 3, "each": 12900},
            {"code": "CHN-11-SV", "text": "Chain for eleven gears, silver", "count": 4, "each": 2400},
        ],
        "terms": "Payable within thirty days, by bank transfer only. Please quote the invoice number.",
    },
    separators=(",", ":"),
)


def paced(count: int, rate: float | None) -> Iterator[int]:
    started = time.monotonic()
    for n in range(count):
        if rate and (early := started + n / rate - time.monotonic()) > 0:
            time.sleep(early)
        yield n


class Store(ABC):
    """A *template* is a statement that records events, with {key}, {data} and {rows}, the place for a `from`."""

    url: str
    events = "outpour_events"
    scheduled = "outpour_scheduled"
    emit = "insert into outpour_events (type, `key`, data) select 'bench', {key}, {data} {rows}"
    identity: str
    now: str
    size = 1.0  # of its loads, so that a row takes about as long on each

    @abstractmethod
    def sql(self, *statements: str) -> str: ...

    @abstractmethod
    def drop(self) -> None: ...

    @abstractmethod
    def transact(self, statements: list[str], count: int, clients: int, rate: float | None, step: int) -> float:
        """Returns the transactions' rate. In the statements, :n is a number that grows by `step` with each."""

    def create(self) -> None:
        """An empty database, but for the numbers from 0 to 99."""
        self.sql("create table numbers (n int)", f"insert into numbers values {','.join(f'({n})' for n in range(100))}")

    def settle(self) -> None:
        """Does now what loading has left for later."""
        os.sync()

    def cpu(self) -> float:
        return 0

    def wal(self) -> int:
        """The bytes that PostgreSQL has written to its log."""
        return 0

    def cpu_for_relay(self) -> float:
        """As little more than the relay's sessions as this database can tell apart."""
        return self.cpu()

    def concat(self, *parts: str) -> str:
        return f"({' || '.join(parts)})"

    def record(
        self, template: str, count: int, events: int = 1, clients: int = 1, rate: float | None = None, also: str = ""
    ) -> float:
        """Runs `count` transactions of up to 100 `events`, each after the statement `also`. Returns their rate."""
        head, tail = INVOICE.split("$")
        statement = template.format(
            key=self.concat("'key-'", f"({':n' if events == 1 else '(:n + n)'} % {KEYS})"),
            data=self.concat(f"'{head}'", self.now, f"'{tail}'"),
            rows="" if events == 1 else f"from numbers where n < {events}",
        )
        statements = ["begin", also, statement, "commit"] if also else [statement]
        return self.transact(statements, count, clients, rate, events)


class Sqlite(Store):
    url = "bench.db"
    identity = "integer primary key"
    now = ":now"

    def sql(self, *statements: str) -> str:
        return run("sqlite3", "-cmd", ".timeout 5000", self.url, *statements)

    def drop(self) -> None:
        for path in Path().glob(f"{self.url}*"):
            path.unlink()

    def transact(self, statements: list[str], count: int, clients: int, rate: float | None, step: int) -> float:
        # One client, since SQLite has one writer at a time.
        with closing(sqlite3.connect(self.url, isolation_level=None, timeout=30)) as connection:
            connection.execute("pragma synchronous = full")
            started = time.monotonic()
            for n in paced(count, rate):
                values = {"n": n * step, "now": f"{time.time():.6f}"}
                for statement in statements:
                    connection.execute(statement, values)
            return count / (time.monotonic() - started)


class Postgres(Store):
    events = "outpour.events"
    scheduled = "outpour.scheduled"
    emit = "select outpour.emit(type => 'bench', data => {data}, key => {key}) {rows}"
    identity = "bigint generated always as identity primary key"
    now = "extract(epoch from clock_timestamp())"

    def __init__(self) -> None:
        self.port = os.environ["OUTPOUR_TEST_POSTGRES_PORT"]
        self.programs = Path(os.environ["OUTPOUR_TEST_POSTGRES_BIN"])
        self.url = self.url_of(NAME)
        self.pgbench_options: list[str] = []

    def url_of(self, database: str) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}?sslmode=disable"

    def sql(self, *statements: str, database: str = NAME) -> str:
        options = [f"-c{statement}" for statement in statements]
        return run(self.programs / "psql", "-qAtX", "-vON_ERROR_STOP=1", *options, self.url_of(database))

    def create(self) -> None:
        self.sql(f"create database {NAME}", database="postgres")
        super().create()

    def drop(self) -> None:
        self.sql(
            f"select pg_terminate_backend(active_pid, 10000) from pg_replication_slots where database = '{NAME}'",
            f"select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = '{NAME}'",
            f"drop database if exists {NAME} with (force)",
            database="postgres",
        )

    def settle(self) -> None:
        self.sql("vacuum analyze", "checkpoint")

    @cached_property
    def _pid(self) -> int:
        return int(self.sql("select pg_read_file('postmaster.pid')").split()[0])

    def cpu(self) -> float:
        return cpu_of_family(self._pid)

    def wal(self) -> int:
        return int(self.sql("select pg_current_wal_insert_lsn() - '0/0'"))

    def sessions(self) -> list[int]:
        ours = f"application_name = 'outpour' and starts_with(datname, '{NAME}')"
        return [int(pid) for pid in self.sql(f"select pid from pg_stat_activity where {ours}").split()]

    def cpu_for_relay(self) -> float:
        return cpu_of(self.sessions())

    def transact(self, statements: list[str], count: int, clients: int, rate: float | None, step: int) -> float:
        script = f"\\set n :done + :client_id * 125\n\\set done :done + {step}\n" + ";\n".join(statements)
        options = [f"-c{clients}", f"-t{-(-count // clients)}", *([f"-R{rate}"] if rate else []), *self.pgbench_options]
        report = run(self.programs / "pgbench", "-nMprepared", "-Ddone=0", "-f-", *options, self.url, stdin=script)
        return float(find(r"tps = ([\d.]+)", report))


class Mysql(Store):
    identity = "bigint auto_increment primary key"
    now = "unix_timestamp(now(6))"
    size = 0.5

    def __init__(self) -> None:
        port = os.environ["OUTPOUR_TEST_MYSQL_PORT"]
        self.url = f"mysql://admin@127.0.0.1:{port}/{NAME}?ssl-mode=DISABLED"
        self.client = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uadmin", "-N", "--skip-ssl"]
        self.client += ["--default-character-set=utf8mb4"]

    def sql(self, *statements: str) -> str:
        return run(*self.client, NAME, stdin=";".join(statements))

    def create(self) -> None:
        run(*self.client, stdin=f"create database {NAME}")
        super().create()

    def drop(self) -> None:
        run(*self.client, stdin=f"drop database if exists {NAME}")

    @cached_property
    def _pid(self) -> int:
        return int(Path(*self.sql("select @@datadir, @@pid_file").split("\t")).read_text())

    def cpu(self) -> float:
        return cpu_of([self._pid])

    def concat(self, *parts: str) -> str:
        return f"concat({', '.join(parts)})"

    def transact(self, statements: list[str], count: int, clients: int, rate: float | None, step: int) -> float:
        script = "".join(f"{statement};\n" for statement in statements)
        started = time.monotonic()
        with ExitStack() as stack:
            sessions = [
                stack.enter_context(subprocess.Popen([*self.client, NAME], stdin=subprocess.PIPE, bufsize=0))
                for _ in range(clients)
            ]
            for n in paced(count, rate):
                if pipe := sessions[n % clients].stdin:
                    pipe.write(script.replace(":n", str(n * step)).encode())
        if any(session.returncode for session in sessions):
            raise Failure("a producer has failed")
        return count / (time.monotonic() - started)


STORES: dict[str, type[Store]] = {"sqlite": Sqlite, "postgres": Postgres, "mysql": Mysql}
