"""Small generated logs, and the real logs in a --data folder."""

from pathlib import Path
from typing import Any

import numpy as np

from app.events.expected import commonest_features
from app.events.schema import EVENT
from benchmarks.skewed import START
from model.events import Dataset
from model.ids import IdSpace
from model.rows import to_dataset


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


def clubs(count: int, *, users: int = 300, items: int = 400, groups: int = 10) -> list[dict[str, Any]]:
    """Events with few repeats. A user mostly takes the items whose number is like theirs, modulo `groups`."""
    random = np.random.default_rng(0)
    sources, drawn = random.integers(users, size=count), random.integers(items, size=count)
    destinations = np.where(random.random(count) < 0.9, drawn - drawn % groups + sources % groups, drawn)
    pairs = enumerate(zip(sources, destinations, strict=True))
    return [{"src": f"u{user}", "dst": f"i{item}", "time": START + 60 * at} for at, (user, item) in pairs]


def dataset(events: list[dict[str, Any]], *, bipartite: bool = False) -> Dataset:
    checked = [EVENT.validate_python(event) for event in events]
    return to_dataset(
        checked, IdSpace(bipartite), sorted(commonest_features(event.get("features") for event in checked))
    )


def real(folder: Path, name: str) -> Dataset:
    from app.events.files.events import read_file
    from app.events.files.options import Options

    return read_file(folder / f"{name}.csv.gz", Options(features="f*" if name == "mooc" else None))[0]
