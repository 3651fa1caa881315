"""Large generated logs with skewed degrees."""

from pathlib import Path

import numpy as np

from model.events import SECOND, Events

START = 1_700_000_000


def skewed_pairs(
    count: int, nodes: int, *, skew: float = 3, seed: int = 0, every_node: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of users, and of a tenth as many items. A higher skew gives larger hubs; half of the events repeat.

    With `every_node`, each has an event, however few there are.
    """
    random, items = np.random.default_rng(seed), max(nodes // 11, 2)
    users = ((nodes - items) * random.random(count) ** (skew / 2)).astype(np.int64)
    favourite = (users * 2654435761 + random.integers(3, size=count) * 40503) % 1000003 / 1000003
    chosen = (items * np.where(random.random(count) < 0.5, favourite, random.random(count)) ** skew).astype(np.int64)
    for column, size in ((users, nodes - items), (chosen, items)) if every_node else ():
        column[random.permutation(count)[:size]] = np.arange(size)
    return users, chosen


def skewed(count: int, nodes: int, *, skew: float = 3, every_node: bool = False) -> Events:
    users, items = skewed_pairs(count, nodes, skew=skew, every_node=every_node)
    spread = np.int64(0x2545F4914F6CDD1D)  # keys are expected to look like hashes
    return Events((2 * users + 2) * spread, (2 * items + 1) * spread, (START + np.arange(count)) * SECOND)


def write_skewed(path: Path, count: int, nodes: int, *, skew: float = 3, every_node: bool = False) -> Path:
    import duckdb

    users, items = skewed_pairs(count, nodes, skew=skew, every_node=every_node)
    columns = {"user_id": users, "item_id": items, "time": START + np.arange(count)}  # noqa: F841 - DuckDB reads it
    duckdb.sql("FROM columns").write_csv(str(path))
    return path
