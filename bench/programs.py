"""Runs other programs, and reads what they cost."""

import re
import resource
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from os import sysconf
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 120
Word = str | Path


class Failure(Exception):
    """Ends a row; the others still run."""


class Shortfall(Failure):
    """What was measured didn't do all its work, as opposed to the rig being broken."""


def run(*command: Word, stdin: str = "", cwd: Path | None = None) -> str:
    done = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{command[0]} ended with {done.returncode}: {(done.stderr or done.stdout)[-2000:]}")
    return done.stdout.strip()


def find(pattern: str, text: str) -> str:
    if match := re.search(pattern, text):
        return match[1]
    raise Failure(f"no {pattern} in: {text[-2000:]}")


def _stat(pid: int) -> list[str]:
    """The fields of proc(5) from the third on; zeros if the process is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["0"] * 15


def _own_cpu(pid: int) -> float:
    """By the clock that clock_getcpuclockid(3) names, since proc(5)'s ticks are too coarse for an idle process."""
    with suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0


def cpu_of(pids: Iterable[int]) -> float:
    """The CPU seconds of these processes, and of their children that have ended."""
    return sum(_own_cpu(pid) + sum(map(int, _stat(pid)[13:15])) / sysconf("SC_CLK_TCK") for pid in pids)


def cpu_of_family(parent: int) -> float:
    while True:
        ended = _stat(parent)[13:15]
        pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        total = cpu_of(pid for pid in pids if pid == parent or _stat(pid)[1] == str(parent))
        # A child that ended meanwhile may have been missed.
        if ended == _stat(parent)[13:15]:
            return total


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    mib: float
    lines: int


def timed(*command: Word) -> Cost:
    """Of a whole command, start and stop included. The lines of its output are counted."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # A child of this process would inherit its peak memory, so GNU time stands between.
    with open("timed.log", "wb") as log, open("timed.out", "w+b") as output:
        started, before = time.monotonic(), cpu()
        code = subprocess.call(["time", "-q", "-f", "%M", "-o", "peak", *command], stdout=output, stderr=log)
        seconds, used = time.monotonic() - started, cpu() - before
        output.seek(0)
        lines = sum(1 for _ in output)
        output.truncate(0)
    # With 3, Outpour says that there are dead letters. Rows check for themselves what has arrived.
    if code not in (0, 3):
        raise Failure(f"{command[0]} ended with {code}: {Path('timed.log').read_text()[-2000:]}")
    return Cost(seconds, used, int(Path("peak").read_text()) / 1024, lines)


class Daemon:
    """A program that runs for the length of a `with`."""

    def __init__(self, *command: Word, log: str = "daemon.log") -> None:
        self.log = Path(log)
        with self.log.open("wb") as file:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()

    def wait(self, what: str, is_done: Callable[[], object], pause: float = 0.01) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Shortfall(f"waited in vain for {what}; the log ends:\n{self.log.read_text()[-2000:]}")
            time.sleep(pause)

    def logged(self, pattern: str) -> str:
        self.wait(f"{pattern} in the log", lambda: re.search(pattern, self.log.read_text()))
        return find(f"({pattern})", self.log.read_text())

    def cpu(self) -> float:
        return cpu_of_family(self.process.pid)

    def mib(self) -> float:
        """Its peak memory."""
        return int(find(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())) / 1024
