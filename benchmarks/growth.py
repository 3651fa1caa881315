"""Whether time and memory grow with the log and with the graph."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import servers, serving
from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, PeakMemory, cpdg, train
from benchmarks.skewed import skewed_pairs, write_skewed

SMALL, LONG, WIDE = SIZES = ((1_000_000, 100_000), (10_000_000, 1_000_000), (5_000_000, 5_000_000))  # events, nodes
REQUESTS = 1_000_000
NEWEST_DAYS = 1.5  # An event comes each second.

Figures = dict[str, str]


def trained(environment: dict[str, str], events: int) -> Figures:
    seconds, peak = train(environment, "pretrain_epochs=1", "finetune_epochs=1")
    speed = cpdg(environment, "models")["models"][0]["metrics"]["speed"]
    return {
        "Pre-training, µs an event": f"{1e6 / speed['pretrain_events_per_s']:.0f}",
        "A whole job of one epoch each, µs an event": f"{seconds / events * 1e6:.0f}",
        "Its peak memory that cannot be paged out, GB": f"{peak:.1f}",
    }


def served(api: Api, pairs: serving.Pairs, *, at_length: bool) -> Figures:
    requests, lists = serving.scores(pairs), [(f"/recommend?src={src}", None) for src, _ in pairs]
    load(api.url, requests, 64, 10)
    first = load(api.url, requests, 64, 10)
    figures = {
        "GET /score, µs a request with 64 clients": f"{1e6 / first.rate:.0f}",
        "GET /score, one client, median ms": f"{load(api.url, requests, 1, 5).median:.2f}",
        "GET /recommend, median ms": f"{load(api.url, lists, 1, 5).median:.1f}",
    }
    if at_length:
        memory = (process := psutil.Process(api.child.pid)).memory_info().rss
        load(api.url, requests, 64, int(REQUESTS / first.rate))
        figures["The API's MB, before and after a million requests"] = (
            f"{memory / 1e6:.0f}, {process.memory_info().rss / 1e6:.0f}"
        )
    ingest = load(api.url, [("/events", batch) for batch in serving.batches(pairs, 1000)], 4, 8)
    return figures | {"POST /events, µs an event": f"{1e3 / ingest.rate:.0f}"}


def imported(home: str, environment: dict[str, str], size: tuple[int, int]) -> Figures:
    events, nodes = size
    file, began = write_skewed(Path(home, "events.csv"), events, nodes, every_node=size == WIDE), time.perf_counter()
    cpdg(environment, "import", file, "--shift-to-now")
    return {
        "Import, µs an event": f"{(time.perf_counter() - began) / events * 1e6:.1f}",
        "SQLite, bytes an event": f"{Path(home, 'cpdg.sqlite').stat().st_size / events:.0f}",
    }


def retraining() -> Iterator[list[object]]:
    yield ["Events", "Nodes", f"`cpdg train --set newest_days={NEWEST_DAYS}`, s"]
    for events, nodes in (SMALL, (10 * SMALL[0], SMALL[1]), LONG):
        with TemporaryDirectory() as home:
            imported(home, environment := {"CPDG_HOME": home}, (events, nodes))
            seconds, _ = train(environment, f"newest_days={NEWEST_DAYS}")
        yield [f"{events:,}", f"{nodes:,}", f"{seconds:.0f}"]


def measure(size: tuple[int, int]) -> Figures:
    events, nodes = size
    with TemporaryDirectory() as home, servers.redis_server() as redis:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY, "CPDG_REDIS_URL": redis.url}
        figures = imported(home, environment, size) | trained(environment, events)

        pairs = [(str(user), str(item)) for user, item in zip(*skewed_pairs(200_000, nodes, seed=1), strict=True)]
        began = time.perf_counter()
        with Api(environment, "--no-trainer") as api:
            with PeakMemory(api.child.pid) as peak:
                api.wait_for("ready", 1200)
            held = redis.client.hlen(redis.client.randomkey())
            figures |= {
                "A start with an empty Redis, s": f"{time.perf_counter() - began:.0f}",
                "The peak memory of that build that cannot be paged out, GB": f"{peak.gigabytes:.1f}",
                "Nodes": f"{held:,}",
                "Redis, bytes a node": f"{redis.client.info('memory')['used_memory'] / held:,.0f}",
            }
            figures |= served(api, pairs, at_length=size == SMALL)
    print(size, figures, file=sys.stderr, flush=True)  # The whole table takes an hour.
    return figures


def rows() -> Iterator[list[object]]:
    columns = [measure(size) for size in SIZES]
    yield ["", *(f"{events:,} events" for events, _ in SIZES)]
    yield from ([name, *(column.get(name, "") for column in columns)] for name in columns[0])
