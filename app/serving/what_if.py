"""Classifies an event's source as if the event had happened. It works on copies, so nothing is stored."""

from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from app.events.columns import to_dataset
from app.events.expected import Expected, FeatureValues
from app.events.schema import Event
from app.events.times import iso, now
from app.events.values import read_class
from app.memory.builds import Build
from app.serving.answers import answer, class_probabilities, question_of
from app.serving.moments import default_time, refuse_the_past
from app.serving.queries import Answer, Queries
from app.serving.roles import check_meetings, check_subjects, sides_of
from app.sql.intake import check_destination
from model.events import Array, Labels
from model.features import FeatureEncoder, value_hash
from model.labels.known import apply_log, in_effect
from model.pace import pause_for
from model.state.needs import missing_keys
from model.state.table import Table


class FeatureNotes(TypedDict):
    unknown_features: list[str]  # sent, but not read by this version
    missing_features: list[str]  # read by this version, but not sent
    unknown_values: NotRequired[list[str]]  # text features whose value the version does not tell from other rare ones


async def classify_event(queries: Queries, written: Event) -> tuple[Answer, FeatureNotes]:
    active, arrival = queries.active, now()
    check_destination(written.get("dst"), active.head)
    (src,), dst = await active.read_ids("src", [written["src"]]), written.get("dst")
    names = [src, *([] if dst is None else await active.read_ids("dst", [dst]))]
    event = Event(src=src, dst=dst and names[1], time=0, label=read_class(written.get("label") or ""))
    keys = to_dataset([event], active.head.bipartite, ()).events.ends[0, : len(names)]

    async with active.holding(keys) as build:
        predictor, rows = build.predictor, active.rows(build, keys)
        question, sides = question_of(predictor), sides_of(build.table.traces, rows)
        check_meetings(predictor, active.head.bipartite, names, sides, len(names))
        features = event["features"] = Expected.of(predictor.features, []).read(written.get("features") or {})
        happens = event["time"] = _time_of(written, build, arrival)
        position = build.position.after(happens, arrival)
        time = default_time(predictor, position)
        counted_until = position.newest if question.at_event else time
        due, copy = await queries.waiting.due(build, counted_until), _copy_around(build, keys[rows > 0])

    data = to_dataset([event], active.head.bipartite, features)
    own = in_effect(predictor, data.labels, counted_until)
    apply_log(predictor, copy, data.events, Labels.join([due, own]) if due else own)
    source = copy.index.find(keys[:1])
    check_subjects(predictor, active.head.bipartite, names[:1], sides_of(copy.traces, source))
    values = answer(class_probabilities, predictor, copy, source[:, None], np.array([time]))
    cold = [name for name, side in zip(names, sides, strict=True) if not side]
    return Answer(values.tolist(), build, iso(time), list(dict.fromkeys(cold))), _notes(predictor.features, features)


def _time_of(event: Event, build: Build, arrival: int) -> int:
    """With no time it happens now, unless now would be a leap for an old log. Then it follows the newest event."""
    if (time := event.get("time")) is not None:
        refuse_the_past(build, time)
        return int(time)
    leaps = not build.position.live and arrival > build.position.newest + pause_for(build.predictor.clock.span)
    return default_time(build.predictor, build.position) if leaps else arrival


def _copy_around(build: Build, keys: Array) -> Table:
    """A table of these nodes and of the partners of their newest events."""
    table, neighbours = build.table, build.predictor.memory.neighbours
    present = np.zeros(len(table) + 1, np.uint8)
    present[rows := table.index.find(keys)] = 1
    around = table.index.find(missing_keys(table.traces, table.index.cells, present, keys, neighbours))
    copy = build.predictor.table(1)
    copy.load(table.records(np.setdiff1d(np.append(rows, around), [0])))
    return copy


def _notes(encoder: FeatureEncoder, features: FeatureValues) -> FeatureNotes:
    sent = {name: value for name, value in features.items() if value is not None}
    notes = FeatureNotes(
        unknown_features=sorted(sent.keys() - encoder.names), missing_features=sorted(encoder.names - sent.keys())
    )
    texts = {name: value for name, value in sent.items() if name not in encoder.numbers or isinstance(value, str)}
    if rare := [
        name for name, known in encoder.texts.items() if name in texts and value_hash(texts[name]) not in known
    ]:
        notes["unknown_values"] = rare
    return notes
