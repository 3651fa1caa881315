"""Checks files against the log and against each other, before any of their rows is stored."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection, func, select

from app import limits
from app.errors import ConflictError, InvalidError
from app.events.files.catalogues import node_chunks
from app.events.files.events import event_chunks
from app.events.files.raw_table import identifier
from app.events.files.reader import Rows
from app.events.schema import TEXT_KEYS
from app.events.times import iso
from app.events.values import near_miss
from app.sql import nodes, versions, vocabulary
from app.sql.append import id_taken
from app.sql.database import BULK, Database
from app.sql.head import Head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.matching import Match, Matcher
from app.sql.replacing import label_after
from app.sql.tables import events
from app.sql.vocabulary import words_in
from model.events import NOTHING, TAGS, Array
from model.ids import node_keys
from model.times import LATEST

Existing = Literal["ask", "replace", "skip", "append"]  # what to do with rows that the log seems to have

CHUNK = 10_000
NOTHING_STORED = "Nothing was stored"


def check_names(connection: Connection, head: Head, files: Sequence[Rows]) -> None:
    """Refuse a near miss of a class, a task, a tag or a feature's name, and labels whose task is not clear."""
    named: list[tuple[Rows, dict[str, Any]]] = []
    for rows in files:
        named += [(rows, {key: name}) for key in TEXT_KEYS for name in rows.distinct(key)]
        named.append((rows, {"features": dict.fromkeys(rows.distinct("features"))}))
    intake = Intake(connection, head, [row for _, row in named], ("label", *TAGS))
    for rows, row in named:
        try:
            intake.admit(words_in(row))
        except InvalidError as error:
            raise InvalidError(f"{rows.path}: {error}") from None
    for rows in files:
        try:
            if rows.has_labels_without_task:
                intake.expected.label_task(None)
        except InvalidError as error:
            raise InvalidError(f"{rows.path}: {error}, with --task") from None


def check_catalogue(database: Database, head: Head, rows: Rows) -> int:
    """Refuse values that are no attributes, near misses of known names, and more names than a log may have.

    Returns how many of its rows are about a node that the log has, by which a wrong column of ids shows.
    """
    names, known_nodes = set[str](), 0
    for chunk in node_chunks(rows, CHUNK):
        names.update(name for node in chunk for name in node["attributes"] or ())
        keys = node_keys(head.ids.of_side(node["node"], node["side"]) for node in chunk).tolist()
        with database.read() as connection:
            known_nodes += sum(map(nodes.names(connection, keys).__contains__, keys))
    with database.read() as connection:
        known, words = vocabulary.names_of(connection, "attribute"), [("attribute", name) for name in sorted(names)]
        stored = vocabulary.Vocabulary(connection, words)
    if len(known | names) > limits.ATTRIBUTE_NAMES:
        raise InvalidError(
            f"{rows.path}: a log may have {limits.ATTRIBUTE_NAMES} names of attributes: choose with --attributes"
        )
    for word in words:
        if (meant := stored.mistaken_for(word)) is not None:
            raise InvalidError(f"{rows.path}: attributes: {near_miss(word[1], meant)}")
    return known_nodes


class FileDigest(NamedTuple):
    """For each row of a file, a hash of what names its event and a hash of all its values."""

    rows: Rows
    key_sql: str
    keys: Array
    contents: Array

    @classmethod
    def of(cls, rows: Rows) -> FileDigest:
        naming = (
            ["id"] if "id" in rows.roles else [role for role in ("src", "dst", "time", *TAGS) if role in rows.roles]
        )
        key_sql, named = f"(hash({', '.join(naming)}) >> 1)::BIGINT", f"{naming[0]} IS NOT NULL ORDER BY row"
        contents = rows.column(f"hash({', '.join(map(identifier, rows.roles))})", named)
        return cls(rows, key_sql, rows.column(key_sql, named), contents)


def check_overlaps(files: Sequence[Rows], *, by_id_only: bool) -> None:
    """Refuse an id, or else a meeting at one time, to which two of the files give different values."""
    compared = [rows for rows in files if "id" in rows.roles or not by_id_only]
    if len(compared) < 2:
        return
    for earlier, later in itertools.combinations(map(FileDigest.of, compared), 2):
        first, second = earlier.rows, later.rows
        differing = later.keys[np.isin(later.keys, earlier.keys) & ~np.isin(later.contents, earlier.contents)]
        if len(differing) and (first.roles, first.feature_types) == (second.roles, second.feature_types):
            example = f"{later.key_sql} = {differing[0]}"
            if "id" in second.roles:
                taken = id_taken(second.column("id", example)[0])
                raise ConflictError(f"{second.path}: {taken}. The other is in {first.path}")
            raise ConflictError(
                f"{second.path}: {first.path} has an event of {second.column('src', example)[0]!r} at the same time "
                "with other values. Add --append if they are two events, or --replace if the later file corrects it"
            )


