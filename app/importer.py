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
from app.events.times import now
from app.settings import Settings
from app.sql import imports
from app.sql.append import Batch, Receipt, append_events
from app.sql.database import Database
from app.sql.head import read_head
from app.sql.labels import append_labels

ROWS_A_TRANSACTION = 10_000
REJECTIONS_LISTED = 5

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
            opened = []
            for path, of_labels in [*((path, False) for path in files), *([(labels, True)] if labels else [])]:
                self.show(f"reading {path.name}", 0)
                # With events beside it, --time and --label speak of their file.
                options = (
                    replace(self.options, time=None, label=None, where=None) if of_labels and files else self.options
                )
                opened.append(
                    rows := stack.enter_context(open_rows(path, options, labels=of_labels, any_time=self.shift_to_now))
                )
                if not self.dry_run:
                    rows.require_usable()
                bipartite = bipartite if of_labels else rows.is_bipartite(bipartite)
                if "packed" in rows.mapping.roles:
                    for _ in event_chunks(rows, ROWS_A_TRANSACTION):
                        pass
            shift = 0
            if self.shift_to_now:
                ends = [rows.last for rows in opened[: len(files)] if rows.last is not None]
                shift = now() - max(ends) if ends else next((row.shift for row in reversed(earlier) if row.shift), 0)
            summaries = []
            for rows in opened:
                summaries.append(rows.summary() | {"bipartite": bipartite, "dry_run": self.dry_run})
                if not self.dry_run:
                    stored, shift = self._store(rows, shift, bipartite)
                    summaries[-1] |= stored
            return summaries

    def _store(self, rows: Rows, shift: int, bipartite: bool | None) -> tuple[dict[str, Any], int]:
        with self.database.write() as connection:
            record = imports.begin(connection, str(rows.path), rows.fingerprint(), shift)
        done, of_events = record.rows_read, "src" in rows.roles
        if (
            not of_events and record.finished
        ):  # labels that matched nothing before may match now, and repeats do no harm
            with self.database.write() as connection:
                imports.move_on(connection, record.id, done, done := 0, 0)
        chunks: Iterable[Any] = (
            event_chunks(rows, ROWS_A_TRANSACTION, done, record.shift)
            if of_events
            else rows.read(ROWS_A_TRANSACTION, done)
        )
        accepted, duplicates, rejected = 0, done, 0
        reasons: list[str] = []

        def append(connection: Connection, chunk: Any) -> Receipt:
            if of_events:
                return append_events(
                    connection, [Batch(chunk, False, self.allow_gap or self.shift_to_now, record.id)], bipartite
                )[0]
            moved = [
                row | {role: row[role] + record.shift for role in ("time", "known") if row.get(role) is not None}
                for row in chunk
            ]
            return append_labels(connection, moved, record.id)

        for chunk in chunks:
            self.show(f"storing {rows.path.name}", done / rows.count)
            with self.database.write() as connection:
                receipt = append(connection, chunk)
                for _, error in receipt.refused:
                    if of_events and not (isinstance(error, ConflictError) and self.options.skip_bad_rows):
                        raise InvalidError(
                            f"{rows.path}: {error}. The first {done:,} rows are stored, "
                            "and the same command goes on from there"
                        )
                imports.move_on(
                    connection,
                    record.id,
                    done,
                    done + len(chunk),
                    receipt.accepted,
                    finished=done + len(chunk) == rows.count,
                )
            done, accepted, duplicates = done + len(chunk), accepted + receipt.accepted, duplicates + receipt.duplicates
            rejected += len(receipt.refused)
            reasons = [*reasons, *(str(error) for _, error in receipt.refused)][:REJECTIONS_LISTED]
        outcome = {
            "import": record.id,
            "accepted": accepted,
            "duplicates": duplicates,
            "rejected": rejected,
            "rejections": reasons,
        }
        return outcome | {"shifted_by_days": round(record.shift / 86400e6, 3)}, record.shift
