"""Loads that must not starve the rest of the service: idle streams, a paused Redis, a hub, and very wide events.

python -m benchmarks.overload
"""

import argparse
import contextlib
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import servers
from benchmarks.load import load
from benchmarks.pages import publish
from benchmarks.processes import Api, cpdg
from tests.deployments import END, HISTORY, QUICK, Deployment

STREAMS, HUB_DESTINATIONS, HUB_EVENTS = 2000, 100_000, 500_000
OPENING = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-ndjson\r\n"


def idle_streams(api: Api) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        for _ in range(STREAMS):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", api.port)))
            stream.sendall(OPENING + b"Transfer-Encoding: chunked\r\n\r\n")
        time.sleep(1)
        paths = ("/score?src=u1&dst=i1", "/status", "/admin/jobs")
        return ", ".join(f"{path.partition('?')[0]} {api.client.get(path).status_code}" for path in paths)


def paused_redis(api: Api, redis: servers.Redis) -> str:
    def ask(user: int) -> tuple[float, int]:
        began, status = time.perf_counter(), api.client.get(f"/recommend?src=u{user}").status_code
        return time.perf_counter() - began, status

    redis.child.send_signal(signal.SIGSTOP)
    time.sleep(0.15)  # The updater's holder trusts its cache for a tenth of a second.
    try:
        with ThreadPoolExecutor(10) as pool:
            seconds, status = max(pool.map(ask, range(10)))
    finally:
        redis.child.send_signal(signal.SIGCONT)
    api.wait_for("ready")
    return f"The slowest got {status} after {seconds:.1f} s"


def ingest_beside(api: Api, source: str) -> float:
    """Events a second from one client, while 16 ask for what is new to this source."""
    asking = threading.Thread(
        target=load, args=(api.url, [(f"/recommend?src={source}&exclude_seen=true", None)], 16, 6)
    )
    asking.start()
    time.sleep(1)
    batch = [{"src": f"u{n % 60}", "dst": f"n{n}", "time": END + 1} for n in range(1000)]
    rate = 1000 * load(api.url, [("/events", batch)], 1, 4).rate
    asking.join()
    return rate


def wide_training(folder: Path) -> str:
    """On PostgreSQL, with both cores taken by other work."""
    random = np.random.default_rng(0)
    with servers.postgres_server() as postgres, contextlib.ExitStack() as stack:
        deployment = stack.enter_context(contextlib.closing(Deployment(folder, database_url=postgres.new_database())))
        for start in range(0, 40_000, 2000):
            rows = enumerate(random.random((2000, 256)).tolist(), start)
            deployment.append([{"src": n % 500, "dst": n % 77, "time": n, "features": row} for n, row in rows])
        for _ in range(2):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        changes = [part for name, value in (QUICK | {"batch_size": 0}).items() for part in ("--set", f"{name}={value}")]
        job = cpdg(deployment.settings.environment(), "train", *changes)
    return f"The job {job['state']}, with {job['retries']} retries"


def rows() -> Iterator[list[str]]:
    yield ["Load", "Result"]
    with TemporaryDirectory() as folder, servers.redis_server() as redis:
        deployment = Deployment(Path(folder, "home"), redis_url=redis.url)
        deployment.append(HISTORY)
        deployment.train()
        for start in range(0, HUB_EVENTS, 50_000):
            numbers = range(start, start + 50_000)
            deployment.append([{"src": "hub", "dst": f"n{n % HUB_DESTINATIONS}", "time": END} for n in numbers])
        deployment.close()
        with Api(deployment.settings.environment(), "--no-trainer", log=Path(folder, "log")) as api:
            api.wait_for("ready")
            servers.until(lambda: api.client.get("/status").json()["lag"] == 0)
            time.sleep(15)  # for the snapshot that so many new events call for
            yield [f"{STREAMS:,} idle NDJSON streams", idle_streams(api)]
            yield ["10 calls of /recommend while Redis is paused", paused_redis(api, redis)]
            usual, hub = (ingest_beside(api, source) for source in ("u1", "hub"))
            yield [
                f"Ingest beside 16 clients of /recommend for a source with {HUB_DESTINATIONS:,} destinations",
                f"{hub:,.0f} events a second; {usual:,.0f} for an ordinary source",
            ]
        yield ["Training on 40,000 events of 256 features, on a busy machine", wide_training(Path(folder, "wide"))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    given, began = parser.parse_args(), time.perf_counter()
    table = list(rows())
    publish("operations.md", "overload", table, "overload", time.perf_counter() - began, given.write)
