"""The requests that go on while a fault is suffered, and a record of what was acknowledged."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import httpx2

from benchmarks.processes import Api
from benchmarks.servers import until
from tests.deployments import END


class Traffic:
    """Writers that send each batch again until it is acknowledged, and a reader."""

    def __init__(self, apis: list[Api], seconds_apart: int) -> None:
        self.urls, self.seconds_apart, self.statuses = [api.url for api in apis], seconds_apart, Counter()
        self.acknowledged: dict[str, float] = {}  # each event's time, by its id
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
            {"id": f"e{n}", "src": f"u{n * 7 % 70}", "dst": f"i{n * n % 35}", "time": END + n // 3 * self.seconds_apart}
            for n in numbers
        ]
        until(lambda: self._call(client, "POST", "/events", json=batch), 120)
        self.acknowledged.update({event["id"]: event["time"] for event in batch})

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
