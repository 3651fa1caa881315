"""Files of events and labels as a Dataset in memory, for a backtest."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from app.errors import InvalidError
from app.events.expected import commonest_features
from app.events.files.catalogues import node_chunks, open_catalogues
from app.events.files.events import event_chunks, refuse_near_misses
from app.events.files.options import Options
from app.events.files.reader import Contents, Rows, open_rows
from app.events.spool import Spool
from model.attributes import FROM_THE_START, history_of
from model.events import DEFAULT_TASK, NO_EVENT, NO_LABELS, UNSTATED, Dataset, Events, Labels
from model.ids import IdSpace, node_key, node_keys, side_in
from model.rows import to_dataset

CHUNK = 50_000
ID = "id"  # the tag that holds the events' ids, so that they stay with them


class FileLog(NamedTuple):
    data: Dataset
    summaries: list[dict[str, Any]]  # of the file of events, of any catalogues, and last of any file of labels
    names: dict[int, str]  # the nodes' ids by key, if they were asked for


def read_files(
    path: Path,
    options: Options,
    labels: Path | None = None,
    catalogues: Mapping[Contents, Path] | None = None,
    *,
    with_names: bool = False,
) -> FileLog:
    with contextlib.ExitStack() as stack:
        files = [rows := stack.enter_context(open_rows(path, options, any_time=True))]
        if labels:
            files.append(stack.enter_context(open_rows(labels, options.beside_events(), holds="labels", any_time=True)))
        for each in files:
            each.require_usable()
        refuse_near_misses(*files)
        ids = IdSpace(rows.is_bipartite(None))
        data, names = _events(rows, ids, with_names)
        summaries = [rows.summary() | {"bipartite": ids.bipartite}]
        data, _ = _with_labels(data, ids, rows.late_labels(CHUNK))
        for each in files[1:]:
            data, unmatched = _with_labels(data, ids, each.read(CHUNK))
            if unmatched == each.count:
                hint = (
                    ". Events have ids only with --id" if "event" in each.roles and ID not in data.events.tags else ""
                )
                raise InvalidError(f"{each.path}: no label matches an event or a node of {path}{hint}")
            summaries.append(each.summary() | {"unmatched": unmatched})
        described = [
            stack.enter_context(each)
            for each in open_catalogues(catalogues or {}, options.beside_events(), any_time=True)
        ]
        for each in described:
            each.require_usable()
        summaries[1:1] = [each.summary() for each in described]
        data = _with_attributes(data, ids, described)
    return FileLog(data, summaries, names)


def _with_attributes(data: Dataset, ids: IdSpace, catalogues: list[Rows]) -> Dataset:
    """A node's first undated attributes hold from the start. Later ones hold from now, so no backtest sees them."""
    changes, sides, in_events = defaultdict(list), {}, np.unique(data.events.ends)
    for rows in catalogues:
        nodes = [node for chunk in node_chunks(rows, CHUNK) for node in chunk]
        names = [ids.of_side(node["node"], node["side"]) for node in nodes]
        if not np.isin(keys := node_keys(names), in_events).any():
            raise InvalidError(
                f"{rows.path}: none of its nodes, such as {names[0]!r}, is in an event{rows.mapping.guesses(['node'])}"
            )
        for key, name, node in zip(keys.tolist(), names, nodes, strict=True):
            sides[key] = node["side"] or side_in(name)
            if node["attributes"] and ((time := node.get("time")) is not None or key not in changes):
                changes[key].append((FROM_THE_START if time is None else time, node["attributes"]))
    described = [state for key, own in changes.items() for state in history_of(key, sides[key], own)]
    return replace(
        data, described=described, text_attributes=frozenset().union(*(rows.mapping.texts for rows in catalogues))
    )


def _events(rows: Rows, ids: IdSpace, with_names: bool) -> tuple[Dataset, dict[int, str]]:
    spool, labels, event_ids, names = Spool(rows.count), [], [], set[str]()
    for chunk in event_chunks(rows, CHUNK):
        part = to_dataset(chunk, ids, commonest_features(event.get("features") for event in chunk))
        labels.append(replace(part.labels, event=part.labels.event + spool.count))
        spool.add(part.events)
        event_ids += [event.get("id") for event in chunk] if "id" in rows.roles else []
        names.update(name for event in chunk if with_names for name in ids.ends(event))
    events, categories = spool.events(), frozenset(name for name, kind in rows.feature_types.items() if kind == "text")
    tags = events.tags | ({ID: np.array(event_ids, object)} if event_ids else {})
    data = Dataset(
        replace(events, categories=categories, tags=tags), Labels.join(labels), ids.bipartite, rows.mapping.sides
    )
    return data, dict(zip(node_keys(names).tolist(), names, strict=True))


def _with_labels(data: Dataset, ids: IdSpace, chunks: Iterable[list[dict[str, Any]]]) -> tuple[Dataset, int]:
    """Add labels as the log would take them: a later one corrects an earlier one. Returns how many matched nothing."""
    if not (rows := [row for chunk in chunks for row in chunk]):
        return data, 0
    events, earlier = data.events, data.labels
    subjects = zip(
        *(column.tolist() for column in (earlier.node, earlier.time, earlier.event, earlier.task)), strict=True
    )
    standing = dict(zip(subjects, earlier.value.tolist(), strict=True))
    position_of = {name: at for at, name in enumerate(events.tags.get(ID, ()))}
    nodes, added, unmatched = set(np.unique(events.ends).tolist()), [], 0
    for row in rows:
        label = _placed(row, events, ids, position_of)
        if label is None or label["node"] not in nodes:
            unmatched += 1
            continue
        known, task = row.get("known"), row.get("task") or DEFAULT_TASK
        subject = (label["node"], label["time"], label["event"], task)
        if (replaces := standing.get(subject)) != row["label"]:
            standing[subject] = row["label"]
            known = UNSTATED if known is None else known
            added.append(label | {"value": row["label"], "known": known, "replaces": replaces, "task": task})
    columns = {
        each.name: np.array([label[each.name] for label in added], getattr(NO_LABELS, each.name).dtype)
        for each in fields(Labels)
    }
    return replace(data, labels=Labels.join([earlier, Labels(**columns)])), unmatched


def _placed(row: Mapping[str, Any], events: Events, ids: IdSpace, position_of: dict[str, int]) -> dict[str, int] | None:
    if "event" not in row:
        node = node_key(ids.source(row["node"]))
        return {"node": node, "time": row["time"], "event": NO_EVENT, "partner": node}
    if (at := position_of.get(row["event"])) is None:
        return None
    return {"node": int(events.src[at]), "time": int(events.time[at]), "event": at, "partner": int(events.dst[at])}
