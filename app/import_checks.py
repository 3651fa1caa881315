"""Checks files against the log and against each other, before any of their rows is stored."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from sqlalchemy import Connection, func, select

from app.errors import ConflictError, InvalidError
from app.events.files.events import event_chunks
from app.events.files.reader import Rows
from app.events.files.sheet import identifier
from app.events.times import iso
from app.sql.append import id_taken
from app.sql.database import Database
from app.sql.head import Head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.matching import Match, Matcher
from app.sql.tables import events
from app.sql.vocabulary import words_in

Existing = Literal["ask", "replace", "skip", "append"]  # what to do with rows that the log seems to have

CHUNK = 10_000


def check_names(connection: Connection, head: Head, files: Sequence[Rows]) -> None:
    """Refuse a near miss of a class, a field or a feature's name."""
    named: list[tuple[Rows, dict[str, Any]]] = []
    for rows in files:
        named += [(rows, {kind: name}) for kind in ("label", "field") for name in rows.distinct(kind)]
        named.append((rows, {"features": dict.fromkeys(rows.distinct("features"))}))
    intake = Intake(connection, head, [row for _, row in named], ("label", "field"))
    for rows, row in named:
        try:
            intake.admit(words_in(row.get("label"), row.get("field"), row.get("features")))
        except InvalidError as error:
            raise InvalidError(f"{rows.path}: {error}") from None


def check_shared_ids(files: Sequence[Rows]) -> None:
    """Refuse an id that two of the files give to different events."""
    digests = []
    for rows in (rows for rows in files if "id" in rows.roles and len(files) > 1):
        ids = rows.column("(hash(id) >> 1)::BIGINT", "id IS NOT NULL ORDER BY row")
        content = rows.column(f"hash({', '.join(map(identifier, rows.roles))})", "id IS NOT NULL ORDER BY row")
        digests.append((rows, ids, content))
    for (first, ids, content), (second, other_ids, other_content) in itertools.combinations(digests, 2):
        shared, ours, theirs = np.intersect1d(ids, other_ids, return_indices=True)
        if first.roles == second.roles and len(differing := shared[content[ours] != other_content[theirs]]):
            name = first.column("id", f"hash(id) >> 1 = {differing[0]}")[0]
            raise ConflictError(f"{second.path}: {id_taken(name)}. The other is in {first.path}")


def check_events(database: Database, head: Head, rows: Rows, shift: int, existing: Existing) -> dict[str, int]:
    """Raise what storing the file would. Returns how many of its events the log has, and how many of those differ."""
    matcher, same, differing = Matcher(head, shift, by_id_only=existing == "append"), 0, 0
    example: Match | None = None
    alike: list[int] = []  # the times of the rows that match with no id
    if not head.events and not head.version and "packed" not in rows.mapping.roles:
        return {}
    for chunk in event_chunks(rows, CHUNK, shift=shift):
        with database.read() as connection:
            found = matcher.sort(connection, chunk)
            if head.version and not rows.options.skip_bad_rows:
                _check_features(Intake(connection, head, chunk, EVENT_ROLES), rows, chunk)
        same, differing = same + len(found.same), differing + len(found.differing)
        alike += [match.stored.time for match in found.same if not match.by_id]
        settled = existing in ("replace", "skip")
        unsettled = (m for m in found.differing if not settled and not (m.by_id and rows.options.skip_bad_rows))
        example = example or next(unsettled, None)
    if example:
        raise _conflict(rows, example, differing)
    if alike and existing == "ask":
        with database.read() as connection:
            _refuse_chance_matches(connection, rows, alike, shift)
    return {"matched": same + differing, "differing": differing} if same + differing else {}


def _check_features(intake: Intake, rows: Rows, chunk: Sequence[Any]) -> None:
    try:
        for event in chunk:
            intake.expected.read(event.get("features") or {})
    except InvalidError as error:
        raise InvalidError(f"{rows.path}: {error}. Mend such rows, or leave them out with --skip-bad-rows") from None


def _conflict(rows: Rows, example: Match, count: int) -> ConflictError:
    event, settle = example.event, "--replace to store the file's values, or --skip-existing to keep the log's"
    if example.by_id:
        return ConflictError(
            f"{rows.path}: {id_taken(example.stored.id)}. The file differs from the log in {count:,} of its events. "
            f"If it corrects them, add {settle}. Nothing was stored"
        )
    return ConflictError(
        f"{rows.path}: the log has {count:,} of its events with other values or columns, such as that of "
        f"{event['src']!r} at {iso(example.stored.time)}. If they are the same events, add {settle}. "
        "If they are further events, add --append. Nothing was stored"
    )


def _refuse_chance_matches(connection: Connection, rows: Rows, alike: list[int], shift: int) -> None:
    """Where a file truly overlaps the log, most rows of one or the other match. A few may be true repeats."""
    first, last = alike[0], alike[-1]
    in_file = len(rows.column("time", f"time BETWEEN {first - shift} AND {last - shift}"))
    in_log = connection.scalar(select(func.count()).where(events.c.time.between(first, last))) or 0
    if 2 * len(alike) < min(in_file, in_log):
        raise ConflictError(
            f"{rows.path}: the log has the like of {len(alike):,} of its rows, but not of most others from the same "
            "time. Add --skip-existing if they are the same events, or --append if they are further ones. "
            "Nothing was stored"
        )
