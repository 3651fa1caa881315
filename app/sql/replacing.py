"""Gives stored events a file's values. They keep their offsets, and so their labels."""

from collections.abc import Sequence
from typing import Any, cast

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, update

from app.events.schema import Event
from app.sql.append import digest_of, note_ends
from app.sql.erasure import note_rewrite
from app.sql.head import lock_head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.matching import Match
from app.sql.tables import events, labels
from app.sql.vocabulary import Word, words_in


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
        texts: dict[str, Any] = {name: event.get(name) or getattr(stored, name) for name in ("id", "field")}
        texts["label"] = event.get("label", stored.label)
        meeting = {"src": keys[event["src"]], "dst": keys[event["dst"] or ""], "time": event["time"]}
        digest = texts["id"] and digest_of(cast(Event, {**written, **texts, "features": features}), head.bipartite)
        packed = to_json(features).decode() if features else None
        rows.append({"at": stored.offset, "digest": digest, "features": packed, **texts, **meeting})
        used.update(words_in(texts["label"], texts["field"], features))
        dropped.update(words_in(stored.label, stored.field, ()))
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
