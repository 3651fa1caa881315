"""Finds which of a file's events the log has already: by their ids, or else by who met whom and when."""

from collections import defaultdict, namedtuple
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json
from sqlalchemy import Column, Connection, select

from app.events.expected import same_features
from app.events.schema import Event
from app.sql import tombstones, versions
from app.sql.head import Head
from app.sql.nodes import rows_among
from app.sql.tables import events
from app.sql.trial_events import SENT_TIME
from model.events import DEFAULT_TASK, TAGS
from model.ids import node_keys

Meeting = tuple[int, int, int]  # source, destination, time


# A row of the log. The fields of a named tuple are read several times faster than those of SQLAlchemy's rows.
STORED = select(*(SENT_TIME if column.name == "time" else column for column in events.c if column.name != "digest"))
if TYPE_CHECKING:
    Stored = Any
else:
    Stored = namedtuple("Stored", STORED.selected_columns.keys())


class Match(NamedTuple):
    event: Event
    stored: Stored

    @property
    def by_id(self) -> bool:
        return self.stored.id is not None and self.stored.id == self.event.get("id")


class MatchResult(NamedTuple):
    new: list[Event]
    same: list[Match]
    differing: list[Match]
    erased: int


class Matcher:
    """Takes a file's events in time order, chunk by chunk. Each stored event matches one row at most."""

    def __init__(self, head: Head, shift: int, *, by_id_only: bool) -> None:
        """`head` is the log's as the import begins, so that a row cannot match an earlier one of its own file."""
        self.head, self.shift, self.by_id_only = head, shift, by_id_only
        self._unmatched: dict[Meeting, list[Stored]] = {}  # A run of equal times may go on into the next chunk.
        self._read_through: int | None = None

    def match(self, connection: Connection, chunk: Sequence[Event]) -> MatchResult:
        if not self.head.events and self.head.erased_until is None:
            return MatchResult(list(chunk), [], [], 0)
        if chunk and "task" in chunk[0]:  # A label may be kept under another task than the one that it names.
            expected = versions.expected(connection, self.head.trained_version)
            for event in chunk:
                event["task"] = event["task"] and (expected.label_task(event["task"]) or DEFAULT_TASK)
        ids = self.head.ids
        named = [(*ids.ends(event), event["time"] or 0) for event in chunk]
        erased = tombstones.erased_among(connection, self.head, ((a, b, time - self.shift) for a, b, time in named))
        event_ids = {name for event in chunk if (name := event.get("id")) is not None}
        by_id = {row.id: row for row in self._earlier(connection, events.c.id, event_ids)}
        if not self.by_id_only:
            self._read_candidates(connection, {event["time"] or 0 for event in chunk if event.get("id") not in by_id})
        if not by_id and not self._unmatched:
            return MatchResult([event for at, event in enumerate(chunk) if at not in erased], [], [], len(erased))

        ends = node_keys(name for src, dst, _ in named for name in (src, dst)).reshape(-1, 2).tolist()
        result, inexact = MatchResult([], [], [], len(erased)), []
        for at, (event, (src, dst)) in enumerate(zip(chunk, ends, strict=True)):
            meeting = (src, dst, event["time"] or 0)
            if at in erased:
                continue
            if stored := by_id.get(event.get("id")):
                same = meeting == (stored.src, stored.dst, stored.time) and _says_nothing_new(event, stored)
                (result.same if same else result.differing).append(Match(event, stored))
            elif stored := self._take(meeting, event, exactly=True):
                result.same.append(Match(event, stored))
            else:
                inexact.append((meeting, event))
        ids_used: set[str] = set()
        for meeting, event in inexact:  # Equal rows have had first choice.
            if event.get("id") not in ids_used and (stored := self._take(meeting, event, exactly=False)):
                result.differing.append(Match(event, stored))
                ids_used.update(filter(None, [event.get("id")]))
            else:
                result.new.append(event)
        return result

    def _earlier(self, connection: Connection, column: Column[Any], values: Collection[Any]) -> list[Stored]:
        rows = map(Stored._make, rows_among(connection, STORED, column, values))
        return sorted(row for row in rows if row.offset <= self.head.offset)

    def _read_candidates(self, connection: Connection, times: set[int]) -> None:
        from_last_chunk = {
            meeting: rows for meeting, rows in self._unmatched.items() if meeting[2] == self._read_through
        }
        self._unmatched = defaultdict(list, from_last_chunk)
        wanted = {time for time in times - {self._read_through} if time <= (self.head.newest or 0)}
        for row in self._earlier(connection, events.c.time, wanted):
            self._unmatched[row.src, row.dst, row.time].append(row)
        self._read_through = max(times, default=self._read_through)

    def _take(self, meeting: Meeting, event: Event, *, exactly: bool) -> Stored | None:
        candidates = self._unmatched.get(meeting, [])
        for at, stored in enumerate(candidates):
            if not _is_another_event(event, stored) and (not exactly or _says_nothing_new(event, stored)):
                return candidates.pop(at)
        return None


def _is_another_event(event: Event, stored: Stored) -> bool:
    """Two events at one meeting differ if each has an id, or if they have different values of a tag."""
    if stored.id is not None and event.get("id") is not None:
        return True
    return any(event.get(tag) is not None and getattr(stored, tag) not in (None, event.get(tag)) for tag in TAGS)


def _says_nothing_new(event: Event, stored: Stored) -> bool:
    """A file with fewer columns than the log has does not differ from it."""
    for key in ("id", *TAGS):
        if event.get(key) not in (None, getattr(stored, key)):
            return False
    if event.get("label", stored.label) != stored.label:
        return False
    if stored.label is not None and event.get("task") not in (None, stored.task or DEFAULT_TASK):
        return False
    return not (given := event.get("features")) or same_features(given, from_json(stored.features or "{}"))
