"""Classifies an event's source as if the event had happened. It works on copies, so nothing is stored."""

import numpy as np

from app.events.columns import to_dataset
from app.events.schema import Event
from app.events.times import iso, now
from app.memory.active import Active
from app.memory.builds import apply_stretch
from app.serving.answers import answer, class_probabilities
from app.serving.moments import default_time
from app.serving.queries import Answer
from app.sql.log import Stretch
from model.state.needs import missing_keys


async def classify_event(active: Active, event: Event) -> Answer:
    arrival = now()
    event = event if event.get("time") is not None else {**event, "time": arrival}
    data = to_dataset([event], active.head.bipartite, event.get("features") or ())
    keys = data.events.ends[0]
    async with active.holding(keys) as build:
        predictor, table, rows = build.predictor, build.table, active.rows(build, keys)
        present = np.zeros(len(table) + 1, np.uint8)
        present[rows[rows > 0]] = 1
        around = table.index.find(
            missing_keys(table.traces, table.index.cells, present, keys[rows > 0], predictor.memory.neighbours)
        )
        needed = np.setdiff1d(np.append(rows, around), [0])
        copy = predictor.table(1)
        copy.load(table.records(needed))
        cold = [
            name for name, row in zip((event["src"], event["dst"]), rows, strict=True) if not table.traces["count"][row]
        ]
        position = build.position.after(int(data.events.time[0]), arrival)
    apply_stretch(predictor, copy, Stretch(data.events, data.labels))
    time = default_time(predictor, position)
    values = answer(class_probabilities, predictor, copy, copy.index.find(keys[:1, None]), np.array([time]))
    return Answer(values.tolist(), build, iso(time), list(dict.fromkeys(cold)))
