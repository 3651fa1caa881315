"""Appends files to the log, in short transactions that each record how far the import has come."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from app.errors import ConflictError, InvalidError
from app.events.files.events import event_chunks
from app.events.files.options import Options
from app.events.files.reader import Rows, open_rows
from app.events.times import TOLERANCE, now
from app.settings import Settings
from app.sql import imports
from app.sql.append import Batch, Receipt, append_events
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.labels import append_labels
from model.events import SECOND

ROWS_A_TRANSACTION = 10_000
REJECTIONS_LISTED = 5
DAY = 86400 * SECOND

Show = Callable[[str, float], None]  # what is being done, and the share of it that is


@dataclass(frozen=True)
class Importer:
    settings: Settings
    database: Database
    options: Options
    show: Show
    shift_to_now: bool = False
    allow_gap: bool = False
    dry_run: bool = False

    def run(self, files: Sequence[Path], labels: Path | None) -> list[dict[str, Any]]:
        """Every file is checked before anything is stored."""
        with self.database.read() as connection:
            bipartite, earlier = read_head(connection).bipartite, imports.listed(connection)
        bipartite = self.settings.bipartite if bipartite is None else bipartite
        with contextlib.ExitStack() as stack:
            opened = [self._open(stack, path, self.options, labels=False) for path in files]
            for rows in opened:
                bipartite = rows.is_bipartite(bipartite)
            if labels:  # with events beside it, these options speak of their file
                options = replace(self.options, time=None, label=None, where=None) if files else self.options
                opened.append(self._open(stack, labels, options, labels=True))
            shift = self._shift(opened, next((row.shift for row in earlier if row.shift and row.stored), 0))
            about = {"bipartite": bipartite, "dry_run": self.dry_run, "shifted_by_days": round(shift / DAY, 3)}
            return [
                rows.summary() | about | ({} if self.dry_run else self._store(rows, shift, bipartite))
                for rows in opened
            ]

    def _open(self, stack: contextlib.ExitStack, path: Path, options: Options, *, labels: bool) -> Rows:
        self.show(f"reading {path.name}", 0)
        rows = stack.enter_context(open_rows(path, options, labels=labels, any_time=self.shift_to_now))
        if not self.dry_run:
            rows.require_usable()
        if "packed" in rows.mapping.roles:  # these features are checked only as they are read
            for _ in event_chunks(rows, ROWS_A_TRANSACTION):
                pass
        return rows

    def _shift(self, opened: list[Rows], earlier: int) -> int:
        """All of a log's old files must move by one amount, or their times would no longer match."""
        newest = max((rows.last for rows in opened if rows.last is not None), default=None)
        if not earlier:
            with_events = any("src" in rows.roles for rows in opened)
            return now() - newest if self.shift_to_now and newest is not None and with_events else 0
        fits, moved = newest is None or newest + earlier <= now() + TOLERANCE, f"{earlier / DAY:,.1f} days"
        if self.shift_to_now and not fits:
            raise InvalidError(
                f"earlier imports were shifted by {moved}, which would put this file in the future: "
                "undo them, and import all the files in one command"
            )
        if not self.shift_to_now and fits and newest is not None and earlier > DAY:
            raise InvalidError(f"earlier imports were shifted by {moved}, and this file is as old: add --shift-to-now")
        return earlier * self.shift_to_now

    def _store(self, rows: Rows, shift: int, bipartite: bool | None) -> dict[str, Any]:
        of_events = "src" in rows.roles
        with self.database.write() as connection:
            record = imports.begin(
                connection, str(rows.path), rows.fingerprint(), rows.contents(), shift, resume=of_events
            )
        done = record.rows_read
        chunks: Iterable[Any] = (
            event_chunks(rows, ROWS_A_TRANSACTION, done, shift) if of_events else rows.read(ROWS_A_TRANSACTION)
        )

        def append(connection: Connection, chunk: Any) -> Receipt:
            if not of_events:
                for row in chunk:
                    row |= {role: row[role] + shift for role in ("time", "known") if row.get(role) is not None}
                return append_labels(connection, chunk, record.id)
            batch = Batch(chunk, atomic=False, allow_gap=self.allow_gap or self.shift_to_now, imported=record.id)
            (receipt,) = append_events(connection, [batch], bipartite)
            for _, error in receipt.refused:
                if not (isinstance(error, ConflictError) and self.options.skip_bad_rows):
                    stored = f"The first {done:,} rows are stored, and the same command goes on from there"
                    raise InvalidError(f"{rows.path}: {error}. {stored}")
            return receipt

        outcome = {"import": record.id, "accepted": 0, "duplicates": done, "rejected": 0, "rejections": []}
        for chunk in chunks:
            self.show(f"storing {rows.path.name}", done / rows.count)
            with self.database.write() as connection:
                receipt, end = append(connection, chunk), done + len(chunk)
                imports.move_on(connection, record.id, done, end, receipt.accepted, finished=end == rows.count)
            done = end
            outcome["accepted"] += receipt.accepted
            outcome["duplicates"] += receipt.duplicates
            outcome["rejected"] += len(receipt.refused)
            outcome["rejections"] = [*outcome["rejections"], *(str(e) for _, e in receipt.refused)][:REJECTIONS_LISTED]
        return outcome
