"""The calls that store events, labels and attributes, in batches."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint
from typing import Any, Literal

import msgspec
from tqdm.auto import tqdm

from cpdg_client import answers
from cpdg_client.connection import JSON, NDJSON, Connection
from cpdg_client.errors import CpdgError
from cpdg_client.frames import EVENT_KEYS, LABEL_KEYS, NODE_KEYS, Frame, Row, Rows, as_frame, as_rows
from cpdg_client.steps import Steps, call
from cpdg_client.values import to_json

BATCH_ROWS, BATCH_BYTES = 5000, 4 * 2**20
MOST_TRIAL_EVENTS = 100


class Sending[Mode](Connection[Mode]):
    _was_told_shape = False  # Once a call has said `bipartite`, no later one guesses it.

    @call
    def send(
        self,
        events: Rows,
        *,
        src: str | None = None,
        dst: str | None = None,
        time: str | None = None,
        id: str | None = None,
        kind: str | None = None,
        label: str | None = None,
        features: Sequence[str] | None = None,
        bipartite: bool | None = None,
        allow_gap: bool = False,
        skip_bad_rows: bool = False,
        dry_run: bool = False,
        progress: bool | None = None,
    ) -> Steps[answers.Stored]:
        """Store events: a frame, one event, or any iterable of them.

        A frame's columns are found by their names, or by those given here. Its others are sent only as `features`.
        An event with no id gets a random one, so no retry stores it twice. Sending it in a second call does.
        """
        named = {"src": src, "dst": dst, "time": time, "id": id, "kind": kind, "label": label}
        frame = as_frame(events, EVENT_KEYS, named)
        listed = [features] if isinstance(features, str) else [] if features is None else list(features)
        self._was_told_shape |= bipartite is not None
        if frame is not None:
            frame.require("src")
            if "time" in frame.columns or frame.others(listed):  # Only a frame with nothing else is of the present.
                frame.require("time")
            bipartite = bipartite if self._was_told_shape else (yield from self._shape_of(frame))
        elif listed:
            raise TypeError("features= names a frame's columns, and these rows are no frame")
        rows = as_rows(events) if frame is None else frame.rows("features", listed)
        query = {"bipartite": bipartite, "allow_gap": allow_gap or None, "dry_run": dry_run or None}
        with _bar(events, frame, "events", progress) as bar:
            return (yield from self._store("/events", _with_ids(rows), query, bar, skip_bad_rows=skip_bad_rows))

    @call
    def send_labels(
        self,
        labels: Rows,
        *,
        label: str | None = None,
        node: str | None = None,
        event: str | None = None,
        time: str | None = None,
        known: str | None = None,
        task: str | None = None,
        allow_gap: bool = False,
        dry_run: bool = False,
        progress: bool | None = None,
    ) -> Steps[answers.Stored]:
        """Store labels that became known later. `task` is a task's name, and the rest name a frame's columns."""
        frame = as_frame(
            labels, LABEL_KEYS, {"label": label, "node": node, "event": event, "time": time, "known": known}
        )
        if frame is not None:
            frame.require("label")
        rows = as_rows(labels) if frame is None else frame.rows()
        rows = list(rows if task is None else ({**row, "task": task} for row in rows))
        # A label of a node with no time takes that of its arrival, so a retry would store it twice.
        repeatable = all(_has(row, "event") or _has(row, "time") for row in rows)
        with _bar(labels, frame, "labels", progress) as bar:
            query = {"allow_gap": allow_gap or None, "dry_run": dry_run or None}
            return (yield from self._store("/labels", rows, query, bar, repeatable=repeatable))

    @call
    def send_nodes(
        self,
        nodes: Rows,
        *,
        node: str | None = None,
        time: str | None = None,
        attributes: Sequence[str] | None = None,
        side: Literal["user", "item"] | None = None,
        skip_bad_rows: bool = False,
        dry_run: bool = False,
        progress: bool | None = None,
    ) -> Steps[answers.Stored]:
        """Set nodes' attributes. By default those are all of a frame's other columns, and an empty cell removes one."""
        frame, rows = as_frame(nodes, NODE_KEYS, {"node": node, "time": time}), as_rows(nodes)
        if frame is not None:
            frame.require("node")
            side = side or frame.side_of("node")
            rows = frame.rows("attributes", frame.others() if attributes is None else list(attributes))
        rows = rows if side is None else ({**row, "side": side} for row in rows)
        with _bar(nodes, frame, "nodes", progress) as bar:
            query = {"dry_run": dry_run or None}
            return (yield from self._store("/nodes", rows, query, bar, skip_bad_rows=skip_bad_rows))

    def _shape_of(self, frame: Frame) -> Steps[bool | None]:
        """True if the columns are users and items, and the log is new. Ids that could be two nodes are refused."""
        if "dst" not in frame.columns or (frame.columns["src"], frame.columns["dst"]) == ("src", "dst"):
            return None
        status = yield from self._ask(answers.Status, "GET", "/status")
        is_new = status.events <= MOST_TRIAL_EVENTS and (status.activated or "base").startswith("base")
        is_new = is_new and not (status.no_dst or status.jobs.get("queued") or status.jobs.get("running"))
        has_two_kinds = (frame.side_of("src"), frame.side_of("dst")) == ("user", "item")
        if has_two_kinds and is_new:
            return True
        if not status.bipartite and (is_new or has_two_kinds) and (shared := frame.shared_id()) is not None:
            raise ValueError(
                f"ids such as {shared!r} stand in both columns, and may be one node or two: "
                "say bipartite=True for two kinds of node, or bipartite=False for one"
            )
        return None

    def _store(
        self,
        path: str,
        rows: Iterable[Row],
        query: dict[str, Any],
        bar: tqdm[Any],
        *,
        skip_bad_rows: bool = False,
        repeatable: bool = True,
    ) -> Steps[answers.Stored]:
        """JSON stores a batch whole or not at all, and NDJSON leaves out its bad lines."""
        total, done = answers.Stored(0, 0, [], 0, 0, applied=True), 0
        for lines in _batches(rows):
            body, media_type = (b"\n".join(lines), NDJSON) if skip_bad_rows else (b"[%b]" % b",".join(lines), JSON)
            try:
                stored = yield from self._ask(
                    answers.Stored, "POST", path, query, body, media_type=media_type, repeatable=repeatable
                )
            except CpdgError as error:
                if done and not query["dry_run"]:
                    error.stored_rows = done
                    error.add_note(f"That is about the batch from row {done:,} on. The rows before it are stored.")
                raise
            total, done = _added(total, stored, done), done + len(lines)
            bar.update(len(lines))
        return total


def _bar(rows: Rows, frame: Frame | None, unit: str, progress: bool | None) -> tqdm[Any]:
    is_shown = frame is not None if progress is None else progress
    total = length_hint(as_rows(rows)) if frame is None else len(frame)
    return tqdm(total=total or None, unit=f" {unit}", disable=not is_shown)


def _with_ids(events: Iterable[Row]) -> Iterator[Row]:
    prefix = secrets.token_urlsafe(12)
    for number, event in enumerate(events):
        yield event if _has(event, "id") else {**event, "id": f"{prefix}-{number}"}


def _has(row: Row, key: str) -> bool:
    return key in row and to_json(row[key]) != b"null"  # pandas has several ways to write nothing.


def _batches(rows: Iterable[Row]) -> Iterator[list[bytes]]:
    for batch in itertools.batched(map(to_json, rows), BATCH_ROWS, strict=False):
        parts = 1 + sum(map(len, batch)) // BATCH_BYTES
        yield from map(list, itertools.batched(batch, -(-len(batch) // parts), strict=False))


def _added(total: answers.Stored, stored: answers.Stored, rows_before: int) -> answers.Stored:
    """The answers to two batches as one."""
    rejected = [answers.Rejection(rows_before + each.line, each.error) for each in stored.rejected]
    counts = ("accepted", "duplicates", "rejected_total", "erased")
    names = ("unknown_features", "unknown_tasks", "unknown_kinds")
    return msgspec.structs.replace(
        stored,
        rejected=total.rejected + rejected,
        **{key: getattr(total, key) + getattr(stored, key) for key in counts},
        **{key: sorted({*getattr(total, key), *getattr(stored, key)}) for key in names},
    )
