"""Turns events that come as rows, each a dictionary, into columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from model.events import DEFAULT_TASK, NO_LABELS, TAGS, Array, Dataset, Events, Labels
from model.ids import IdSpace, node_keys

Row = Mapping[str, Any]


def feature_columns(rows: Sequence[Row | None], wanted: Collection[str]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The numeric and the text columns of these features. A feature that has both kinds of value is in both."""
    numbers, texts = {}, {}
    for name in wanted:
        values = [features.get(name) if features else None for features in rows]
        types = set(map(type, values)) - {type(None)}
        if str in types:
            texts[name] = text_column([value if type(value) is str else None for value in values])
            values = [None if type(value) is str else value for value in values]
        if types - {str}:
            numbers[name] = np.array(values, np.float64)
    return numbers, texts


def text_column(values: Sequence[str | None]) -> Array:
    """An array in which equal strings share their memory."""
    distinct = {value: value for value in set(values)}
    return np.array([distinct[value] for value in values], object)


def task_column(tasks: Sequence[str | None]) -> Array:
    return text_column([task or DEFAULT_TASK for task in tasks])


def tag_columns(tags: Mapping[str, Sequence[str | None]]) -> dict[str, Array]:
    return {name: text_column(values) for name, values in tags.items() if any(values)}


def labels_with(events: Events, values: Sequence[str | None], tasks: Sequence[str | None]) -> Labels:
    """The labels that came with these events."""
    if not any(values):
        return NO_LABELS
    return Labels.of_events(events, text_column(values), task_column(tasks) if any(tasks) else None)


def to_dataset(rows: Sequence[Row], ids: IdSpace, features: Collection[str]) -> Dataset:
    """Each row has the keys that POST /events takes, and its time in microseconds."""

    def column(key: str) -> list[Any]:
        return [row.get(key) for row in rows]

    ends = [ids.ends(row) for row in rows]
    events = Events(
        node_keys(src for src, _ in ends),
        node_keys(dst for _, dst in ends),
        np.array(column("time"), np.int64),
        *feature_columns(column("features"), features),
        tag_columns({name: column(name) for name in TAGS}),
    )
    return Dataset(events, labels_with(events, column("label"), column("task")), ids.bipartite)
