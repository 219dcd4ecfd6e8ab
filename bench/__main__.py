"""Picks the rows that the arguments name, and runs them in a scratch directory."""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import chdir
from fnmatch import fnmatch
from itertools import groupby

from . import api, capture, compare, limits, recording, schedule, shapes, steady
from .programs import ROOT, Failure, run
from .receiver import Receiver
from .rig import Rig, Row


def cargo_bench(name: str) -> Row:
    command = ["cargo", "bench", "--locked", "--quiet", "-p", "outpour", "--all-features", "--bench", name]
    return lambda _: print(run(*command, cwd=ROOT))


ROWS = {
    **shapes.ROWS,
    **steady.ROWS,
    **recording.ROWS,
    **capture.ROWS,
    **schedule.ROWS,
    **compare.ROWS,
    **limits.ROWS,
    **api.ROWS,
    "library": cargo_bench("publish"),
    "brokers": cargo_bench("brokers"),
}


def part(name: str) -> str:
    return name.partition("/")[0]


def arguments() -> argparse.Namespace:
    parts = groupby(sorted(ROWS, key=part), part)
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Times the release build, or the binary that OUTPOUR names.",
        epilog="parts, and their rows:\n"
        + "\n".join(f"  {name}: {' '.join(row.partition('/')[2] for row in rows)}" for name, rows in parts),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="+", metavar="PART", help="a part, a PART/ROW, or a pattern such as '*/zipf'")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes and durations")
    parser.add_argument("--repeat", type=int, default=1, help="runs each row so many times")
    parsed = parser.parse_args()
    parsed.rows = []
    for pattern in parsed.parts:
        matches = [name for name in ROWS if fnmatch(name, pattern) or part(name) == pattern]
        parsed.rows += matches or parser.error(f"nothing is called {pattern}; --help lists the names")
    return parsed


def main() -> None:
    options = arguments()
    if "OUTPOUR_TEST_POSTGRES_PORT" not in os.environ:
        os.environ["OUTPOUR_TEST_FSYNC"] = "on"
        os.environ["OUTPOUR_TEST_POSTGRES_CONF"] = (ROOT / "bench/postgresql.conf").read_text()
        os.execv(ROOT / "scripts/with-servers", ["with-servers", "scripts/bench", *sys.argv[1:]])
    for name in ("OUTPOUR_DATABASE", "OUTPOUR_LISTEN", "OUTPOUR_LOG", "OUTPOUR_LOG_FORMAT"):
        os.environ.pop(name, None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    # Not in /tmp, which may be memory, where a sync costs nothing.
    scratch = tempfile.TemporaryDirectory(prefix="bench.", dir=ROOT / "target")
    with scratch as work, chdir(work), Receiver() as receiver, Rig(receiver, options.scale) as rig:
        for rig.row in options.rows:
            for _ in range(options.repeat):
                try:
                    ROWS[rig.row](rig)
                except Failure as failure:
                    rig.fail(str(failure))
        compare.ratios(rig)
    sys.exit(rig.has_failed)


try:
    main()
except Failure as failure:
    sys.exit(f"scripts/bench: {failure}")
except KeyboardInterrupt:
    sys.exit(130)
