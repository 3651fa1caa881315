"""Takes events, labels and attributes in: durable first, then applied."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypedDict

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from app import limits
from app.errors import ConflictError, OverloadedError, ServiceError, TooSlowError
from app.events.lines import Line, numbered_lines
from app.events.schema import EVENT, NODE, Event, PostedLabel, PostedNode, one_line
from app.memory.state import ServingState
from app.memory.updater import Updater
from app.serving.coalescer import Coalescer
from app.sql.append import Batch, Receipt, append_events
from app.sql.database import BULK, LONG
from app.sql.describing import append_nodes
from app.sql.head import lock_head
from app.sql.labels import append_labels
from app.sql.reshaping import reshape, why_fixed
from app.sql.trial_events import MOST_TRIAL_EVENTS
from app.telemetry import ACCEPTED_EVENTS

EVENTS_A_COMMIT = 5000


class Rejection(TypedDict):
    line: int
    error: str


class IngestResult(TypedDict):
    accepted: int
    duplicates: int
    rejected: list[Rejection]
    rejected_total: int
    offset: int
    applied: bool
    dry_run: NotRequired[bool]
    erased: NotRequired[int]  # left out, as they are from before their node was erased
    unknown_features: NotRequired[list[str]]  # stored, but not read by the serving version
    unknown_tasks: NotRequired[list[str]]  # Their labels are stored, but no serving task learns from them.
    unknown_kinds: NotRequired[list[str]]  # stored, but taken by the serving version for another kind


class IngestOptions(NamedTuple):
    allow_gap: bool
    dry_run: bool


def _raise_any_refusal(receipt: Receipt, count: int) -> None:
    if receipt.refused:
        position, error = receipt.refused[0]
        which = f"[{position}]." if count > 1 else ""
        raise type(error)(f"{which}{error}. Nothing was stored")


class Ingest:
    """Concurrent requests are committed as a group, and each then waits until the updater has applied its part."""

    def __init__(self, state: ServingState, updater: Updater) -> None:
        self.state, self.updater, self.streams = state, updater, 0
        self.commits = Coalescer(self._commit, EVENTS_A_COMMIT, limits.EVENTS_WAITING)
        self.label_commits = Coalescer(self._commit_labels, EVENTS_A_COMMIT, limits.EVENTS_WAITING)
        self.node_commits = Coalescer(self._commit_nodes, EVENTS_A_COMMIT, limits.EVENTS_WAITING)

    async def set_shape(self, bipartite: bool, events: Sequence[Event], options: IngestOptions) -> None:
        """Give a log of a few trial events these kinds of node, unless the events that come with that are refused."""
        if (await self.state.refresh()).bipartite == bipartite:
            return
        if self.state.settings.bipartite == (not bipartite):
            raise ConflictError(f"bipartite: this server has CPDG_BIPARTITE={str(not bipartite).lower()}")

        def change(connection: Connection, batches: list[Batch]) -> list[Receipt]:
            if lock_head(connection).events > MOST_TRIAL_EVENTS:
                remedy = why_fixed(connection) or "only `cpdg import` may change that for more than a few events"
                raise ConflictError(f"bipartite: the log is already {'not ' * bipartite}bipartite, and {remedy}")
            reshape(connection, bipartite=bipartite)
            return append_events(connection, batches, bipartite) if batches else []

        batch = Batch(events, allow_gap=options.allow_gap)
        (trial,) = await self.state.database.write(partial(change, batches=[batch]), LONG, commit=False)
        if not options.dry_run:
            _raise_any_refusal(trial, len(events))
            await self.state.database.write(partial(change, batches=[]), LONG)
            await self.state.refresh()

    async def _commit(self, batches: list[Batch], *, commit: bool = True) -> list[Receipt]:
        bipartite = self.state.settings.bipartite
        receipts = await self.state.database.write(
            lambda connection: append_events(connection, batches, bipartite), commit=commit
        )
        if commit:
            ACCEPTED_EVENTS.inc(sum(receipt.accepted for receipt in receipts))
            self.updater.wake()
        return receipts

    async def _append(self, batch: Batch, options: IngestOptions) -> Receipt:
        if options.dry_run:
            return (await self._commit([batch], commit=False))[0]
        return await self.commits.submit(batch, len(batch.events))

    async def _stored(
        self, receipt: Receipt, rejected: list[Rejection], total: int, options: IngestOptions
    ) -> IngestResult:
        stored = IngestResult(
            accepted=receipt.accepted,
            duplicates=receipt.duplicates,
            rejected=rejected[: limits.REJECTIONS_LISTED],
            rejected_total=total,
            offset=self.state.head.offset if options.dry_run else receipt.offset,
            applied=not options.dry_run and await self.updater.wait_until_applied(receipt.offset),
        )
        if options.dry_run:
            stored["dry_run"] = True
        if receipt.erased:
            stored["erased"] = receipt.erased
        if receipt.unknown_features:
            stored["unknown_features"] = sorted(receipt.unknown_features)[: limits.FEATURES]
        if receipt.unknown_tasks:
            stored["unknown_tasks"] = sorted(receipt.unknown_tasks)[: limits.FEATURES]
        if receipt.unknown_kinds:
            stored["unknown_kinds"] = sorted(receipt.unknown_kinds)[: limits.FEATURES]
        return stored

    async def _with_refusals(self, receipt: Receipt, options: IngestOptions) -> IngestResult:
        rejected = [Rejection(line=position + 1, error=str(error)) for position, error in receipt.refused]
        return await self._stored(receipt, rejected, len(rejected), options)

    async def events(self, events: Sequence[Event], options: IngestOptions) -> IngestResult:
        """All or nothing. A dry run lists what would be refused."""
        return await self._whole(
            await self._append(Batch(events, allow_gap=options.allow_gap), options), len(events), options
        )

    async def nodes(self, nodes: Sequence[PostedNode], options: IngestOptions) -> IngestResult:
        """The same for changes to nodes."""
        return await self._whole(await self._describe(nodes, options, atomic=not options.dry_run), len(nodes), options)

    async def _describe(self, nodes: Sequence[PostedNode], options: IngestOptions, *, atomic: bool) -> Receipt:
        if options.dry_run:
            return (await self._commit_nodes([(nodes, atomic)], commit=False))[0]
        return await self.node_commits.submit((nodes, atomic), len(nodes))

    async def _commit_nodes(
        self, requests: list[tuple[Sequence[PostedNode], bool]], *, commit: bool = True
    ) -> list[Receipt]:
        def append(connection: Connection) -> list[Receipt]:
            return [
                append_nodes(connection, nodes, self.state.settings.bipartite, atomic=atomic)
                for nodes, atomic in requests
            ]

        return await self.state.database.write(append, BULK, commit=commit)

    async def _whole(self, receipt: Receipt, count: int, options: IngestOptions) -> IngestResult:
        if not options.dry_run:
            _raise_any_refusal(receipt, count)
        return await self._with_refusals(receipt, options)

    async def stream(
        self, chunks: AsyncIterator[bytes], options: IngestOptions, *, of_nodes: bool = False
    ) -> IngestResult:
        """NDJSON. Open streams have a limit of their own, so that they cannot crowd out other requests."""
        if self.streams >= limits.STREAMS_AT_ONCE:
            raise OverloadedError(f"{limits.STREAMS_AT_ONCE} streams are open already; try again shortly, or send JSON")
        self.streams += 1
        try:
            return await self._stream(_until_idle(chunks), options, of_nodes)
        finally:
            self.streams -= 1

    async def _stream(self, chunks: AsyncIterator[bytes], options: IngestOptions, of_nodes: bool) -> IngestResult:
        """Each chunk's lines are stored before the next is read, and a bad line is skipped alone."""
        total, refused, next_line = Receipt(offset=self.state.head.offset), 0, 1
        rejected: list[Rejection] = []
        try:
            async for lines in numbered_lines(chunks, limits.LINE_BYTES):
                events, problems = _parsed(lines, NODE if of_nodes else EVENT)
                if events:
                    if not options.dry_run:  # Stay close to the updater, so that a fast sender holds up no one else.
                        await self.updater.wait_until_applied(total.offset - EVENTS_A_COMMIT)
                    numbers, rows = list(events), list(events.values())
                    if of_nodes:
                        receipt = await self._describe(rows, options, atomic=False)
                    else:
                        receipt = await self._append(Batch(rows, atomic=False, allow_gap=options.allow_gap), options)
                    total.add(receipt)
                    problems += [Rejection(line=numbers[at], error=str(error)) for at, error in receipt.refused]
                refused, next_line = refused + len(problems), lines[-1][0] + 1 if lines else next_line
                rejected += sorted(problems, key=lambda problem: problem["line"])
                del rejected[limits.REJECTIONS_LISTED :]
        except ServiceError as error:
            stored = (
                f"{total.accepted} {'changes' if of_nodes else 'events'} were stored: send again from line {next_line}"
            )
            raise type(error)(f"{error}. {'Nothing was stored' if options.dry_run else stored}") from None
        return await self._stored(total, rejected, refused, options)

    async def _commit_labels(
        self, requests: list[tuple[Sequence[PostedLabel], IngestOptions]], *, commit: bool = True
    ) -> list[Receipt]:
        def append(connection: Connection) -> list[Receipt]:
            return [append_labels(connection, labels, allow_gap=options.allow_gap) for labels, options in requests]

        return await self.state.database.write(append, commit=commit)

    async def labels(self, labels: Sequence[PostedLabel], options: IngestOptions) -> IngestResult:
        if options.dry_run:
            (receipt,) = await self._commit_labels([(labels, options)], commit=False)
        else:
            receipt = await self.label_commits.submit((labels, options), len(labels))
        return await self._with_refusals(receipt, options)


async def _until_idle(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(seconds := limits.SECONDS_A_STREAM_MAY_IDLE):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise TooSlowError(f"the stream was silent for {seconds} seconds; a blank line keeps it open") from None
        if chunk is None:
            return
        yield chunk


def _parsed(lines: list[Line], adapter: TypeAdapter[Any]) -> tuple[dict[int, Any], list[Rejection]]:
    events, problems = {}, []
    for number, line in lines:
        try:
            if line is None:
                problems.append(Rejection(line=number, error=f"a line may have at most {limits.LINE_BYTES} bytes"))
            else:
                events[number] = adapter.validate_json(line)
        except ValidationError as error:
            problems.append(Rejection(line=number, error=one_line(error.errors())))
    return events, problems