# A row that says nothing new: its event's time and offset, the import that owns it, and whether it matched by id.
DUPLICATE = np.dtype([("time", "i8"), ("offset", "i8"), ("imported", "i8"), ("by_id", "?")])


@dataclass
class Overlap:
    """What the log has of a file. Its first `leading_duplicates` rows, in time order, need nothing but their claims."""

    matched: int = 0
    differing: int = 0
    leading_duplicates: int = 0
    erased: int = 0  # among those
    known_nodes: int | None = None  # for a catalogue, in place of all the above
    of_other_imports: Array = field(default_factory=lambda: NOTHING)  # the offsets of those that other imports own


def check_events(database: Database, head: Head, rows: Rows, shift: int, existing: Existing) -> Overlap:
    """Raise what storing the file would."""
    if not head.events and not head.trained_version and "features_json" not in rows.mapping.roles:
        return Overlap()
    matcher, overlap = Matcher(head, shift, by_id_only=existing == "append"), Overlap()
    example: Match | None = None
    first_change = LATEST
    found_same = [np.zeros(0, DUPLICATE)]
    for chunk in event_chunks(rows, CHUNK, shift=shift):
        with database.read(BULK) as connection:
            found = matcher.match(connection, chunk)
            changes = [*found.new, *(match.event for match in found.differing)]
            if head.trained_version and not rows.options.skip_bad_rows:
                _check_features(Intake(connection, head, changes, EVENT_ROLES), rows, changes)
            if existing == "replace":
                expected = versions.expected(connection, head.trained_version)
                for match in found.differing:
                    label_after(match, expected, match.event.get("label"))
        first_change = min([first_change, *(event["time"] or 0 for event in changes)])
        facts = [(each.stored.time, each.stored.offset, each.stored.imported or 0, each.by_id) for each in found.same]
        found_same.append(np.array(facts, DUPLICATE))
        overlap.differing += len(found.differing)
        if existing not in ("replace", "skip"):
            conflicts = (match for match in found.differing if not (match.by_id and rows.options.skip_bad_rows))
            example = example or next(conflicts, None)
    if example:
        raise _conflict(rows, example, overlap.differing)

    same = np.concatenate(found_same)
    if existing == "ask" and len(alike := same["time"][~same["by_id"]]):
        with database.read(BULK) as connection:
            _refuse_chance_matches(connection, rows, alike, shift)
    leading = same[same["time"] < first_change]
    overlap.matched = len(same) + overlap.differing
    overlap.leading_duplicates = len(rows.column("time", f"time < {first_change - shift}"))
    overlap.erased = overlap.leading_duplicates - len(leading)
    overlap.of_other_imports = leading["offset"][leading["imported"] > 0]
    return overlap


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
            f"{rows.path}: {id_taken(str(example.stored.id))}. The file differs from the log in {count:,} "
            f"of its events. If it corrects them, add {settle}. {NOTHING_STORED}"
        )
    return ConflictError(
        f"{rows.path}: the log has {count:,} of its events with other values or columns, such as that of "
        f"{event['src']!r} at {iso(example.stored.time)}. If they are the same events, add {settle}. "
        f"If they are further events, add --append. {NOTHING_STORED}"
    )


def _refuse_chance_matches(connection: Connection, rows: Rows, alike: Array, shift: int) -> None:
    """Where a file truly overlaps the log, most rows of one or the other match. A few may be true repeats."""
    first, last = int(alike.min()), int(alike.max())
    in_file = len(rows.column("time", f"time BETWEEN {first - shift} AND {last - shift}"))
    in_log = connection.scalar(select(func.count()).where(events.c.time.between(first, last))) or 0
    if 2 * len(alike) < min(in_file, in_log):
        raise ConflictError(
            f"{rows.path}: the log has the like of {len(alike):,} of its rows, but not of most others from the same "
            "time. Add --skip-existing if they are the same events, or --append if they are further ones. "
            f"{NOTHING_STORED}"
        )
