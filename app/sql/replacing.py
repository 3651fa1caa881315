"""Gives stored events a file's values. They keep their offsets, and so their labels."""

from collections.abc import Sequence
from typing import Any, cast

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, update

from app.errors import ConflictError
from app.events.expected import Expected
from app.events.schema import Event
from app.sql.append import digest_of, note_ends
from app.sql.erasure import note_rewrite
from app.sql.head import lock_head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.matching import Match
from app.sql.tables import events, labels
from app.sql.vocabulary import Word, words_in
from model.events import DEFAULT_TASK, TAGS


def replace_events(connection: Connection, matches: Sequence[Match]) -> None:
    """What the file does not give, such as a column that it lacks, stays as it was."""
    head = lock_head(connection)
    intake = Intake(connection, head, [match.event for match in matches], EVENT_ROLES)
    read = [intake.event(match.event) for match in matches]
    keys = note_ends(connection, [event["src"] for event in read], [event["dst"] or "" for event in read])
    rows, label_updates, touched = [], [], set()
    used: set[Word] = set()
    dropped: set[Word] = set()
    for event, match in zip(read, matches, strict=True):
        stored = match.stored
        features = from_json(stored.features or "{}") | (event.get("features") or {})
        texts: dict[str, Any] = {name: event.get(name) or getattr(stored, name) for name in ("id", *TAGS)}
        texts["label"], texts["task"] = label_after(match, intake.expected, event.get("label"))
        meeting = {"src": keys[event["src"]], "dst": keys[event["dst"] or ""], "time": event["time"]}
        digest = texts["id"] and digest_of(cast(Event, {**match.event, **texts, "features": features}), head.ids)
        packed = to_json(features).decode() if features else None
        rows.append({"at": stored.offset, "digest": digest, "features": packed, **texts, **meeting})
        used.update(words_in(texts | {"features": features}))
        dropped.update(words_in(stored._asdict() | {"features": None}))
        if tuple(meeting.values()) != (stored.src, stored.dst, stored.time):
            touched |= {stored.src, stored.dst}
            new_place = {"node": meeting["src"], "partner": meeting["dst"], "time": event["time"]}
            label_updates.append({"at": stored.offset, "old_node": stored.src, **new_place})
    connection.execute(update(events).where(events.c.offset == bindparam("at")), rows)
    if label_updates:
        on_the_event = (labels.c.node == bindparam("old_node"), labels.c.event == bindparam("at"))
        connection.execute(update(labels).where(*on_the_event), label_updates)
    intake.vocabulary.save(used & intake.vocabulary.arriving)
    note_rewrite(connection, head, touched, dropped - used)


def label_after(match: Match, expected: Expected, label: str | None) -> tuple[str | None, str | None]:
    """The label and the task that an event has once it is replaced, where `label` is the file's.

    An event carries one label, so a file's label of one task must not take the place of another task's.
    """
    written, stored = match
    if label is None:  # An empty cell takes the label away, if the file speaks of that label's task.
        is_cleared = "label" in written and (written.get("task") or DEFAULT_TASK) == (stored.task or DEFAULT_TASK)
        return (None, None) if is_cleared else (stored.label, stored.task)
    task = expected.label_task(written.get("task"))
    if stored.label is not None and task != stored.task:
        raise ConflictError(
            f"the event of {written['src']!r} carries a label of the task {stored.task or DEFAULT_TASK!r}, and can "
            "carry only one: import a second task's labels with --labels"
        )
    return label, task
