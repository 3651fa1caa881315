"""Breaks real processes under traffic, and checks after each fault that nothing was lost and the answers are right.

python -m benchmarks.faults --faults 200 --shape production
"""

import argparse
import contextlib
import itertools
import multiprocessing
import random
import resource
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
import psutil
from sqlalchemy import select

from app.sql.tables import events
from benchmarks import servers
from benchmarks.pages import publish
from benchmarks.processes import Api, Command
from benchmarks.servers import until
from tests.deployments import END, HISTORY, QUICK, Deployment, assert_parity

LEASE_SECONDS = 2
SHAPES = {
    "embedded": "SQLite, one API",
    "redis": "SQLite, Redis, two APIs",
    "production": "PostgreSQL, Redis, two APIs",
    "cluster": "PostgreSQL, Redis Cluster, two APIs",
}


class Traffic:
    """Writers that send each batch again until it is acknowledged, and a reader."""

    def __init__(self, apis: list[Api]) -> None:
        self.urls, self.acknowledged, self.statuses = [api.url for api in apis], set(), Counter()
        self.numbers, self.stopping = itertools.count(), threading.Event()

    def _call(self, client: httpx2.Client, method: str, path: str, **options: object) -> bool:
        try:
            status = client.request(method, random.choice(self.urls) + path, **options).status_code
        except httpx2.TransportError:
            status = "no answer"
        self.statuses[status] += 1
        time.sleep(0.1)
        return status == 200

    def _write(self, client: httpx2.Client) -> None:
        numbers = [next(self.numbers) for _ in range(random.choice([1, 7, 20]))]
        batch = [
            {"id": f"e{n}", "src": f"u{n * 7 % 70}", "dst": f"i{n * n % 35}", "time": END + n // 3} for n in numbers
        ]
        until(lambda: self._call(client, "POST", "/events", json=batch), 120)
        self.acknowledged.update(event["id"] for event in batch)

    def _read(self, client: httpx2.Client) -> None:
        self._call(client, "GET", f"/score?src=u{random.randrange(70)}&dst=i{random.randrange(35)}")

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        def repeat(step: Callable[[httpx2.Client], None]) -> None:
            with httpx2.Client(timeout=3, trust_env=False, verify=False) as client:
                while not self.stopping.is_set():
                    step(client)

        self.stopping.clear()
        threads = [
            threading.Thread(target=repeat, args=(step,), daemon=True)
            for step in (self._write, self._write, self._read)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.stopping.set()
        for thread in threads:
            thread.join()


def pause(processes: list[psutil.Process]) -> None:
    for which, seconds in ((signal.SIGSTOP, LEASE_SECONDS + 1.5), (signal.SIGCONT, 0)):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(which)
        time.sleep(seconds)


def restart(process: servers.Process) -> None:
    process.kill()
    time.sleep(0.3)
    process.start()


class Harness:
    def __init__(self, stack: contextlib.ExitStack, shape: str, seed: int, log: Path | None) -> None:
        self.random, settings = random.Random(seed), {"lease_seconds": LEASE_SECONDS, "snapshot_after_events": 2000}
        self.faults = {
            "kill the API": self.kill_api,
            "pause the API": self.pause_api,
            "kill the trainer": self.kill_trainer,
            "pause the trainer": self.pause_trainer,
        }
        if shape in ("embedded", "redis"):
            self.faults["fill the disk"] = self.fill_disk
        else:
            postgres = stack.enter_context(servers.postgres_server())
            settings["database_url"] = postgres.new_database()
            self.faults["kill PostgreSQL"] = lambda: restart(postgres)
            self.faults["pause PostgreSQL"] = lambda: pause([me := psutil.Process(postgres.child.pid), *me.children()])
        if shape == "cluster":
            cluster = stack.enter_context(servers.redis_cluster())
            settings |= {"redis_url": cluster.url, "redis_cluster": True}
            self.faults["lose a primary"] = lambda: cluster.lose_primary(
                self.random.choice(cluster.primaries()), lambda: time.sleep(0.5)
            )
            self.faults["move a slot"] = lambda: cluster.move_slot(
                *sorted(cluster.primaries(), key=lambda node: -node.client.dbsize())[::2]
            )
        elif shape != "embedded":
            redis = stack.enter_context(servers.redis_server())
            settings["redis_url"] = redis.url
            self.faults["kill Redis"], self.faults["empty Redis"] = lambda: restart(redis), redis.client.flushall
            self.faults["pause Redis"] = lambda: pause([psutil.Process(redis.child.pid)])

        self.deployment = Deployment(Path(stack.enter_context(TemporaryDirectory())), **settings)
        stack.callback(self.deployment.close)
        self.deployment.append(HISTORY)
        self.deployment.train()
        environment = self.deployment.settings.environment()
        self.apis = [
            stack.enter_context(Api(environment, "--no-trainer", log=log))
            for _ in range(1 if shape == "embedded" else 2)
        ]
        self.trainer = stack.enter_context(Command(environment, "worker", log=log))
        self.traffic = Traffic(self.apis)
        self.recover()

    def kill_api(self) -> None:
        restart(self.random.choice(self.apis))

    def pause_api(self) -> None:
        pause(self.random.choice(self.apis).family())

    def _while_training(self, fault: Callable[[], None]) -> None:
        api, request = (
            self.apis[0],
            {"set": QUICK | {"pretrain_epochs": 4, "newest_events": 3000}, "activate": "always"},
        )
        number = api.client.post("/admin/retrain", json=request).json()["id"]
        until(lambda: (job := api.job(number))["losses"] or job["finished"])
        fault()
        assert (job := api.finish(number))["state"] == "succeeded", job["error"]

    def kill_trainer(self) -> None:
        self._while_training(
            self.random.choice([lambda: restart(self.trainer), lambda: self.trainer.family()[-1].kill()])
        )

    def pause_trainer(self) -> None:
        self._while_training(lambda: pause(self.trainer.family()))

    def fill_disk(self) -> None:
        """A file size limit of nothing makes every write fail, as on a full disk, and needs no privileges."""
        for limit, seconds in ((0, 2), (resource.RLIM_INFINITY, 0)):
            for command in (*self.apis, self.trainer):
                resource.prlimit(command.child.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(seconds)

    def recover(self) -> None:
        def caught_up(api: Api) -> bool:
            status = api.client.get("/status").json()
            return status.get("lag") == 0 and status["model"] == self.deployment.head().version

        until(lambda: all(map(caught_up, self.apis)), 90, Exception)

    def suffer(self, name: str) -> float:
        """Returns the seconds from the fault's end to full service."""
        with self.traffic.flowing():
            time.sleep(self.random.uniform(0.1, 0.5))
            self.faults[name]()
            ended = time.monotonic()
            time.sleep(0.3)
        self.recover()
        seconds = time.monotonic() - ended
        with self.deployment.database.read() as connection:
            stored = connection.scalars(select(events.c.id).where(events.c.id.is_not(None))).all()
        assert sorted(stored) == sorted(self.traffic.acknowledged), (
            f"after '{name}' the log is not what was acknowledged"
        )
        for api in self.apis:
            until(lambda: assert_parity(api.client, deployment=self.deployment), 10, httpx2.HTTPStatusError)  # noqa: B023
        assert set(self.traffic.statuses) <= {200, 503, "no answer"}, self.traffic.statuses
        return seconds


def run(shape: str, faults: int | list[str], seed: int, log: Path | None = None) -> dict[str, Any]:
    """A number of faults takes each kind in turn, in a seeded order."""
    with contextlib.ExitStack() as stack:
        harness, recoveries = Harness(stack, shape, seed, log), {}
        if isinstance(faults, int):
            rounds = (harness.random.sample(list(harness.faults), len(harness.faults)) for _ in itertools.count())
            faults = list(itertools.islice(itertools.chain.from_iterable(rounds), faults))
        for name in faults:
            recoveries.setdefault(name, []).append(round(harness.suffer(name), 1))
        acknowledged, statuses = len(harness.traffic.acknowledged), harness.traffic.statuses
    return {"faults": len(faults), "acknowledged": acknowledged, "statuses": statuses, "recoveries": recoveries}


def rows(shapes: list[str], faults: int, seed: int, log: Path | None) -> Iterator[list[object]]:
    yield ["Shape", "Faults survived", "Events acknowledged", "Requests: 200, 503, no answer", "Slowest recovery"]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:  # most of the time goes in waiting
        runs = {shape: pool.submit(run, shape, faults // len(shapes), seed, log) for shape in shapes}
    for shape, result in ((shape, each.result()) for shape, each in runs.items()):
        print(shape, result, file=sys.stderr, flush=True)
        seconds, name = max((max(each), name) for name, each in result["recoveries"].items())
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
    publish("operations.md", "faults", table, "faults", time.perf_counter() - began, given.write)
