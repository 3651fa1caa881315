"""Takes events and labels in: durable first, then applied."""

from collections.abc import AsyncIterator, Sequence
from typing import NotRequired

from pydantic import ValidationError
from typing_extensions import TypedDict

from app import limits
from app.errors import ServiceError
from app.events.lines import Line, numbered_lines
from app.events.schema import EVENT, Event, PostedLabel, one_line
from app.memory.updater import Updater
from app.serving.coalescer import Coalescer
from app.sql.append import Batch, Receipt, append_events
from app.sql.labels import append_labels
from app.telemetry import ACCEPTED_EVENTS

EVENTS_A_COMMIT = 5000


class Rejection(TypedDict):
    line: int
    error: str


class Stored(TypedDict):
    accepted: int
    duplicates: int
    rejected: list[Rejection]
    rejected_total: int
    offset: int
    applied: bool
    erased: NotRequired[int]  # left out, as they are from before their node was erased
    unknown_features: NotRequired[list[str]]  # stored, but not read by the serving version


class Ingest:
    def __init__(self, updater: Updater) -> None:
        self.updater, self.active = updater, updater.active
        self.commits = Coalescer(self._commit, EVENTS_A_COMMIT, limits.EVENTS_WAITING)
        self.label_commits = Coalescer(self._commit_labels, EVENTS_A_COMMIT, limits.EVENTS_WAITING)

    async def _commit(self, batches: list[Batch]) -> list[Receipt]:
        receipts = await self.active.write(
            lambda connection: append_events(connection, batches, self.active.settings.bipartite)
        )
        ACCEPTED_EVENTS.inc(sum(receipt.accepted for receipt in receipts))
        self.updater.wake.set()
        return receipts

    async def _stored(self, receipt: Receipt, rejected: list[Rejection], total: int) -> Stored:
        stored = Stored(
            accepted=receipt.accepted,
            duplicates=receipt.duplicates,
            rejected=rejected[: limits.REJECTIONS_LISTED],
            rejected_total=total,
            offset=receipt.offset,
            applied=await self.updater.applied(receipt.offset),
        )
        if receipt.erased:
            stored["erased"] = receipt.erased
        if receipt.unknown_features:
            stored["unknown_features"] = sorted(receipt.unknown_features)[: limits.FEATURES]
        return stored

    async def events(self, events: Sequence[Event], *, allow_gap: bool) -> Stored:
        """All or nothing."""
        receipt = await self.commits.submit(Batch(events, allow_gap=allow_gap), len(events))
        for position, error in receipt.refused[:1]:
            raise type(error)(f"{f'[{position}].' if len(events) > 1 else ''}{error}. Nothing was stored")
        return await self._stored(receipt, [], 0)

    async def stream(self, chunks: AsyncIterator[bytes], *, allow_gap: bool) -> Stored:
        """NDJSON. Each chunk's lines are stored before the next is read, and a bad line is skipped alone."""
        total, refused = Receipt(offset=self.active.head.offset), 0
        rejected: list[Rejection] = []
        async for lines in numbered_lines(chunks, limits.LINE_BYTES):
            events, problems = _parsed(lines)
            if events:
                # Stay close to the updater, so that a fast sender cannot hold up other clients' events.
                await self.updater.applied(total.offset - EVENTS_A_COMMIT)
                numbers, batch = list(events), Batch(list(events.values()), atomic=False, allow_gap=allow_gap)
                try:
                    receipt = await self.commits.submit(batch, len(events))
                except ServiceError as error:
                    stored = f"{total.accepted} events were stored: send again from line {numbers[0]}"
                    raise type(error)(f"{error}. {stored}") from None
                total.add(receipt)
                problems += [Rejection(line=numbers[position], error=str(error)) for position, error in receipt.refused]
            refused += len(problems)
            rejected = (rejected + sorted(problems, key=lambda problem: problem["line"]))[: limits.REJECTIONS_LISTED]
        return await self._stored(total, rejected, refused)

    async def _commit_labels(self, requests: list[tuple[Sequence[PostedLabel], bool]]) -> list[Receipt]:
        return await self.active.write(
            lambda connection: [
                append_labels(connection, labels, allow_gap=allow_gap) for labels, allow_gap in requests
            ]
        )

    async def labels(self, labels: Sequence[PostedLabel], *, allow_gap: bool) -> Stored:
        receipt = await self.label_commits.submit((labels, allow_gap), len(labels))
        rejected = [Rejection(line=position + 1, error=str(error)) for position, error in receipt.refused]
        return await self._stored(receipt, rejected, len(rejected))


def _parsed(lines: list[Line]) -> tuple[dict[int, Event], list[Rejection]]:
    events, problems = {}, []
    for number, line in lines:
        try:
            if line is None:
                problems.append(Rejection(line=number, error=f"a line may have at most {limits.LINE_BYTES} bytes"))
            else:
                events[number] = EVENT.validate_json(line)
        except ValidationError as error:
            problems.append(Rejection(line=number, error=one_line(error.errors())))
    return events, problems
