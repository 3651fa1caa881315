"""Appends files to the log, in short transactions that each record how far the import has come."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import Connection

from app.errors import ConflictError, InvalidError
from app.events.files.catalogues import node_chunks, open_catalogues
from app.events.files.events import event_chunks
from app.events.files.options import Options
from app.events.files.reader import Contents, Rows, open_rows
from app.events.values import Role
from app.import_checks import (
    NOTHING_STORED,
    Existing,
    Overlap,
    check_catalogue,
    check_events,
    check_names,
    check_overlaps,
)
from app.import_times import choose_shift, has_trial_events, refuse_outliers, trial_limits
from app.settings import Settings
from app.sql import catalogue, claims, imports, trial_events, vocabulary
from app.sql.allowed_times import AllowedTimes
from app.sql.append import Batch, Receipt, append_events, id_taken
from app.sql.database import BULK, LONG, Database
from app.sql.describing import append_nodes
from app.sql.head import Head, change_head, lock_head, read_head
from app.sql.labels import append_labels
from app.sql.long_reads import Show
from app.sql.matching import Matcher
from app.sql.replacing import replace_events
from app.sql.reshaping import reshape, why_fixed
from app.sql.spelling import stored_as_written
from model.events import DAY

ROWS_A_TRANSACTION = 10_000
REJECTIONS_LISTED = 5


@dataclass(frozen=True)
class Importer:
    settings: Settings
    database: Database
    options: Options
    show: Show
    shift_to_now: bool = False
    allow_gap: bool = False
    existing: Existing = "ask"
    dry_run: bool = False

    def run(
        self, files: Sequence[Path], labels: Path | None, catalogues: Mapping[Contents, Path] | None = None
    ) -> list[dict[str, Any]]:
        """Check every file, and only then store them. Returns a summary of each."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(filelock.FileLock(self.settings.folder() / "import.lock"))  # Two might overlap.
            head = self._head()
            options = replace(self.options, no_dst=self.options.no_dst or head.no_dst)
            if options.no_dst and not head.no_dst and head.events:
                raise InvalidError(
                    "--no-dst: this log's events have destinations. Erase any trial events, which `cpdg events` lists, "
                    "or use another data folder"
                )
            event_files = [self._open(stack, head, path, options, "events") for path in files]
            opened = list(event_files)
            other_options = options.beside_events() if files else options
            if labels:
                opened.append(self._open(stack, head, labels, other_options, "labels"))
            described = open_catalogues(
                catalogues or {}, other_options, any_time=self.shift_to_now, stored=partial(self._stored, head)
            )
            opened += map(stack.enter_context, described)
            if options.task and not any("label" in rows.roles for rows in opened):
                raise InvalidError("--task names the task of labels: name their column with --label, or give --labels")

            with self.database.read() as connection:
                is_open = head.bipartite is None or (files and not head.events and not catalogue.has_any(connection))
                wanted = None if is_open else self._new_shape(connection, head, opened)
            head.bipartite = self.settings.bipartite if is_open else head.bipartite if wanted is None else wanted
            head.no_dst = options.no_dst
            shift = self._place_in_time(head, event_files, opened)
            for rows in event_files:
                head.bipartite = rows.is_bipartite(head.bipartite)
            if head.bipartite is None and described:
                has_sides = any(rows.mapping.side for rows in opened) or None
                head.bipartite = has_sides if options.bipartite is None else options.bipartite
            overlaps = self._check(head, event_files, opened, shift)

            about = {"bipartite": head.bipartite, "dry_run": self.dry_run, "shifted_by_days": round(shift / DAY, 3)}
            if not self.dry_run:
                about |= self._fit_earlier_events(head, event_files, shift)
            summaries = []
            for rows in opened:
                summary, overlap = rows.summary() | about, overlaps.get(rows, Overlap())
                if overlap.known_nodes is not None and not files:
                    summary["known_nodes"] = overlap.known_nodes
                if not self.dry_run:
                    summary |= self._store(head, rows, shift, overlap, is_first=rows is opened[0])
                elif overlap.matched:
                    summary |= {"matched": overlap.matched, "differing": overlap.differing}
                summaries.append(summary)
            return summaries

    def _new_shape(self, connection: Connection, head: Head, opened: list[Rows]) -> bool | None:
        """Whether the log is to become bipartite or cease to be. Column names overrule only a few trial events."""
        if why_fixed(connection):
            return None
        is_trial = head.events <= trial_events.MOST_TRIAL_EVENTS and not imports.listed(connection)
        if self.options.bipartite is None and is_trial and self.settings.bipartite is None:
            return any(rows.names_two_kinds() for rows in opened) or None
        return self.options.bipartite

    def _fit_earlier_events(self, head: Head, event_files: list[Rows], shift: int) -> dict[str, int]:
        """Give them this import's kinds of node, and put any trial events in their place. Returns their counts."""
        with self.database.write(LONG) as connection:
            changed = {}
            if head.bipartite is not None and lock_head(connection).bipartite is not None:
                changed["reshaped"] = reshape(connection, bipartite=head.bipartite)
            if not self.allow_gap and has_trial_events(lock_head(connection), event_files):
                changed["moved_back"] = trial_events.move_back(connection, *trial_limits(event_files, shift))
            elif any(rows.count for rows in event_files):
                trial_events.restore_times(connection, trial_limits(event_files, shift)[0])
        return {name: count for name, count in changed.items() if count}

    def _head(self, like: Head | None = None) -> Head:
        """The log's head as it is now, with the shape that this import gives the log."""
        with self.database.read() as connection:
            head = read_head(connection)
        return replace(head, bipartite=like.bipartite, no_dst=like.no_dst) if like else head

    def _stored(self, head: Head, role: Role, texts: set[str]) -> set[str]:
        with self.database.read() as connection:
            return stored_as_written(connection, head.ids, role, texts)

    def _open(self, stack: contextlib.ExitStack, head: Head, path: Path, options: Options, holds: Contents) -> Rows:
        self.show(f"reading {path.name}", 0)
        stored = partial(self._stored, head)
        return stack.enter_context(open_rows(path, options, holds=holds, any_time=self.shift_to_now, stored=stored))

    def _place_in_time(self, head: Head, event_files: list[Rows], opened: list[Rows]) -> int:
        """Returns the shift. Outliers go first, so that they cannot set it."""
        with self.database.read() as connection:
            earlier = next((row.shift for row in imports.listed(connection) if row.shift and row.stored), 0)
        if not self.shift_to_now:
            choose_shift(opened, earlier, shift_to_now=False)  # It refuses a file that needs the earlier shift.
        if not self.allow_gap:
            with self.database.read() as connection:
                is_judged_alone = self.shift_to_now or has_trial_events(head, event_files)
                refuse_outliers(event_files, None if is_judged_alone else AllowedTimes(connection, head))
        if not self.dry_run:
            for rows in opened:
                rows.require_usable()
        return choose_shift(opened, earlier, shift_to_now=self.shift_to_now)

    def _check(self, head: Head, event_files: list[Rows], opened: list[Rows], shift: int) -> dict[Rows, Overlap]:
        with self.database.read() as connection:
            check_names(connection, head, opened)
        if self.existing in ("ask", "append") and not self.options.skip_bad_rows:
            check_overlaps(event_files, by_id_only=self.existing == "append")
        found = {}
        for rows in opened:
            if rows.mapping.is_catalogue:
                self.show(f"checking {rows.path.name}", 0)
                found[rows] = Overlap(known_nodes=check_catalogue(self.database, head, rows))
        as_stored = replace(head, bipartite=self._head().bipartite) if head.events else head  # It is reshaped later.
        for rows in event_files:
            self.show(f"checking {rows.path.name}", 0)
            if self._done_before(head, rows, shift):
                found[rows] = Overlap(matched=rows.count)
            else:
                found[rows] = check_events(self.database, as_stored, rows, shift, self.existing)
        return found

    def _done_before(self, head: Head, rows: Rows, shift: int) -> int | None:
        """The number of an import that stored exactly these rows, if the log has not been rewritten since."""
        with self.database.read() as connection:
            earlier = imports.find(connection, rows.fingerprint)
        if not earlier or self.existing == "append":
            return None
        if earlier.shift != shift and earlier.stored:
            raise ConflictError(
                f"{rows.path}: these events are already import {earlier.id}, with another shift in time. "
                f"To move them, first run `cpdg undo-import {earlier.id}`"
            )
        return int(earlier.id) if earlier.contents == _completion_mark(rows, head) else None

    def _store(self, checked: Head, rows: Rows, shift: int, overlap: Overlap, *, is_first: bool) -> dict[str, Any]:
        head, has_events = self._head(checked), "src" in rows.roles
        if has_events and (number := self._done_before(head, rows, shift)):
            return _outcome(number, Receipt(duplicates=rows.count))
        if has_events and (head.erasures != checked.erasures or not is_first):
            overlap = self._check_again(head, rows, shift)
        number, done, total = self._begin(rows, shift, overlap, append=has_events and self.existing == "append")
        if has_events:
            matcher = Matcher(head, shift, by_id_only=self.existing == "append")
            chunks: Iterable[Any] = event_chunks(rows, ROWS_A_TRANSACTION, done, shift)
            store: Callable[[Connection, Any], Receipt] = partial(self._store_events, matcher, number)
        elif rows.mapping.is_catalogue:
            chunks, store = node_chunks(rows, ROWS_A_TRANSACTION, shift), partial(self._store_nodes, head, number)
        else:
            chunks, store = rows.read(ROWS_A_TRANSACTION), partial(self._store_labels, shift, number)

        rejected = 0
        for chunk in chunks:
            self.show(f"storing {rows.path.name}", done / rows.count)
            with self.database.write(LONG if self.existing == "replace" else BULK) as connection:
                receipt = store(connection, chunk)
                if has_events and receipt.refused and not self.options.skip_bad_rows:
                    (_, error), *_ = receipt.refused
                    stored = f"The first {done:,} rows are stored, and the same command goes on from there"
                    raise InvalidError(f"{rows.path}: {error}. {stored}")
                imports.move_on(connection, number, done, done + len(chunk), receipt.accepted)
            total.add(receipt)
            total.refused = [*total.refused, *receipt.refused][:REJECTIONS_LISTED]
            done, rejected = done + len(chunk), rejected + len(receipt.refused)
        for chunk in rows.late_labels(ROWS_A_TRANSACTION) if has_events else ():
            with self.database.write(BULK) as connection:
                refused = self._store_labels(shift, number, connection, chunk).refused
            total.refused, rejected = [*total.refused, *refused][:REJECTIONS_LISTED], rejected + len(refused)
        with self.database.write() as connection:
            is_whole = not rejected and self.existing != "skip"
            imports.finish(connection, number, _completion_mark(rows, lock_head(connection)) if is_whole else "")
        return _outcome(number, total) | {"rejected": rejected}

    def _check_again(self, head: Head, rows: Rows, shift: int) -> Overlap:
        """The first check is out of date: an earlier file of this command may overlap this one."""
        try:
            return check_events(self.database, head, rows, shift, self.existing)
        except ConflictError as error:
            stored = "Any files before it in this command are stored, so run it again without them"
            raise ConflictError(str(error).replace(NOTHING_STORED, stored)) from None

    def _begin(self, rows: Rows, shift: int, overlap: Overlap, *, append: bool) -> tuple[int, int, Receipt]:
        """Record the import. Returns its number, how many of its rows need no storing, and the receipt for those."""
        with self.database.write(BULK) as connection:
            record = imports.begin(connection, str(rows.path), rows.fingerprint, shift, append=append)
            vocabulary.note_types(connection, {} if rows.mapping.is_catalogue else rows.feature_types)
            vocabulary.note_texts(connection, rows.mapping.texts)
            vocabulary.note_sides(connection, rows.mapping.sides)
            if append:
                return record.id, record.rows_read, Receipt(duplicates=record.rows_read)
            done = overlap.leading_duplicates
            claims.add(connection, record.id, overlap.of_other_imports.tolist())
            imports.move_on(connection, record.id, 0, done, 0)
            return record.id, done, Receipt(duplicates=done - overlap.erased, erased=overlap.erased)

    def _store_events(self, matcher: Matcher, number: int, connection: Connection, chunk: Any) -> Receipt:
        if not lock_head(connection).events:
            change_head(connection, no_dst=matcher.head.no_dst)
        new, same, differing, erased = matcher.match(connection, chunk)
        batch = Batch(new, atomic=False, allow_gap=True, imported=number)  # The whole file's times were judged at once.
        (receipt,) = append_events(connection, [batch], matcher.head.bipartite)
        if self.existing == "replace" and differing:
            replace_events(connection, differing)
            receipt.replaced = len(differing)
        elif self.existing == "skip":
            receipt.duplicates += len(differing)
        elif differing:
            receipt.refused += [(0, id_taken(match.stored.id or match.event["src"])) for match in differing]
            differing = []
        theirs = [match.stored.offset for match in same + differing if match.stored.imported not in (None, number)]
        claims.add(connection, number, theirs)
        receipt.duplicates, receipt.erased = receipt.duplicates + len(same), receipt.erased + erased
        return receipt

    def _store_nodes(self, head: Head, number: int, connection: Connection, chunk: Any) -> Receipt:
        return append_nodes(connection, chunk, head.bipartite, atomic=False, imported=number)

    def _store_labels(self, shift: int, number: int, connection: Connection, chunk: Any) -> Receipt:
        for row in chunk:
            row |= {role: row[role] + shift for role in ("time", "known") if row.get(role) is not None}
        return append_labels(connection, chunk, number, allow_gap=self.allow_gap)


def _completion_mark(rows: Rows, head: Head) -> str:
    """What a finished import keeps, so that the same rows need no second look until the log is rewritten."""
    return f"{rows.contents} {head.erasures}"


def _outcome(number: int, total: Receipt) -> dict[str, Any]:
    return {
        "import": number,
        "accepted": total.accepted,
        "duplicates": total.duplicates,
        "replaced": total.replaced,
        "erased": total.erased,
        "unknown_features": sorted(total.unknown_features),
        "unknown_tasks": sorted(total.unknown_tasks),
        "unknown_kinds": sorted(total.unknown_kinds),
        "rejected": 0,
        "rejections": [str(error) for _, error in total.refused],
    }
