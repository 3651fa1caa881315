"""Times every endpoint of a running service."""

import contextlib
import http.client
import json
import statistics
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.load import Load, empty_server, load
from benchmarks.processes import ADMIN_KEY, Api
from benchmarks.servers import free_port, until
from cpdg_client import Client

Pairs = list[tuple[str, str]]


def limit(application: str = "empty") -> dict[int, Load]:
    """The empty endpoint, by the number of clients."""
    with empty_server(port := free_port(), application):
        until(lambda: http.client.HTTPConnection("127.0.0.1", port).connect() or True, tolerate=OSError)
        return {clients: load(f"http://127.0.0.1:{port}", [("/empty", None)], clients) for clients in (1, 64)}


def scores(pairs: Pairs) -> list[tuple[str, None]]:
    return [(f"/score?src={src}&dst={dst}", None) for src, dst in pairs]


def batches(pairs: Pairs, size: int) -> list[list[dict[str, str]]]:
    events = [{"src": src, "dst": dst} for src, dst in pairs]
    return [events[start : start + size] for start in range(0, len(events) - size + 1, size)]


def _call(connection: http.client.HTTPConnection, path: str, body: bytes | None = None) -> dict:
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    return json.load(connection.getresponse())


@contextlib.contextmanager
def arriving(api: Api, pairs: Pairs, rate: int) -> Iterator[Callable[[], float]]:
    """Events in batches of 100, at up to this rate. It yields a function that gives the rate reached."""
    stop, bodies, sent = threading.Event(), [json.dumps(batch).encode() for batch in batches(pairs, 100)], [0]
    began, senders = time.perf_counter(), 4

    def send(turn: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", api.port)
        while not stop.wait(max(0, began + turn * 100 / rate - time.perf_counter())):
            sent.append(_call(connection, "/events", bodies[turn % len(bodies)])["accepted"])
            turn += senders

    threads = [threading.Thread(target=send, args=(turn,)) for turn in range(senders)]
    for thread in threads:
        thread.start()
    yield lambda: sum(sent) / (time.perf_counter() - began)
    stop.set()
    for thread in threads:
        thread.join()


def until_visible(api: Api, pairs: Pairs) -> float:
    """Median milliseconds from posting a new node's event to a score that knows the node."""
    connection, times = http.client.HTTPConnection("127.0.0.1", api.port), []
    for _, dst in pairs[:200]:
        began = time.perf_counter()
        _call(connection, "/events", json.dumps({"src": f"new{began}", "dst": dst}).encode())
        assert f"new{began}" not in _call(connection, f"/score?src=new{began}&dst={dst}")["cold"]
        times.append(1e3 * (time.perf_counter() - began))
    return statistics.median(times)


def streamed(api: Api, pairs: Pairs) -> float:
    lines = [json.dumps({"src": src, "dst": dst}).encode() + b"\n" for src, dst in pairs] * 3
    began = time.perf_counter()
    assert api.client.post("/events", content=b"".join(lines), headers={"Content-Type": "application/x-ndjson"}).json()[
        "applied"
    ]
    return len(lines) / (time.perf_counter() - began)


def through_the_client(api: Api, pairs: Pairs) -> dict[str, str]:
    def median(ask: Callable[[str, str], object]) -> str:
        times = [timeit.timeit(partial(ask, *pair), number=1) for pair in pairs[:300]]
        return f"{1e3 * statistics.median(times):.1f} ms"

    with Client(api.url, api_key=ADMIN_KEY) as client:
        rows = {
            "The Python client: score": median(client.score),
            "The Python client: classify": median(lambda src, _: client.classify(src)),
            "The Python client: recommend": median(lambda src, _: client.recommend(src)),
        }
        frame = pd.DataFrame(pairs * 3, columns=["src", "dst"])
        seconds = timeit.timeit(lambda: client.send(frame, progress=False), number=1)
    return rows | {"The Python client: send, a frame": f"{len(frame) / seconds:,.0f}/s"}


def measure(api: Api, pairs: Pairs, empty: dict[int, Load], *, with_trainer: bool) -> dict[str, str]:
    """`pairs` are a sample of the log's events."""
    random, url, rows = np.random.default_rng(0), api.url, {}
    items = sorted({dst for _, dst in pairs})
    asked = [(src, dst if at % 2 else items[random.integers(len(items))]) for at, (src, dst) in enumerate(pairs)]
    singles = {"GET /score": scores(asked), "GET /classify": [(f"/classify?node={src}", None) for src, _ in pairs]}
    load(url, singles["GET /score"], 64, 2)
    for name, requests in singles.items():
        many, one = load(url, requests, 64), load(url, requests, 1)
        rows[f"{name}, 64 clients"] = (
            f"{many.rate:,.0f}/s ({many.rate / empty[64].rate:.0%}); p99 {many.p99 / many.median:.1f}× median"
        )
        rows[f"{name}, 1 client"] = f"{one.median:.2f} ms ({one.median / empty[1].median:.1f}×)"
    others = {
        "POST /score, 500 candidates": [
            ("/score", {"pairs": [[src, dst] for dst in random.choice(items, 500).tolist()]}) for src, _ in pairs[:100]
        ],
        "POST /classify, 500 nodes": [
            ("/classify", {"nodes": [event["src"] for event in batch]}) for batch in batches(pairs, 500)
        ],
        "POST /classify, what if": [("/classify", {"event": batch[0]}) for batch in batches(pairs[:2000], 1)],
        "GET /recommend": [(f"/recommend?src={src}", None) for src, _ in pairs],
        "GET /embedding": [(f"/embedding?node={src}", None) for src, _ in pairs],
        "GET /score, explained": [(f"{path}&explain=true", None) for path, _ in scores(asked)],
        "POST /labels, one": [("/labels", {"node": src, "label": "checked"}) for src, _ in pairs],
        "GET /status": [("/status", None)],
    }
    rows |= {name: f"{load(url, requests, 1, 2).median:.1f} ms" for name, requests in others.items()}

    bulk = 1000 * load(url, [("/events", batch) for batch in batches(pairs, 1000)], 4, 4).rate
    single = load(url, [("/events", batch[0]) for batch in batches(pairs, 1)], 64).rate
    rows["POST /events, 1,000 a request, 4 clients"] = f"{bulk:,.0f}/s ({bulk / empty[64].rate:.1f}×)"
    rows["POST /events, NDJSON"] = f"{streamed(api, pairs):,.0f}/s"
    rows["POST /events, single, 64 clients"] = f"{single:,.0f}/s ({single / empty[64].rate:.0%})"
    rows["An event posted, then visible"] = f"{until_visible(api, pairs):.1f} ms"
    rows |= through_the_client(api, pairs)
    with arriving(api, pairs, 5000) as reached:
        p99 = load(url, scores(asked), 1).p99
        rows["p99 of GET /score while events arrive"] = f"{p99:.1f} ms at {round(reached(), -2):,.0f}/s"
    if with_trainer:
        job = api.client.post("/admin/retrain", json={"set": {"pretrain_epochs": 1000}}).json()["id"]
        until(lambda: api.job(job)["losses"])
        rows["p99 of GET /score while a job trains"] = f"{load(url, scores(asked), 1).p99:.1f} ms"
        api.client.post(f"/admin/jobs/{job}/cancel")
    return rows
