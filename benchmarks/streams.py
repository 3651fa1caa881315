"""Generated logs, and the real ones in a --data folder."""

from pathlib import Path
from typing import Any

import numpy as np

from app.events.columns import commonest_features, to_dataset
from app.events.schema import EVENT
from model.events import SECOND, Dataset, Events

START = 1_700_000_000


def shop(count: int, *, seed: int = 0, users: int = 60, items: int = 30, start: float = START) -> list[dict[str, Any]]:
    """Events as POST /events takes them. Each user keeps to a few items; "big" marks a large amount.

    There are ties, self-loops and missing features.
    """
    random, time, events = np.random.default_rng(seed), start, []
    for _ in range(count):
        time += int(random.choice([0, 1, 30, 200]))
        user = int(random.integers(users))
        item = int(user * 7 + random.integers(3) if random.random() < 0.85 else random.integers(items)) % items
        amount = round(float(random.lognormal(3, 1)), 2)
        event = {"src": f"u{user}", "dst": f"u{user}" if random.random() < 0.01 else f"i{item}", "time": time}
        if random.random() < 0.9:
            event["features"] = {"amount": amount, "kind": ["view", "buy"][int(random.integers(2))]}
            event["label"] = "big" if amount > 60 else "small"
        events.append(event)
    return events


def dataset(events: list[dict[str, Any]], *, bipartite: bool = False) -> Dataset:
    checked = [EVENT.validate_python(event) for event in events]
    return to_dataset(checked, bipartite, sorted(commonest_features(event.get("features") for event in checked)))


def skewed_pairs(count: int, nodes: int, *, skew: float = 3, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of users, and of a tenth as many items. A higher skew gives larger hubs; half of the events repeat."""
    random, items = np.random.default_rng(seed), max(nodes // 11, 2)
    users = ((nodes - items) * random.random(count) ** (skew / 2)).astype(np.int64)
    favourite = (users * 2654435761 + random.integers(3, size=count) * 40503) % 1000003 / 1000003
    return users, (items * np.where(random.random(count) < 0.5, favourite, random.random(count)) ** skew).astype(
        np.int64
    )


def skewed(count: int, nodes: int, *, skew: float = 3) -> Events:
    users, items = skewed_pairs(count, nodes, skew=skew)
    spread = np.int64(0x2545F4914F6CDD1D)  # keys are expected to look like hashes
    return Events((2 * users + 2) * spread, (2 * items + 1) * spread, (START + np.arange(count)) * SECOND)


def write_skewed(path: Path, count: int, nodes: int, *, skew: float = 3) -> Path:
    import duckdb

    users, items = skewed_pairs(count, nodes, skew=skew)
    columns = {"user_id": users, "item_id": items, "time": START + np.arange(count)}  # noqa: F841 - DuckDB reads it
    duckdb.sql("FROM columns").write_csv(str(path))
    return path


def real(folder: Path, name: str) -> Dataset:
    from app.events.files.events import read_file
    from app.events.files.options import Options

    return read_file(folder / f"{name}.csv.gz", Options(features="f*" if name == "mooc" else None))[0]
