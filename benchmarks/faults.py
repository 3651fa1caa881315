"""Breaks real processes under traffic, and checks after each fault that nothing was lost and the answers are right.

python -m benchmarks.faults --faults 200 --shape production
"""

import argparse
import contextlib
import itertools
import multiprocessing
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.fault_harness import Harness
from benchmarks.pages import publish

SHAPES = {
    "embedded": "SQLite, one API",
    "redis": "SQLite, Redis, two APIs",
    "trimmed": "The same, trimming the log every few seconds",
    "production": "PostgreSQL, Redis, two APIs",
    "cluster": "PostgreSQL, Redis Cluster, two APIs",
    "proxied": "PgBouncer, a restricted Redis user, S3, two APIs",
}
RECOVERY_SECONDS = 30


def run(shape: str, faults: int | list[str], seed: int, log: Path | None = None) -> dict[str, Any]:
    """A number of faults takes each kind in turn, in a seeded order."""
    with contextlib.ExitStack() as stack:
        harness, recoveries = Harness(stack, shape, seed, log), {}
        if isinstance(faults, int):
            rounds = (harness.random.sample(list(harness.faults), len(harness.faults)) for _ in itertools.count())
            faults = list(itertools.islice(itertools.chain.from_iterable(rounds), faults))
        for number, name in enumerate(faults, start=1):
            seconds = round(harness.suffer(name), 1)
            recoveries.setdefault(name, []).append(seconds)
            print(f"{shape}, {number} of {len(faults)}: {name}, {seconds} s", file=sys.stderr, flush=True)
        acknowledged, statuses = len(harness.traffic.acknowledged), harness.traffic.statuses
    return {
        "faults": len(faults),
        "acknowledged": acknowledged,
        "statuses": statuses,
        "recoveries": recoveries,
        "shown": harness.shown,
    }


def rows(shapes: list[str], faults: int, seed: int, log: Path | None) -> Iterator[list[object]]:
    yield ["Shape", "Faults survived", "Events acknowledged", "Requests: 200, 503, no answer", "Slowest recovery"]
    # The proxied shape takes a fifth as many, since its faults last up to a minute.
    turns = itertools.cycle(shape for shape in shapes for _ in range(1 if shape == "proxied" else 5))
    counts = Counter(itertools.islice(turns, faults))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:  # most of the time goes in waiting
        runs = {shape: pool.submit(run, shape, count, seed, log) for shape, count in counts.items()}
    for shape, result in ((shape, each.result()) for shape, each in runs.items()):
        print(shape, result, file=sys.stderr, flush=True)
        seconds, name = max((max(each), name) for name, each in result["recoveries"].items())
        assert seconds < RECOVERY_SECONDS, f"after '{name}' service took {seconds} s to resume"
        statuses = "; ".join(f"{result['statuses'][status]:,}" for status in (200, 503, "no answer"))
        yield [SHAPES[shape], result["faults"], f"{result['acknowledged']:,}", statuses, f"{seconds} s ({name})"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="in all, shared among the shapes")
    parser.add_argument("--shape", choices=SHAPES, action="append")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="where the processes' logs go")
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    given = parser.parse_args()
    began, table = time.perf_counter(), list(rows(given.shape or list(SHAPES), given.faults, given.seed, given.log))
    publish(
        "operations.md", "faults", table, f"faults --faults {given.faults}", time.perf_counter() - began, given.write
    )
