"""Gives stored events a file's values. They keep their offsets, and so their labels."""

from collections.abc import Sequence
from typing import Any, cast

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, update

from app.errors import ConflictError
from app.events.schema import Event
from app.sql.append import digest_of, note_ends
from app.sql.erasure import note_rewrite
from app.sql.head import lock_head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.matching import Match, Stored
from app.sql.tables import events, labels
from app.sql.vocabulary import Word, words_in
from model.events import DEFAULT_TASK, TAGS


def replace_events(connection: Connection, matches: Sequence[Match]) -> None:
    """What the file does not give, such as a column that it lacks, stays as it was."""
    head = lock_head(connection)
    intake = Intake(connection, head, [match.event for match in matches], EVENT_ROLES)
    read = [intake.event(match.event) for match in matches]
    keys = note_ends(connection, [event["src"] for event in read], [event["dst"] or "" for event in read])
    rows, moved, touched = [], [], set()
    used: set[Word] = set()
    dropped: set[Word] = set()
    for event, (written, stored) in zip(read, matches, strict=True):
        features = from_json(stored.features or "{}") | (event.get("features") or {})
        texts: dict[str, Any] = {name: event.get(name) or getattr(stored, name) for name in ("id", *TAGS)}
        texts |= _label_after(event, written, stored, intake)
        meeting = {"src": keys[event["src"]], "dst": keys[event["dst"] or ""], "time": event["time"]}
        digest = texts["id"] and digest_of(cast(Event, {**written, **texts, "features": features}), head.ids)
        packed = to_json(features).decode() if features else None
        rows.append({"at": stored.offset, "digest": digest, "features": packed, **texts, **meeting})
        used.update(words_in(texts | {"features": features}))
        dropped.update(words_in(stored._asdict() | {"features": None}))
        if tuple(meeting.values()) != (stored.src, stored.dst, stored.time):
            touched |= {stored.src, stored.dst}
            was = {"at": stored.offset, "old_node": stored.src}
            moved.append({**was, "node": meeting["src"], "partner": meeting["dst"], "time": event["time"]})
    connection.execute(update(events).where(events.c.offset == bindparam("at")), rows)
    if moved:
        on_it = (labels.c.node == bindparam("old_node"), labels.c.event == bindparam("at"))
        connection.execute(update(labels).where(*on_it), moved)
    intake.vocabulary.save(used & intake.vocabulary.arriving)
    note_rewrite(connection, head, touched, dropped - used)


def _label_after(event: Event, written: Event, stored: Stored, intake: Intake) -> dict[str, str | None]:
    """An event carries one label, so a file's label of one task must not take the place of another task's."""
    if "label" not in written:
        return {"label": stored.label, "task": stored.task}
    task = intake.expected.label_task(written.get("task"))
    if stored.label is None or task == stored.task:
        return {"label": event.get("label"), "task": event.get("task")}
    if event.get("label") is None:
        return {"label": stored.label, "task": stored.task}
    raise ConflictError(
        f"the event of {written['src']!r} carries a label of the task {stored.task or DEFAULT_TASK!r}, and can carry "
        "only one: import a second task's labels with --labels"
    )
