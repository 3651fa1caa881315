"""Top-10 lists from a real server's /recommend, beside the rivals' on the same cases."""

import functools
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from app import limits
from app.events.files.events import event_chunks
from app.events.files.options import Options
from app.events.files.reader import open_rows
from app.events.schema import Event
from app.events.times import iso
from app.settings import Settings
from app.sql.append import Batch, append_events
from app.sql.database import Database
from benchmarks.list_cases import Exam
from benchmarks.processes import ADMIN_KEY, Api, cpdg
from model.evaluation.top_k import Graded
from model.events import Array, Events

LOGS = {
    "Retail": ("as-found/online_retail", Options(where="Quantity > 0", skip_bad_rows=True)),
    "Beauty": ("amazon_beauty", Options()),
    "Sports": ("amazon_sports", Options()),
    "Gowalla": ("gowalla_nyc", Options()),
    "Complete Journey": ("completejourney", Options()),
}
INNER, TEST = (0.8, 0.9), (0.9, 1.0)

Figures = dict[str, dict[str, float]]  # by measure


@functools.lru_cache(1)
def numbered(data: Path, name: str) -> Events:
    """The log in time order, with each side's nodes numbered from 0 as they first come."""
    file, options = LOGS[name]
    with open_rows(data / f"{file}.csv.gz", options) as rows:
        (events,) = event_chunks(rows, rows.count)
    events.sort(key=lambda event: event["time"])

    def numbers(end: str) -> Array:
        known: dict[str, int] = {}
        return np.array([known.setdefault(event[end], len(known)) for event in events])

    return Events(numbers("src"), numbers("dst"), np.array([event["time"] for event in events]))


def _rows(events: Events) -> list[Event]:
    columns = zip(events.src.tolist(), events.dst.tolist(), events.time.tolist(), strict=True)
    return [Event(src=str(src), dst=str(dst), time=moment) for src, dst, moment in columns]


def _answers(api: Api, exam: Exam) -> dict[str, Graded]:
    def top(source: int, **query: Any) -> Array:
        items = api.client.get("/recommend", params={"src": source, **query}).raise_for_status().json()["items"]
        return np.array([item["dst"].removeprefix("item:") for item in items], np.int64)

    cases, lists, sent = exam.at_the_cut, [], exam.cut
    graded = {
        "all": Graded.of([top(source) for source in cases.sources], cases.truth.all),
        "new": Graded.of([top(source, exclude_seen=True) for source in cases.sources], cases.truth.new),
    }
    for source, seen in zip(exam.next_events.sources, exam.next_events.seen, strict=True):
        for start in range(sent, seen, limits.EVENTS_A_REQUEST):
            rows = _rows(exam.events[start : min(seen, start + limits.EVENTS_A_REQUEST)])
            body = [row | {"time": iso(row["time"])} for row in rows]
            assert api.client.post("/events?allow_gap=true", json=body).json()["applied"]
        sent = seen
        lists.append(top(source, time=iso(int(exam.events.time[seen]))))
    return graded | {"next": Graded.of(lists, exam.next_events.truth.all)}


def ours(data: Path, seed: int, name: str) -> Figures:
    """Trains a deployment on the events before the cut, with default settings, and asks it over HTTP."""
    exam = Exam.of(numbered(data, name), *TEST)
    with TemporaryDirectory() as home:
        environment = {"CPDG_HOME": home, "CPDG_ADMIN_KEY": ADMIN_KEY, "OMP_NUM_THREADS": "1"}
        database = Database.of(Settings.model_construct(home=Path(home)))
        with database.write() as connection:
            append_events(connection, [Batch(_rows(exam.events[: exam.cut]))], True)
        database.close()
        cpdg(environment, "train", "--set", f"seed={seed}")
        with Api(environment, "--no-trainer") as api:
            return {measure: exam.summary(graded) for measure, graded in _answers(api.wait_for("ready"), exam).items()}


def rival(data: Path, seed: int, name: str, method: str) -> Figures:
    from benchmarks.list_rivals import tuned  # The rivals' libraries come with the `bench` extra.

    events = numbered(data, name)
    return tuned(method, Exam.of(events, *INNER), Exam.of(events, *TEST))
