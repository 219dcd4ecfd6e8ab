"""Has `wrk` post one body again and again."""

from pathlib import Path
from typing import NamedTuple

from .programs import run

SCRIPT = """
wrk.method, wrk.body = "POST", io.open("body"):read("*a")
wrk.headers["content-type"] = "application/json"
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.status + errors.connect + errors.read + errors.write + errors.timeout
  print((summary.requests - errors.status) * 1e6 / summary.duration, latency:percentile(99) / 1e3, failed)
end
"""


class Posts(NamedTuple):
    rate: float  # of those that were accepted
    p99: float
    failed: float


def post(url: str, body: str, connections: int, seconds: int, *options: str) -> Posts:
    Path("body").write_text(body)
    Path("post.lua").write_text(SCRIPT)
    report = run("wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=10", "-spost.lua", *options, url)
    return Posts(*map(float, report.splitlines()[-1].split()))
