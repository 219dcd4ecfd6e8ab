"""A relay that keeps up with running producers: how late events arrive, and what that costs."""

import time
from dataclasses import dataclass
from statistics import quantiles

from .programs import Daemon
from .rig import Rig, StoreRow, on_each_store
from .stores import Sqlite, Store


@dataclass(frozen=True)
class Delay:
    """In milliseconds, from before the commit to arrival."""

    p50: float
    p99: float
    rate: float  # that the producers reached

    def __str__(self) -> str:
        return f"p50 {self.p50:6.2f} ms, p99 {self.p99:6.2f} ms at {self.rate:,.0f} events/s"


@dataclass(frozen=True)
class Traffic:
    rate: int
    events: int = 1  # in a transaction
    clients: int = 1

    def produce(self, rig: Rig, store: Store, template: str, seconds: float) -> tuple[int, float]:
        """Returns the number of events, and their rate."""
        count = rig.sized(self.rate / self.events * seconds, 2 * self.clients)
        rate = store.record(template, count, self.events, self.clients, self.rate / self.events)
        return count * self.events, rate * self.events

    def follow(self, rig: Rig, store: Store, relay: Daemon, seconds: float, template: str = "") -> Delay:
        """For a relay that delivers to /stamped."""
        rig.receiver.forget()
        events, rate = self.produce(rig, store, template or store.emit, seconds)
        requests = events * max(1, len(rig.destinations))
        relay.wait(f"{requests:,} arrivals", lambda: len(rig.receiver.delays()) >= requests, pause=0.1)
        percentiles = quantiles(rig.receiver.delays(), n=100, method="inclusive")
        return Delay(percentiles[49], percentiles[98], rate)


def ease_off(rig: Rig) -> None:
    """Lets a relay that has no work reach its slowest polling."""
    time.sleep(rig.sized(8))


def idle_cost(rig: Rig, store: Store, relay: Daemon) -> tuple[float, float]:
    """The shares of a core that the relay takes, and the database for it."""
    length, database, own = rig.sized(10), store.cpu_for_relay(), relay.cpu()
    time.sleep(length)
    return (relay.cpu() - own) / length, (store.cpu_for_relay() - database) / length


def latency(traffic: Traffic) -> StoreRow:
    def row(rig: Rig, store: Store) -> None:
        rig.fresh(store)
        rig.configure("/stamped", destinations=1)
        with rig.relay() as relay:
            traffic.follow(rig, store, relay, 0.5)
            before = relay.cpu()
            delay = traffic.follow(rig, store, relay, 4)
            cpu = (relay.cpu() - before) / len(rig.receiver.delays())
            rig.say("", f"{delay}   {relay.mib():.0f} MiB, relay {cpu * 1e6:.0f} CPU µs an event")

    return row


def ten_destinations(rig: Rig, store: Store) -> None:
    traffic, seconds = Traffic(1000, clients=4), 3
    rig.fresh(store)
    before = store.cpu_for_relay()
    traffic.produce(rig, store, store.emit, seconds)
    producers = store.cpu_for_relay() - before
    costs = []
    for count in (1, 10):
        rig.fresh(store)
        rig.configure("/stamped", destinations=count)
        with rig.relay() as relay:
            traffic.follow(rig, store, relay, 0.5)
            own, database = relay.cpu(), store.cpu_for_relay()
            delay = traffic.follow(rig, store, relay, seconds)
            own, database = relay.cpu() - own, store.cpu_for_relay() - database - producers
        micros = 1e6 * count / len(rig.receiver.delays())
        rig.say(f"to {count}", f"{delay}   CPU µs an event: relay {own * micros:.0f}, database {database * micros:.0f}")
        costs.append(own if isinstance(store, Sqlite) else database)
    if costs[0] > 0:
        payer = "relay" if isinstance(store, Sqlite) else "database"
        rig.say("", f"ten cost the {payer} {costs[1] / costs[0]:.2f} times the CPU of one")


ROWS = on_each_store(
    {
        "latency": latency(Traffic(200)),
        "latency-10k": latency(Traffic(10_000, events=10, clients=4)),
        "latency-10k-singly": latency(Traffic(10_000, clients=16)),
        "ten-steady": ten_destinations,
    }
)
