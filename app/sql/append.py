"""Appends events to the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json
from sqlalchemy import Connection, select
from xxhash import xxh3_64_intdigest

from app import limits
from app.errors import ConflictError, InvalidError, ServiceError
from app.events.expected import same_features
from app.events.schema import TEXT_KEYS, Event
from app.events.times import TOLERANCE, is_live, now
from app.sql import claims, held, tombstones
from app.sql.database import insert_rows
from app.sql.head import Head, change_head, lock_head
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.nodes import note_nodes, rows_among
from app.sql.reach import Reach
from app.sql.tables import events
from app.sql.vocabulary import words_in
from model.ids import IdSpace, node_keys
from model.pace import FEWEST
from model.times import EARLIEST, LATEST

DIGESTS = select(events.c.id, events.c.digest, events.c.offset, events.c.imported)
# Digests are stored, so a key that is added to events must not change the digest of one that lacks it.
ALWAYS_HASHED = ("label", "field")
HASHED_IF_GIVEN = [key for key in TEXT_KEYS if key not in ALWAYS_HASHED]


@dataclass
class Batch:
    events: Sequence[Event]
    atomic: bool = True  # one refusal stores none of it
    allow_gap: bool = False
    imported: int | None = None


@dataclass
class Receipt:
    accepted: int = 0
    duplicates: int = 0
    refused: list[tuple[int, ServiceError]] = field(default_factory=list)  # by position
    offset: int = 0
    replaced: int = 0
    erased: int = 0  # left out, as they are from before their node was erased
    unknown_features: set[str] = field(default_factory=set)  # stored, but not read by the serving version
    unknown_tasks: set[str] = field(default_factory=set)

    def add(self, later: "Receipt") -> None:
        """Take in a later batch's counts, but not its refusals."""
        self.accepted += later.accepted
        self.duplicates += later.duplicates
        self.replaced += later.replaced
        self.erased += later.erased
        self.offset = later.offset
        if len(self.unknown_features) < limits.FEATURES:
            self.unknown_features |= later.unknown_features
        if len(self.unknown_tasks) < limits.FEATURES:
            self.unknown_tasks |= later.unknown_tasks


class Arrival(NamedTuple):
    """An event that has been read, and that the log does not have."""

    position: int
    event: Event
    time: int
    digest: int | None


def digest_of(event: Event, ids: IdSpace) -> int:
    """A hash of an event's content as it was written, so that a retry is known whatever has changed since."""
    dst, features = event.get("dst"), event.get("features")
    given = sorted(item for item in features.items() if item[1] is not None) if features else []
    content: list[object] = [ids.source(event["src"]), dst and ids.destination(dst), event.get("time"), given]
    content += map(event.get, ALWAYS_HASHED)
    content += [(key, text) for key in HASHED_IF_GIVEN if (text := event.get(key)) is not None]
    return xxh3_64_intdigest(to_json(content)) >> 1


def id_taken(name: str) -> ConflictError:
    return ConflictError(f"id: {name!r} is taken by an event with other content; each event needs an id of its own")


def append_events(connection: Connection, batches: Sequence[Batch], bipartite: bool | None) -> list[Receipt]:
    """Several requests in one transaction, each judged alone. `bipartite` applies if the log has yet to be told."""
    head = lock_head(connection)
    head.bipartite = bool(bipartite) if head.bipartite is None else head.bipartite
    appender = _Appender(connection, head, [event for batch in batches for event in batch.events])
    receipts = [appender.take(batch) for batch in batches]
    if restored := appender.store():
        for receipt in receipts:
            receipt.offset = head.offset + restored
    return receipts


