"""Writes a backtest's answer for each of its test cases. The answers come by the code that serves."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from app.events.files.datasets import ID
from app.events.times import iso
from app.export_files import FLAG, NUMBER, TEXT, TIME, write_table
from app.scratch import scratch_folder
from model.events import NO_EVENT, Dataset
from model.inference import Examples, GraphState


def write_predictions(
    state: GraphState, log: Dataset, tested: Mapping[str, Examples], names: Mapping[int, str], path: Path
) -> int:
    """`state` has no memory yet, and `tested` has each task's cases in the log. Returns the number of rows."""
    tasks, events = state.description.tasks, log.events
    probabilities = state.classify_along(log, {task: each.cases for task, each in tested.items()})
    classes = list(dict.fromkeys(name for task in tested for name in tasks[task].classes))
    has_destinations = (events.src != events.dst).any()

    def rows() -> Iterator[tuple[Any, ...]]:
        for task, cases in tested.items():
            columns = (cases.node, cases.time, cases.event, cases.value, probabilities[task])
            for node, time, event, label, row in zip(*(column.tolist() for column in columns), strict=True):
                name = events.tags[ID][event] if event != NO_EVENT and ID in events.tags else None
                dst = names[int(events.dst[event])] if event != NO_EVENT and has_destinations else None
                of_classes = map(dict(zip(tasks[task].classes, row, strict=True)).get, classes)
                yield (
                    task,
                    name,
                    names[node],
                    dst,
                    iso(time),
                    label,
                    1 - row[0],
                    tasks[task].raises_alert(row),
                    *of_classes,
                )

    columns = dict.fromkeys(("task", "id", "node", "dst"), TEXT) | {
        "time": TIME,
        "label": TEXT,
        "risk": NUMBER,
        "alert": FLAG,
    }
    with scratch_folder() as scratch:
        return write_table(columns | {f"p_{name}": NUMBER for name in classes}, rows(), path, scratch)
