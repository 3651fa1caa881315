"""Training and /recommend on a catalogue that is far too large for an item-by-item matrix."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import psutil

from benchmarks.load import load
from benchmarks.processes import ADMIN_KEY, Api, cpdg, peak_of_training
from benchmarks.skewed import START

EVENTS, USERS, ITEMS, GROUPS = 1_200_000, 60_000, 200_000, 50


def write_shop(path: Path) -> Path:
    """Every item is bought at least once. Otherwise a user mostly buys within a group, and its popular items most."""
    random = np.random.default_rng(0)
    users, drawn = random.integers(USERS, size=EVENTS), (ITEMS * random.random(EVENTS) ** 4).astype(np.int64)
    items = np.where(random.random(EVENTS) < 0.8, drawn - drawn % GROUPS + users % GROUPS, drawn)
    items[random.permutation(EVENTS)[:ITEMS]] = np.arange(ITEMS)
    columns = {"user_id": users, "item_id": items, "time": START + 10 * np.arange(EVENTS)}  # noqa: F841 - DuckDB reads it
    duckdb.sql("FROM columns").write_csv(str(path))
    return path


def rows() -> Iterator[list[object]]:
    yield ["", f"{ITEMS:,} items, {USERS:,} users, {EVENTS:,} events"]
    with TemporaryDirectory() as home:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY}
        cpdg(environment, "import", write_shop(Path(home, "events.csv")))
        yield ["Training's peak memory, GB", f"{peak_of_training(environment, 'pretrain_epochs=1'):.1f}"]
        lists = cpdg(environment, "models")["models"][0]["metrics"]["recommend"]
        for name, figures in (("CPDG", lists), ("EASE on the top 20,000", lists["rivals"]["item_to_item"])):
            yield [f"NDCG@10 on new items, {name}", f"{100 * figures['new']['ndcg']:.1f}"]
        yield ["The model's file, MB", f"{Path(home, 'models/v1/model.safetensors').stat().st_size / 1e6:.0f}"]
        with Api(environment, "--no-trainer") as api:
            api.wait_for("ready", 600)
            for title, query in (("", ""), (" with exclude_seen", "&exclude_seen=true")):
                requests = [(f"/recommend?src={user}{query}", None) for user in range(0, USERS, 7)]
                yield [f"GET /recommend{title}, median ms", f"{load(api.url, requests, 1, 5).median:.1f}"]
            yield ["The API's memory, GB", f"{psutil.Process(api.child.pid).memory_info().rss / 1e9:.1f}"]
