"""Reads events, ids and times as a person gives them to a GraphState. The service has read its own already."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from model.attributes import Attributes, Described
from model.description import ModelDescription
from model.errors import QueryError
from model.events import Array, Dataset
from model.ids import IdSpace, node_keys, side_in
from model.label_routing import label_task
from model.rows import Row, to_dataset
from model.times import parse_time


def read_time(time: str | float | datetime) -> int:
    return parse_time(time.isoformat() if isinstance(time, datetime) else time)


def read_events(events: Sequence[Row], model: ModelDescription) -> Dataset:
    rows = [_as_stored(event, model) for event in events]
    return to_dataset(rows, IdSpace(model.bipartite), model.features.names)


def _as_stored(event: Row, model: ModelDescription) -> Row:
    if missing := [key for key in ("src", "time") if event.get(key) is None]:
        raise QueryError(f"each event needs {' and '.join(missing)}")
    row: dict[str, Any] = {
        key: _text(event[key]) for key in ("src", "dst", "label", "kind") if event.get(key) is not None
    }
    row["time"], row["features"] = read_time(event["time"]), event.get("features")
    if isinstance(row["features"], list):
        row["features"] = {str(at): value for at, value in enumerate(row["features"])}
    if "label" in row:
        row["task"] = label_task(model.label_sources, event.get("task"))
    return row


def read_described(attributes: Mapping[str, Attributes], model: ModelDescription) -> list[Described]:
    names = [IdSpace(model.bipartite).source(str(name)) for name in attributes]
    nodes = zip(node_keys(names).tolist(), attributes.values(), map(side_in, names), strict=True)
    return [Described(*node) for node in nodes]


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_nodes(nodes: Sequence[Any] | Array, model: ModelDescription) -> Array:
    """The keys of a list of ids, or of rows that each have a source and its candidates."""
    if isinstance(nodes, str):
        raise QueryError("give a list of nodes, even for one")
    rows = [list(row) if isinstance(row, list | tuple | np.ndarray) else [row] for row in nodes]
    if len(set(map(len, rows))) != 1 or not rows[0]:
        raise QueryError("give at least one row of nodes, and as many nodes in each")
    ids = IdSpace(model.bipartite)
    return np.array([node_keys([ids.source(str(src)), *map(ids.destination, map(str, rest))]) for src, *rest in rows])
