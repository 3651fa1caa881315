"""Classifies an event's source as if the event had happened. Nothing is stored."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from app.events.expected import Expected, FeatureValues
from app.events.schema import Event
from app.events.times import iso, now
from app.events.values import read_class
from app.memory.builds import Build
from app.serving.ids import read_ids
from app.serving.queries import Answer, Queries
from app.serving.query_time import default_time, refuse_the_past
from app.serving.roles import check_meetings, check_subjects, cold_among
from app.sql.intake import check_destination
from model.features import FeatureEncoder, value_hash
from model.ids import node_keys
from model.inference import SOURCE
from model.pace import pause_for
from model.rows import to_dataset


class FeatureNotes(TypedDict):
    unknown_features: list[str]  # sent, but not read by this version
    missing_features: list[str]  # read by this version, but not sent
    unknown_values: NotRequired[list[str]]  # text features whose value the version does not tell from other rare ones


async def classify_event(queries: Queries, written: Event, task_name: str | None) -> tuple[Answer, FeatureNotes]:
    state, ids, arrival = queries.state, queries.state.head.ids, now()
    check_destination(dst := written.get("dst"), state.head)
    names = await read_ids(state, "src", [written["src"]]) + await read_ids(state, "dst", [] if dst is None else [dst])
    event = Event(src=names[0], dst=dst and names[-1], label=read_class(written.get("label") or ""))
    keys = node_keys(ids.ends(event)[: len(names)])

    async with state.holding(keys) as build:
        task, expected = build.model.task(task_name), Expected.of(build.model)
        roles = build.graph.roles(state.unless_erased(keys)).tolist()
        check_meetings(build.model, ids, names, roles, len(names))
        check_subjects(task, ids, names[:1], [roles[0] | SOURCE])
        features = event["features"] = expected.read(written.get("features") or {})
        happens = event["time"] = _time_of(written, build, arrival)
        if event["label"] is not None:
            event["task"] = expected.label_task(task.name)

        afterwards = build.position.after(happens, arrival)
        time = default_time(build.model, afterwards)
        waiting = await queries.waiting.up_to(build, task, afterwards.newest if task.at_event else time)
        data = to_dataset([event], ids, features)
        probabilities = build.graph.what_if(data, task.name, np.array([time]), waiting, state.erased)
    answer = Answer([probabilities.tolist()], build, iso(time), cold_among(names, roles))
    return answer, _notes(build.model.features, features)


def _time_of(event: Event, build: Build, arrival: int) -> int:
    """With no time it happens now, unless now would be a leap for an old log. Then it follows the newest event."""
    if (time := event.get("time")) is not None:
        refuse_the_past(build, time)
        return int(time)
    leaps = not build.position.live and arrival > build.position.newest + pause_for(build.model.clock.span)
    return default_time(build.model, build.position) if leaps else arrival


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
