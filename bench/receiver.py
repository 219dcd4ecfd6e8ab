"""A private nginx that takes the events, and what it saw."""

import os
import socket
import threading
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple, Self

from .programs import ROOT, Daemon, find


class Arrivals(NamedTuple):
    """The requests that were accepted."""

    requests: int
    ids: int  # different ones
    size: int
    seconds: float  # from the first to the last


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Receiver(Daemon):
    def __init__(self) -> None:
        port, tls_port = free_port(), free_port()
        self.url, self.tls_url = f"http://127.0.0.1:{port}", f"https://localhost:{tls_port}"
        self.certificates = os.environ["OUTPOUR_TEST_CERTIFICATES"]
        workers = max(1, len(os.sched_getaffinity(0)) // 2)
        config = (ROOT / "bench/nginx.conf").read_text()
        blanks = {"PLAIN_PORT": port, "TLS_PORT": tls_port, "CERTIFICATES": self.certificates, "WORKERS": workers}
        for word, value in blanks.items():
            config = config.replace(word, str(value))
        Path("nginx.conf").write_text(config)
        self._status, self._asked = HTTPConnection("127.0.0.1", port), 0
        self._stamps: list[tuple[float, bytes]] = []
        os.mkfifo("stamps")
        threading.Thread(target=self._read_stamps, daemon=True).start()
        super().__init__("nginx", "-p", Path.cwd(), "-c", "nginx.conf", "-e", "stderr", log="nginx.log")

    def __enter__(self) -> Self:
        self.wait("nginx to listen", Path("nginx.pid").exists)
        return self

    def _read_stamps(self) -> None:
        with open("stamps", "rb", buffering=0) as pipe:
            while lines := pipe.read(65536):
                self._stamps.append((time.time(), lines))

    def forget(self) -> None:
        self._stamps.clear()
        os.truncate("arrivals", 0)

    def requests(self) -> int:
        """How many there have been, to any path."""
        self._status.request("GET", "/status")
        self._asked += 1
        return int(find(r"requests\s+\d+ \d+ (\d+)", self._status.getresponse().read().decode())) - self._asked

    def arrivals(self) -> Arrivals:
        time.sleep(0.1)  # for the log's buffer
        words = Path("arrivals").read_bytes().split()
        times, ids, sizes = [float(word) for word in words[::3]], words[1::3], words[2::3]
        return Arrivals(len(ids), len(set(ids)), sum(map(int, sizes)), max(times, default=0) - min(times, default=0))

    def delays(self) -> list[float]:
        """Milliseconds from the time in each payload that came to /stamped until it did."""
        return [(at - float(sent)) * 1000 for at, lines in self._stamps[:] for sent in lines.split()]
