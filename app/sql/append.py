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
from app.sql.allowed_times import AllowedTimes
from app.sql.head import Head, change_head, lock_head
from app.sql.inserting import insert_columns
from app.sql.intake import EVENT_ROLES, Intake
from app.sql.nodes import note_nodes, rows_among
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
    unknown_kinds: set[str] = field(default_factory=set)

    def add(self, later: Receipt) -> None:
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
        if len(self.unknown_kinds) < limits.FEATURES:
            self.unknown_kinds |= later.unknown_kinds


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
        self.intake, self.allowed = Intake(connection, head, arriving, EVENT_ROLES), AllowedTimes(connection, head)
        changed = self.intake.changes.get("id", {})
        ids = {changed.get(name, name) for event in arriving if (name := event.get("id")) is not None}
        readable = [name for name in ids if isinstance(name, str)]
        self.in_log = {row.id: row for row in rows_among(connection, DIGESTS, events.c.id, readable)}
        self.in_transaction: dict[str, Arrival] = {}  # by id
        self.kept: list[Arrival] = []
        self.imports: list[int | None] = []  # for each that is kept

    def take(self, batch: Batch) -> Receipt:
        """Judge one request, and keep what is to be stored of it."""
        known_words = set(self.intake.vocabulary.known)
        receipt, arrivals, imported_before = self._sort_out(batch)
        arrivals = self._within_allowed_times(self._not_erased(arrivals, receipt), batch, receipt)
        if batch.atomic and receipt.refused:
            self.intake.vocabulary.known = known_words
        else:
            claims.add(self.connection, batch.imported, imported_before)
            self._keep(arrivals, batch, receipt)
        receipt.refused.sort(key=lambda refusal: refusal[0])
        receipt.offset = self.head.offset
        return receipt

    def _sort_out(self, batch: Batch) -> tuple[Receipt, list[Arrival], list[int]]:
        """Returns the refusals and duplicates, the new events, and the offsets of duplicates that an import added."""
        receipt, arrivals, imported_before = Receipt(), list[Arrival](), list[int]()
        in_batch: dict[str, Arrival] = {}
        for position, written in enumerate(batch.events):
            time = self.now if (given := written.get("time")) is None else given
            try:
                if written.get("id") is None:
                    arrivals.append(Arrival(position, self.intake.event(written), time, None))
                    continue
                name, digest = self.intake.values({"id": written["id"]}, ())["id"], digest_of(written, self.intake.ids)
                if stored := self.in_log.get(name):
                    if stored.digest != digest and not self._means_the_same(self.intake.event(written), stored.offset):
                        raise id_taken(name)
                    if stored.imported is not None:
                        imported_before.append(stored.offset)
                else:
                    arrival = Arrival(position, self.intake.event(written), time, digest)
                    if not (earlier := self.in_transaction.get(name) or in_batch.get(name)):
                        in_batch[name] = arrival
                        arrivals.append(arrival)
                        continue
                    if earlier.digest != digest and earlier.event != arrival.event:
                        raise id_taken(name)
                receipt.duplicates += 1
            except (InvalidError, ConflictError) as error:
                receipt.refused.append((position, error))
        return receipt, arrivals, imported_before

    def _means_the_same(self, event: Event, offset: int) -> bool:
        """Whether an event is a stored one that was written another way, such as in a file."""
        stored = self.connection.execute(select(events).where(events.c.offset == offset)).one()
        ours, theirs = event.get("features") or {}, from_json(stored.features or "{}")
        meeting = (*node_keys([event["src"], event["dst"] or ""]), event.get("time"))
        same_texts = all(event.get(key) == getattr(stored, key) for key in TEXT_KEYS)
        same_facts = same_texts and meeting == (stored.src, stored.dst, stored.time)
        return same_facts and same_features(ours, theirs) and same_features(theirs, ours)

    def _not_erased(self, arrivals: list[Arrival], receipt: Receipt) -> list[Arrival]:
        if self.head.erased_until is None:
            return arrivals
        meetings = ((arrival.event["src"], arrival.event["dst"] or "", arrival.time) for arrival in arrivals)
        erased = tombstones.erased_among(self.connection, self.head, meetings)
        receipt.erased = len(erased)
        return [arrival for at, arrival in enumerate(arrivals) if at not in erased] if erased else arrivals

    def _within_allowed_times(self, arrivals: list[Arrival], batch: Batch, receipt: Receipt) -> list[Arrival]:
        """Until a trained version serves, history may come in any order, and only a present event is judged."""
        if batch.allow_gap or (self.head.trained_version is None and self.head.events < FEWEST):
            return arrivals
        earliest, latest = self.allowed.bounds(np.array([arrival.time for arrival in arrivals], np.int64))
        if (earliest, latest) == (EARLIEST, LATEST):
            return arrivals
        kept = []
        for arrival in arrivals:
            judged = self.head.trained_version is not None or is_live(arrival.time, self.now)
            if judged and not earliest <= arrival.time <= latest:
                receipt.refused.append((arrival.position, self.allowed.too_far(arrival.time)))
            else:
                kept.append(arrival)
        return kept

    def _keep(self, arrivals: list[Arrival], batch: Batch, receipt: Receipt) -> None:
        head, features, tasks = self.head, set[str](), set[str | None]()
        for arrival in arrivals:
            _, event, time, digest = arrival
            head.offset += 1
            if head.newest is None or time > head.newest:
                head.newest, head.live = time, is_live(time, self.now)
            elif time < head.newest:
                head.late = head.offset
                head.backfilled = head.offset if time < head.newest - TOLERANCE else head.backfilled
            if digest is not None:
                self.in_transaction[event["id"] or ""] = arrival
            if given := event.get("features"):
                features.update(given)
            if "task" in event:
                tasks.add(event["task"])
        self.kept += arrivals
        self.imports += [batch.imported] * len(arrivals)
        receipt.accepted, receipt.unknown_tasks = len(arrivals), self.intake.unknown_tasks(tasks)
        if features and head.trained_version:
            receipt.unknown_features = features - self.intake.expected.features
        if head.trained_version and (kinds := {kind for arrival in arrivals if (kind := arrival.event.get("kind"))}):
            receipt.unknown_kinds = kinds - set(self.intake.expected.kinds)

    def store(self) -> int:
        """Write all that was kept. Returns how many held labels have found their events again."""
        connection, head = self.connection, self.head
        if not self.kept:
            return 0
        _, kept, times, digests = zip(*self.kept, strict=True)
        sources, destinations = [event["src"] for event in kept], [event["dst"] for event in kept]
        keys, given = note_ends(connection, sources, destinations), set().union(*kept)
        columns: dict[str, Sequence[Any]] = {
            "offset": list(range(head.offset - len(kept) + 1, head.offset + 1)),
            "src": list(map(keys.__getitem__, sources)),
            "dst": list(map(keys.__getitem__, destinations)),
            "time": times,
            "digest": digests,
            "imported": self.imports,
            **{key: [event.get(key) for event in kept] for key in ("id", *TEXT_KEYS) if key in given},
        }
        if "features" in given:
            columns["features"] = [
                to_json(each).decode() if (each := event.get("features")) else None for event in kept
            ]
        insert_columns(connection, events, columns)
        if self.intake.has_new_words:
            self.intake.vocabulary.save({word for event in kept for word in words_in(event)})

        by_id = {name: arrival.event["src"] for name, arrival in self.in_transaction.items()} if head.held else {}
        restored = held.restore(connection, head, by_id) if by_id else 0
        counts = {"offset": head.offset + restored, "events": head.events + len(kept), "held": head.held - restored}
        order = {"newest": head.newest, "live": head.live, "late": head.late, "backfilled": head.backfilled}
        change_head(connection, **counts, **order, bipartite=head.bipartite)
        return restored


def note_ends(connection: Connection, sources: Sequence[str], destinations: Sequence[str]) -> dict[str, int]:
    """Store the ids of events' nodes, and return their keys."""
    is_destination = dict.fromkeys(sources, False) | dict.fromkeys(destinations, True)
    keys = node_keys(is_destination).tolist()
    note_nodes(connection, keys, list(is_destination), list(is_destination.values()))
    return dict(zip(is_destination, keys, strict=True))
