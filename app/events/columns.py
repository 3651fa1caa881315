"""Turns events that come as rows into the model's columns."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from app import limits
from app.events.schema import Event, full_ends
from model.events import Array, Dataset, Events, Labels, node_keys

FeatureValues = dict[str, Any] | None


def commonest_features(sample: Iterable[FeatureValues]) -> list[str]:
    counts = Counter(name for features in sample if features for name in features)
    return [name for name, _ in counts.most_common(limits.FEATURES)]


def feature_columns(
    rows: Sequence[FeatureValues], wanted: Collection[str]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Numbers and texts by name. A name that has both kinds of value stands in both."""
    numbers, texts = {}, {}
    for name in wanted:
        values = [features.get(name) if features else None for features in rows]
        kinds = set(map(type, values))
        if str in kinds:
            distinct: dict[str, str] = {}  # so that equal strings share memory
            texts[name] = np.array([distinct.setdefault(v, v) if type(v) is str else None for v in values], object)
            values = [None if type(value) is str else value for value in values]
        if float in kinds:
            numbers[name] = np.array(values, np.float64)
    return numbers, texts


def text_column(values: Sequence[str | None]) -> Array:
    distinct = {value: value for value in set(values)}
    return np.array([distinct[value] for value in values], object)


def to_dataset(rows: Sequence[Event], bipartite: bool | None, wanted: Collection[str]) -> Dataset:
    """Each event must have its time. One with no destination becomes a self-loop."""
    fields = [row.get("field") for row in rows]
    ends = [full_ends(row, bipartite) for row in rows]
    events = Events(
        node_keys(src for src, _ in ends),
        node_keys(dst for _, dst in ends),
        np.array([row["time"] for row in rows], np.int64),
        *feature_columns([row.get("features") for row in rows], wanted),
        text_column(fields) if any(fields) else None,
    )
    return Dataset(events, Labels.of_events(events, text_column([row.get("label") for row in rows])))
