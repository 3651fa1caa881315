"""Whether the cost of an event grows with the log."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import servers, serving
from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, cpdg, peak_of_training
from benchmarks.skewed import skewed_pairs, write_skewed

SIZES = ((1_000_000, 100_000), (10_000_000, 1_000_000))
REQUESTS = 1_000_000
TRAINING = ("pretrain_epochs=1", "finetune_epochs=1")


def measure(events: int, nodes: int) -> dict[str, str]:
    with TemporaryDirectory() as home, servers.redis_server() as redis:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY, "CPDG_REDIS_URL": redis.url}
        file, began = write_skewed(Path(home, "events.csv"), events, nodes), time.perf_counter()
        cpdg(environment, "import", file, "--shift-to-now")
        rows = {"Import, µs an event": f"{(time.perf_counter() - began) / events * 1e6:.1f}"}
        rows["SQLite, bytes an event"] = f"{Path(home, 'cpdg.sqlite').stat().st_size / events:.0f}"
        rows["Training's peak memory, GB"] = f"{peak_of_training(environment, *TRAINING):.1f}"
        speed = cpdg(environment, "models")["models"][0]["metrics"]["speed"]
        rows["Pre-training, µs an event"] = f"{1e6 / speed['pretrain_events_per_s']:.1f}"
        rows["Fine-tuning, µs an event"] = f"{1e6 / speed['finetune_events_per_s']:.1f}"
        rows["A whole job of one epoch each, µs an event"] = f"{speed['seconds'] / events * 1e6:.1f}"

        pairs = [(str(user), str(item)) for user, item in zip(*skewed_pairs(200_000, nodes, seed=1), strict=True)]
        began = time.perf_counter()
        with Api(environment, "--no-trainer") as api:
            api.wait_for("ready", 600)
            rows["Start with an empty Redis, s"] = f"{time.perf_counter() - began:.0f}"
            held = redis.client.hlen(redis.client.randomkey())
            rows["Nodes"], rows["Redis, bytes a node"] = (
                f"{held:,}",
                f"{redis.client.info('memory')['used_memory'] / held:,.0f}",
            )
            requests, process = serving.scores(pairs), psutil.Process(api.child.pid)
            load(api.url, requests, 64, 5)
            rows["GET /score, µs a request with 64 clients"] = (
                f"{1e6 / (first := load(api.url, requests, 64, 10)).rate:.0f}"
            )
            rows["GET /recommend, median ms"] = (
                f"{load(api.url, [(f'/recommend?src={src}', None) for src, _ in pairs], 1, 5).median:.1f}"
            )
            if events == SIZES[0][0]:
                memory = process.memory_info().rss
                load(api.url, requests, 64, int(REQUESTS / first.rate))
                last = load(api.url, requests, 64, 10)
                rows["Before and after a million requests: median ms"] = f"{first.median:.1f}, {last.median:.1f}"
                rows["The same: the API's memory, MB"] = f"{memory / 1e6:.0f}, {process.memory_info().rss / 1e6:.0f}"
            ingest = load(api.url, [("/events", batch) for batch in serving.batches(pairs, 1000)], 4, 6)
            rows["POST /events, µs an event"] = f"{1e3 / ingest.rate:.0f}"
    return rows


def rows() -> Iterator[list[object]]:
    small, large = (measure(*size) for size in SIZES)
    yield ["", *(f"{events:,} events" for events, _ in SIZES)]
    yield from ([name, value, large.get(name, "")] for name, value in small.items())
