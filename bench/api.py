"""`POST /v1/events` on SQLite, with synced commits."""

from .rig import Rig, Row
from .stores import Sqlite
from .wrk import post


def posting(events: int, connections: int, size: int = 200, wanted: str = "none") -> Row:
    def row(rig: Rig) -> None:
        rig.fresh(Sqlite())
        rig.configure("stdout", f"types = '{wanted}'", destinations=1, top="publish_token = 'bench'")
        body = "\n".join(f'{{"type":"bench","key":{key},"data":"{"x" * size}"}}' for key in range(events))
        with rig.relay(listen="127.0.0.1:0") as relay:
            url = relay.logged(r"http://[\d.:]+")
            rate, p99, failed = post(
                f"{url}/v1/events", body, connections, rig.sized(4), "-HAuthorization: Bearer bench"
            )
            rig.say(
                "", f"{rate * events:9,.0f} events/s, p99 {p99:6.1f} ms, {relay.mib():3.0f} MiB, {failed:.0f} failed"
            )

    return row


ROWS = {
    "api/alone": posting(1, connections=1),
    "api/single": posting(1, connections=256),
    "api/single-delivered": posting(1, connections=256, wanted="bench"),
    "api/100": posting(100, connections=64),
    "api/1000": posting(1000, connections=8),
    "api/1000-delivered": posting(1000, connections=8, wanted="bench"),
    "api/overload": posting(100, connections=64, size=100_000),
}
