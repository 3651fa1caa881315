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


def payments(count: int, *, payers: int = 60, payees: int = 80, days: int = 60) -> list[dict[str, Any]]:
    """Payments whose `why` names one of three kinds of fraud. No kind shows in the amount or the device alone."""
    random = np.random.default_rng(0)
    usual, compromised = random.lognormal(3, 1.2, payers), random.uniform(-20, 3 * days, payees)
    events = []
    for number, day in enumerate(np.linspace(0, days, count).tolist()):
        payer, payee, lot = int(random.integers(payers)), int(random.integers(payees)), random.random()
        why = (
            "payee"
            if 0 <= day - compromised[payee] < 12
            else "amount"
            if lot < 0.02
            else "device"
            if lot < 0.04
            else None
        )
        amount = usual[payer] * random.uniform(0.7, 1.3) * (6 if why == "amount" else 1)
        device = f"d{(payer + (random.integers(1, payers) if why == 'device' else 0)) % payers}"
        event = {"id": f"p{number}", "src": f"u{payer}", "dst": f"shop{payee}", "time": round(START + 86400 * day)}
        events.append(event | {"features": {"amount": round(amount, 2), "device": device}, "why": why})
    return events


def dataset(events: list[dict[str, Any]], *, bipartite: bool = False) -> Dataset:
    checked = [EVENT.validate_python(event) for event in events]
    return to_dataset(
        checked, IdSpace(bipartite), sorted(commonest_features(event.get("features") for event in checked))
    )


def real(folder: Path, name: str) -> Dataset:
    from app.events.files.datasets import read_files
    from app.events.files.options import Options

    return read_files(folder / f"{name}.csv.gz", Options(features="f*" if name == "mooc" else None)).data
