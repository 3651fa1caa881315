"""Shops' logs with their kinds and catalogues, and a model trained on each up to a cut, as for serving."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from model.attributes import Described
from model.config import Config
from model.events import SECOND, Array, Dataset, Events
from model.ids import node_keys
from model.inference import GraphState
from model.rows import text_column
from model.training.pipeline import train

RETAIL = """
    SELECT CustomerID::BIGINT AS user_id, StockCode AS item_id, epoch(InvoiceDate) AS time
    FROM read_csv('{}/as-found/online_retail.csv.gz', types={{'StockCode': 'VARCHAR', 'InvoiceNo': 'VARCHAR'}})
    WHERE CustomerID IS NOT NULL AND Quantity > 0
"""
LOGS = {
    "RetailRocket": "FROM '{}/retailrocket.csv.gz'",
    "Taobao": "FROM '{}/taobao_buyers.csv.gz'",
    "Beauty": "FROM '{}/amazon_beauty.csv.gz'",
    "Retail": RETAIL,
}
CATALOGUES = {
    "Beauty": "FROM read_csv('{}/amazon_beauty_items.csv.gz', all_varchar=true)",
    "Retail": "SELECT item_id, title FROM '{}/online_retail_items.csv.gz'",  # Its prices come from the whole year.
}
INNER, TEST = (0.8, 0.9), (0.9, 1.0)


@dataclass(frozen=True)
class Shop:
    """The events from `cut` on are tested."""

    events: Events
    catalogue: list[Described]
    cut: int

    @property
    def before(self) -> Events:
        return self.events[: self.cut]

    @property
    def later(self) -> Events:
        return self.events[self.cut :]

    def only(self, which: Array) -> "Shop":
        return replace(self, events=self.events[which], cut=int(which[: self.cut].sum()))

    def trained(self, *, with_catalogue: bool = False, **settings: Any) -> GraphState:
        log = Dataset(self.before, bipartite=True, described=self.catalogue if with_catalogue else ())
        return train(log, Config.of(**settings)).state


@functools.lru_cache(4)
def shop(data: Path, name: str, span: tuple[float, float]) -> Shop:
    """The test lies between these quantiles of time."""
    columns = duckdb.sql(LOGS[name].format(data)).fetchnumpy()
    events = Events(
        node_keys(f"user:{each}" for each in columns["user_id"]),
        node_keys(f"item:{each}" for each in columns["item_id"]),
        (columns["time"] * SECOND).astype(np.int64),
        tags={"kind": text_column(columns["event"].tolist())} if "event" in columns else {},
    )
    events = Dataset(events).in_time_order().events
    first, last = np.quantile(events.time, span)
    events = events[: np.searchsorted(events.time, last, "right")]
    return Shop(events, _catalogue(data, name), int(np.searchsorted(events.time, first)))


def _catalogue(data: Path, name: str) -> list[Described]:
    if name not in CATALOGUES:
        return []
    table = duckdb.sql(CATALOGUES[name].format(data))
    rows = [{name: value for name, value in zip(table.columns, row, strict=True) if value} for row in table.fetchall()]
    keys = node_keys(f"item:{row.pop('item_id')}" for row in rows).tolist()
    return [Described(key, row, "item") for key, row in zip(keys, rows, strict=True)]
