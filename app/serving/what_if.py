"""Classifies events' sources as if the events had happened. Nothing is stored."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from app.events.expected import Expected, FeatureValues
from app.events.schema import Event
from app.events.times import iso, now
from app.events.values import read_class
from app.serving.ids import read_ids
from app.serving.queries import Answer, Queries
from app.serving.query_time import default_time
from app.serving.roles import check_meetings, check_subjects, cold_among
from app.serving.supposed import about_event, kind_of, time_of
from app.sql.intake import check_destination
from model.features import FeatureEncoder, value_hash
from model.ids import node_keys
from model.inference import SOURCE
from model.rows import to_dataset


class FeatureNotes(TypedDict):
    unknown_features: list[str]  # sent, but not read by this version
    missing_features: list[str]  # read by this version, but not sent
    unknown_values: NotRequired[list[str]]  # text features whose value the version does not tell from other rare ones


class WhatIf(NamedTuple):
    answer: Answer
    notes: FeatureNotes


async def classify_events(
    queries: Queries, written: Sequence[Event], task_name: str | None, *, explain: bool, is_list: bool
) -> list[WhatIf]:
    """Each is classified as if it alone had happened. With `is_list`, a refusal says which one it is about."""
    state, ids, arrival = queries.state, queries.state.head.ids, now()
    names, ends = [], 1 if state.head.no_dst else 2
    for at, each in enumerate(written):
        with about_event(at, is_list):
            check_destination(dst := each.get("dst"), state.head)
            source = await read_ids(state, "src", [each["src"]])
            names.append(source if dst is None else source + await read_ids(state, "dst", [dst]))
    events = [Event(src=src, dst=next(iter(dst), None)) for src, *dst in names]
    keys = node_keys(name for event in events for name in ids.ends(event)[:ends])

    async with state.holding(keys) as build:
        task, expected = build.model.task(task_name), Expected.of(build.model)
        roles, afterwards = build.graph.roles(state.unless_erased(keys)).reshape(len(events), -1).tolist(), []
        for at, (event, each) in enumerate(zip(events, written, strict=True)):
            with about_event(at, is_list):
                check_meetings(build.model, ids, names[at], roles[at], ends)
                check_subjects(task, ids, [event["src"]], [roles[at][0] | SOURCE])
                event["features"] = expected.read(each.get("features") or {})
                event["kind"] = kind_of(each, build)
                happens = event["time"] = time_of(each, build, arrival)
                if (label := read_class(each.get("label") or "")) is not None:
                    event["label"], event["task"] = label, expected.label_task(task.name)
            afterwards.append(build.position.after(happens, arrival))

        times = [default_time(build.model, position) for position in afterwards]
        until = max(position.newest for position in afterwards) if task.at_event else max(times)
        waiting, data = await queries.waiting.up_to(build, task, until), to_dataset(events, ids, expected.features)
        verdicts = build.graph.what_ifs(data, task.name, np.array(times), waiting, state.erased, explain=explain)
    return [
        WhatIf(
            Answer([row], build, iso(times[at]), cold_among(names[at], roles[at]), verdicts.explanations[at : at + 1]),
            _notes(build.model.features, events[at].get("features") or {}),
        )
        for at, row in enumerate(verdicts.probabilities.tolist())
    ]


def _notes(encoder: FeatureEncoder, features: FeatureValues) -> FeatureNotes:
    sent = {name: value for name, value in features.items() if value is not None}
    notes = FeatureNotes(
        unknown_features=sorted(sent.keys() - encoder.names), missing_features=sorted(encoder.names - sent.keys())
    )
    texts = {name: value for name, value in sent.items() if name not in encoder.numbers or isinstance(value, str)}
    rare = [name for name, known in encoder.texts.items() if name in texts and value_hash(texts[name]) not in known]
    if rare:
        notes["unknown_values"] = rare
    return notes
