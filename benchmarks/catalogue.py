"""Importing, training and every list, on a catalogue that is far too large for an item-by-item matrix."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import duckdb
import numpy as np
import psutil

from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, cpdg, train
from benchmarks.skewed import START

EVENTS, USERS, ITEMS, GROUPS = 1_200_000, 60_000, 200_000, 50


def write_shop(path: Path) -> Path:
    """Every item is bought at least once. Otherwise a user mostly buys within a group, and its popular items most."""
    random = np.random.default_rng(0)
    users, drawn = random.integers(USERS, size=EVENTS), (ITEMS * random.random(EVENTS) ** 4).astype(np.int64)
    items = np.where(random.random(EVENTS) < 0.8, drawn - drawn % GROUPS + users % GROUPS, drawn)
    items[random.permutation(EVENTS)[:ITEMS]] = np.arange(ITEMS)
    kinds = random.choice(["view", "purchase", "return"], EVENTS, p=[0.7, 0.28, 0.02])
    columns = {"user_id": users, "item_id": items, "time": START + 10 * np.arange(EVENTS), "kind": kinds}  # noqa: F841 - DuckDB reads it
    duckdb.sql("FROM columns").write_csv(str(path))
    return path


def write_catalogue(path: Path) -> Path:
    """A title has words of its item's group. One item in a thousand is rare."""
    random, items = np.random.default_rng(0), np.arange(ITEMS)
    words = items[:, None] % GROUPS * 40 + random.integers(40, size=(ITEMS, 3))
    words = np.hstack([words, (20_000 * random.random((ITEMS, 5)) ** 3).astype(np.int64) + 40 * GROUPS])
    columns = {  # noqa: F841 - DuckDB reads it
        "item_id": items,
        "title": np.array([" ".join(f"w{word}" for word in row) for row in words.tolist()]),
        "category": np.char.add("c", (items % GROUPS).astype(str)),
        "brand": np.char.add("b", (3000 * random.random(ITEMS) ** 3).astype(np.int64).astype(str)),
        "price": random.lognormal(3, 1, ITEMS).round(2),
        "in_stock": random.random(ITEMS) < 0.8,
        "rare": random.random(ITEMS) < 0.001,
    }
    duckdb.sql("FROM columns").write_csv(str(path))
    return path


def queries() -> dict[str, list[tuple[str, object]]]:
    """Each is asked for many users or items, and the filter on price is never the same twice."""
    users, items = range(0, USERS, 7), range(0, ITEMS, 23)

    def where(**conditions: object) -> str:
        return f"&where={quote(json.dumps(conditions))}"

    def recommend(options: str = "") -> list[tuple[str, object]]:
        return [(f"/recommend?src={user}{options}", None) for user in users]

    def basket(item: int) -> dict[str, object]:
        return {"events": [{"dst": item + GROUPS * at, "kind": "view"} for at in range(3)], "exclude_seen": True}

    usual = where(category=["c1", "c2", "c3"], in_stock=True)
    return {
        "GET /recommend": recommend(),
        "with exclude_seen and kind": recommend("&exclude_seen=true&kind=purchase"),
        "with a filter on category and stock": recommend(usual),
        "with a filter on price": [(f"/recommend?src={n}{where(price={'lte': 10 + n / 1000})}", None) for n in users],
        "with a filter that one item in a thousand passes": recommend(where(rare=True)),
        "with max_per": recommend("&max_per=brand:1"),
        "with explain": recommend("&explain=true"),
        "with offset=40": recommend("&offset=40"),
        "POST /recommend, a visitor's basket": [("/recommend", basket(item)) for item in items],
        "GET /similar": [(f"/similar?node={item}", None) for item in items],
        "with a filter": [(f"/similar?node={item}{usual}", None) for item in items],
        "GET /audience": [(f"/audience?dst={item}", None) for item in items],
        "GET /score, with within": [(f"/score?src={n}&dst={n}&within=7d", None) for n in users],
        "POST /nodes, one item": [("/nodes", {"node": f"item:{n}", "attributes": {"price": n % 97}}) for n in items],
    }


def rows() -> Iterator[list[object]]:
    yield ["", f"{ITEMS:,} items, {USERS:,} users, {EVENTS:,} events"]
    with TemporaryDirectory() as home:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY}
        cpdg(environment, "import", write_shop(Path(home, "events.csv")), "--kind", "kind")
        path, began = write_catalogue(Path(home, "items.csv")), time.perf_counter()
        cpdg(environment, "import", "--items", path, "--text", "title")
        yield ["Importing the catalogue, s", f"{time.perf_counter() - began:.0f}"]
        _, peak = train(environment, "pretrain_epochs=1")
        yield ["Training's peak memory that cannot be paged out, GB", f"{peak:.1f}"]
        lists = cpdg(environment, "models")["models"][0]["metrics"]["recommend"]
        for name, figures in (("CPDG", lists), ("EASE on the top 20,000", lists["rivals"]["item_to_item"])):
            yield [f"NDCG@10 on new items, {name}", f"{100 * figures['new']['ndcg']:.1f}"]
        yield ["The model's file, MB", f"{Path(home, 'models/v1/model.safetensors').stat().st_size / 1e6:.0f}"]
        with Api(environment, "--no-trainer") as api:
            api.wait_for("ready", 600)
            for title, requests in queries().items():
                yield [f"{title}, median ms", f"{load(api.url, requests, 1, 5).median:.1f}"]
            yield ["The API's memory, GB", f"{psutil.Process(api.child.pid).memory_info().rss / 1e9:.1f}"]