class _Appender:
    """`head` moves on as batches are taken, and `store` then writes them all."""

    def __init__(self, connection: Connection, head: Head, arriving: list[Event]) -> None:
        self.connection, self.head, self.now = connection, head, now()
        self.intake, self.reach = Intake(connection, head, arriving, EVENT_ROLES), Reach(connection, head)
        changed = self.intake.changes.get("id", {})
        ids = {changed.get(name, name) for event in arriving if (name := event.get("id")) is not None}
        named = [name for name in ids if isinstance(name, str)]
        self.stored = {row.id: row for row in rows_among(connection, DIGESTS, events.c.id, named)}
        self.taken: dict[str, Arrival] = {}  # by id, in this transaction
        self.rows: list[tuple[Any, ...]] = []
        self.kept: list[Event] = []

    def take(self, batch: Batch) -> Receipt:
        receipt, repeated, fresh = Receipt(), list[int](), dict[str, Arrival]()
        known_words = set(self.intake.vocabulary.known)
        arrivals = []
        for position, written in enumerate(batch.events):
            try:
                arrival = self._read(position, written, fresh, repeated)
            except (InvalidError, ConflictError) as error:
                receipt.refused.append((position, error))
                continue
            if arrival:
                arrivals.append(arrival)
            else:
                receipt.duplicates += 1
        arrivals = self._within_reach(self._not_erased(arrivals, receipt), batch, receipt)
        if batch.atomic and receipt.refused:
            self.intake.vocabulary.known = known_words
        else:
            claims.add(self.connection, batch.imported, repeated)
            self._keep(arrivals, batch, receipt)
        receipt.refused.sort(key=lambda refusal: refusal[0])
        receipt.offset = self.head.offset
        return receipt

    def _read(self, position: int, written: Event, fresh: dict[str, Arrival], repeated: list[int]) -> Arrival | None:
        """None for a duplicate. One that an import added goes into `repeated`."""
        time = self.now if (given := written.get("time")) is None else given
        if written.get("id") is None:
            return Arrival(position, self.intake.event(written), time, None)
        name: str = self.intake.values({"id": written["id"]}, ())["id"]
        digest = digest_of(written, self.intake.ids)
        if stored := self.stored.get(name):
            if stored.digest != digest and not self._means_the_same(self.intake.event(written), stored.offset):
                raise id_taken(name)
            if stored.imported is not None:
                repeated.append(stored.offset)
            return None
        arrival = Arrival(position, self.intake.event(written), time, digest)
        if not (earlier := self.taken.get(name) or fresh.get(name)):
            fresh[name] = arrival
            return arrival
        if earlier.digest != digest and earlier.event != arrival.event:
            raise id_taken(name)
        return None

    def _means_the_same(self, event: Event, offset: int) -> bool:
        """Whether an event is a stored one that was written another way, such as in a file."""
        stored = self.connection.execute(select(events).where(events.c.offset == offset)).one()
        ours, theirs = event.get("features") or {}, from_json(stored.features or "{}")
        meeting = (*node_keys([event["src"], event["dst"] or ""]), event.get("time"))
        same_texts = all(event.get(key) == getattr(stored, key) for key in TEXT_KEYS)
        same_facts = same_texts and meeting == (stored.src, stored.dst, stored.time)
        return same_facts and same_features(ours, theirs) and same_features(theirs, ours)

    def _not_erased(self, arrivals: list[Arrival], receipt: Receipt) -> list[Arrival]:
        meetings = ((arrival.event["src"], arrival.event["dst"] or "", arrival.time) for arrival in arrivals)
        erased = tombstones.erased_among(self.connection, self.head, meetings)
        receipt.erased = len(erased)
        return [arrival for at, arrival in enumerate(arrivals) if at not in erased] if erased else arrivals

    def _within_reach(self, arrivals: list[Arrival], batch: Batch, receipt: Receipt) -> list[Arrival]:
        """Until a version serves, history may come in any order. Only an event of the present is then judged."""
        if batch.allow_gap or (self.head.version is None and self.head.events < FEWEST):
            return arrivals
        earliest, latest = self.reach.bounds(np.array([arrival.time for arrival in arrivals], np.int64))
        if (earliest, latest) == (EARLIEST, LATEST):
            return arrivals
        kept = []
        for arrival in arrivals:
            judged = self.head.version is not None or is_live(arrival.time, self.now)
            if judged and not earliest <= arrival.time <= latest:
                receipt.refused.append((arrival.position, self.reach.too_far(arrival.time)))
            else:
                kept.append(arrival)
        return kept

    def _keep(self, arrivals: list[Arrival], batch: Batch, receipt: Receipt) -> None:
        head, names = self.head, set[str]()
        for arrival in arrivals:
            _, event, time, digest = arrival
            head.offset += 1
            if head.newest is None or time > head.newest:
                head.newest, head.live = time, is_live(time, self.now)
            elif time < head.newest:
                head.late = head.offset
                head.backfilled = head.offset if time < head.newest - TOLERANCE else head.backfilled
            if (name := event.get("id")) is not None:
                self.taken[name] = arrival
            packed = None
            if features := event.get("features"):
                packed = to_json(features).decode()
                names.update(features)
            texts = map(event.get, TEXT_KEYS)
            self.rows.append(
                (head.offset, event["src"], event["dst"], time, name, digest, packed, batch.imported, *texts)
            )
        self.kept += [arrival.event for arrival in arrivals]
        receipt.accepted = len(arrivals)
        if names and head.version:
            receipt.unknown_features = names - self.intake.expected.features
        receipt.unknown_tasks = self.intake.unknown_tasks({arrival.event.get("task") for arrival in arrivals})

    def store(self) -> int:
        """Returns how many held labels found their events."""
        connection, head = self.connection, self.head
        if not self.rows:
            return 0
        offsets, sources, destinations, *columns = zip(*self.rows, strict=True)
        keys = note_ends(connection, sources, destinations)
        ends = (map(keys.__getitem__, sources), map(keys.__getitem__, destinations))
        insert_rows(connection, events, list(zip(offsets, *ends, *columns, strict=True)))
        if self.intake.has_new_words:
            self.intake.vocabulary.save({word for event in self.kept for word in words_in(event)})
        by_id = {name: arrival.event["src"] for name, arrival in self.taken.items()} if head.held else {}
        restored = held.restore(connection, head, by_id) if by_id else 0
        counts = {"offset": head.offset + restored, "events": head.events + len(offsets), "held": head.held - restored}
        order = {"newest": head.newest, "live": head.live, "late": head.late, "backfilled": head.backfilled}
        change_head(connection, **counts, **order, bipartite=head.bipartite)
        return restored


def note_ends(connection: Connection, sources: Sequence[str], destinations: Sequence[str]) -> dict[str, int]:
    """Store the ids of events' nodes, and return their keys."""
    distinct = dict.fromkeys(sources, False) | dict.fromkeys(destinations, True)
    keys = dict(zip(distinct, node_keys(distinct).tolist(), strict=True))
    note_nodes(connection, list(zip(keys.values(), distinct, distinct.values(), strict=True)))
    return keys
