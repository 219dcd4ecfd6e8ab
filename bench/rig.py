"""What every row works with: the binary, its config, a database, the receiver, and the report."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from .programs import ROOT, Daemon, Shortfall, Word, run
from .receiver import Receiver
from .stores import STORES, Store


class Rig:
    def __init__(self, receiver: Receiver, scale: float) -> None:
        self.receiver, self.scale = receiver, scale
        self.row = ""
        self.has_failed = False
        self.store: Store | None = None
        self.loaded: object = None  # names what the store holds, if another row may drain it again
        self.destinations: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.store:
            self.store.drop()

    @cached_property
    def binary(self) -> Path:
        if given := os.environ.get("OUTPOUR"):
            return Path(given)
        print("building the release binary", file=sys.stderr)
        run("cargo", "build", "--release", "--locked", cwd=ROOT)
        return ROOT / "target/release/outpour"

    def sized(self, count: float, multiple: int = 1) -> int:
        return max(1, round(count * self.scale / multiple)) * multiple

    def outpour(self, *arguments: Word) -> str:
        return run(self.binary, *arguments)

    def fresh(self, store: Store, migrate: bool = True) -> None:
        self.__exit__()
        self.store, self.loaded = store, None
        store.create()
        self.configure()
        if migrate:
            self.outpour("migrate")

    def configure(self, path: str = "/ok", settings: str = "", destinations: int = 0, top: str = "") -> None:
        """Writes outpour.toml, with so many destinations that differ only in name."""
        url = self.receiver.url + path if path.startswith("/") else path
        self.destinations = [f"d{n}" for n in range(destinations)]
        tables = "".join(f"[destinations.{name}]\nurl = '{url}'\n{settings}\n" for name in self.destinations)
        database = "" if "[sources." in top or not self.store else f"database = {json.dumps(self.store.url)}"
        Path("outpour.toml").write_text(f"{database}\n{top}\n{tables}")
        self.receiver.forget()

    @contextmanager
    def relay(self, listen: str = "off", log: str = "relay.log") -> Iterator[Daemon]:
        with Daemon(self.binary, "run", "--listen", listen, log=log) as relay:
            relay.logged("delivering|take over")
            yield relay

    def say(self, step: str, figures: str) -> None:
        print(f"{f'{self.row} {step}':42} {figures}", flush=True)

    def fail(self, reason: str) -> None:
        self.has_failed = True
        self.say("", f"FAILED: {reason}")


Row = Callable[[Rig], object]
StoreRow = Callable[[Rig, Store], object]


def on_each_store(rows: Mapping[str, StoreRow], suffix: str = "") -> dict[str, Row]:
    def bind(row: StoreRow, kind: type[Store]) -> Row:
        return lambda rig: row(rig, kind())

    return {f"{part}{suffix}/{name}": bind(row, kind) for part, kind in STORES.items() for name, row in rows.items()}


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise Shortfall(f"{found:,} {what}, not {wanted:,}")
