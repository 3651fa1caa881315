"""Ranks a source's candidates with the model, perhaps as if some events had just happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.errors import InvalidError
from app.events.expected import Expected
from app.events.schema import Event, SessionEvent
from app.events.times import now
from app.memory.builds import Build
from app.memory.state import ServingState
from app.serving.ids import read_ids
from app.serving.lists import Finder, ListQuery, Page, Pager, ScopeMaker, Scored
from app.serving.query_time import query_time
from app.serving.roles import check_meetings, cold_among
from app.serving.seen import Seen
from app.serving.supposed import about_event, kind_of, time_of
from app.serving.trends import Trend
from model.events import NO_EVENTS, NOTHING, Array, Dataset
from model.ids import node_keys
from model.inference import NEVER_SEEN, SOURCE, Scope, Walk
from model.kinds import negative_events, turned_down
from model.rows import to_dataset
from model.weighted import Weighted, first_distinct, is_among

VISITOR = "\0"  # the id of a source that gives none. No stored id has this character.


@dataclass(frozen=True)
class Recommendation:
    """What /recommend takes besides a ListQuery."""

    src: str | None
    events: Sequence[SessionEvent] = ()
    kind: str | None = None
    exclude_seen: bool = False
    explain: bool = False


class Recommended(NamedTuple):
    page: Page
    trending: bool  # The source is in no event.
    cold: list[str]
    reasons: list[dict[str, float]]  # for each item if they were asked for: earlier items, with their shares
    unknown_kinds: list[str]  # among those of the session


class Recommender:
    def __init__(self, state: ServingState) -> None:
        self.state, self.seen, self.trend = state, Seen(state.database), Trend(state, "dst")

    async def recommend(self, wanted: Recommendation, query: ListQuery) -> Recommended:
        self.state.require().graph.require_links()
        finder = _Suggestions(self, wanted, query)
        await finder.begin()
        pager = Pager(self.state, finder, query, finder.destinations)
        page = await pager.page(finder.explain if wanted.explain else None)
        reasons = [
            {pager.names[key]: share for key, share in finder.reasons[item.key].items() if key in pager.names}
            for item in (page.items if wanted.explain else ())
        ]
        unknown = set(filter(None, finder.session.tags.get("kind", ()))) - set(finder.build.model.kinds.names)
        cold = cold_among([wanted.src], [finder.role]) if wanted.src else []
        return Recommended(
            page, finder.role == NEVER_SEEN, list(dict.fromkeys(cold + page.cold)), reasons, sorted(unknown)
        )


class _Suggestions(Finder):
    side = "item"

    def __init__(self, recommender: Recommender, wanted: Recommendation, query: ListQuery) -> None:
        self.state, self.seen, self.trend = recommender.state, recommender.seen, recommender.trend
        self.wanted, self.query, self.src = wanted, query, wanted.src or VISITOR
        self.source = node_keys([self.state.head.ids.source(self.src)])
        self.session, self.destinations, self.arrival = NO_EVENTS, list[str](), now()
        self.records: dict[Build, Array] = {}  # those that the session changes
        self.walk = Walk(int(self.state.unless_erased(self.source)[0]))
        self.reasons: dict[int, dict[int, float]] = {}

    async def begin(self) -> None:
        """Read the session, and what the source has had."""
        wanted, is_among_allowed = self.wanted, self.query.allow is not None
        kinds = self.state.require().model.kinds
        if wanted.events:
            await self._read_session()
        past: Array | None = NOTHING
        unwanted = NOTHING
        if wanted.src and (not is_among_allowed or wanted.exclude_seen or wanted.explain):
            past, unwanted = await self.seen.history(int(self.source[0]), kinds.targets)
        self.is_hub, session = past is None, self.session
        self.past = NOTHING if past is None else np.append(past, session.dst)
        self.unwanted = np.append(
            first_distinct(unwanted, session.dst), turned_down(session.dst, negative_events(session, kinds.targets))
        )

        withholds = kinds.is_liked(wanted.kind) and not is_among_allowed
        seen = np.append(self.past, session.dst) if wanted.exclude_seen else NOTHING
        self.own = np.concatenate([self.source, seen, self.unwanted if withholds else NOTHING])

    async def _read_session(self) -> None:
        state, ids, events = self.state, self.state.head.ids, list[Event]()
        build = state.require()
        expected = Expected.of(build.model)
        for at, each in enumerate(self.wanted.events):
            with about_event(at):
                if (src := each.get("src")) and await read_ids(state, "src", [src]) != [self.src]:
                    raise InvalidError("src: a session's events are those of the query's src, so leave it out")
                (dst,), features = (
                    await read_ids(state, "dst", [each["dst"]]),
                    expected.read(each.get("features") or {}),
                )
                time, kind = time_of(each, build, self.arrival), kind_of(each, build)
                events.append(Event(src=self.src, dst=dst, time=time, kind=kind, features=features))
        self.destinations = [ids.destination(event["dst"] or "") for event in events]
        self.session = Dataset(to_dataset(events, ids, expected.features).events).in_time_order().events
        self.walk = Walk(int(self.source[0]))

    async def _hold(self, build: Build) -> Array:
        """Check the query against the build that is held, and return the records that the session changes."""
        state, session = self.state, self.session
        if build not in self.records:
            keys, names = np.append(self.source, node_keys(self.destinations)), [self.src, *self.destinations]
            await build.fetch(keys, neighbours=bool(len(session)))
            roles = build.graph.roles(state.unless_erased(keys)).tolist()
            check_meetings(build.model, state.head.ids, names, roles, len(names))
            self.role = SOURCE if len(session) else roles[0]
            self.records[build] = build.graph.records_after(session, state.erased) if len(session) else NOTHING
        position = build.position.after(int(session.time[-1]), self.arrival) if len(session) else build.position
        self.build, self.time = build, query_time(build, self.query.time, position)
        return self.records[build]

    async def candidates(self, scope_in: ScopeMaker, fewest: int) -> Array:
        trending = await self.trend.now(self.session.dst)
        async with self.state.holding(self.source, neighbours=False) as build:
            records = await self._hold(build)
            while not self.walk.is_done:
                await build.fetch(self.walk.needed, neighbours=False)
                with build.graph.supposing(records):
                    build.graph.hop(self.walk)
            with build.graph.supposing(records):
                search = build.graph.search(trending, scope_in(build), fewest, self.wanted.kind, self.time)
                keys = build.graph.shortlist(self.walk, self.past, search).keys
        if not (self.is_hub and self.wanted.exclude_seen and scope_in.thorough):
            return keys
        # A hub may have met nearly all that is near or popular, so other destinations fill the list.
        others = await self.seen.likely_unmet(self.walk.source, len(self.query.deny))
        async with self.state.holding(NOTHING) as build:
            return Scope().narrow(
                np.append(keys, scope_in(build).narrow(others)[: max(len(keys), fewest, self.query.k)])
            )

    async def left_out(self, keys: Array) -> Array:
        """A hub has met too many to bar them beforehand."""
        needs_the_log = self.is_hub and self.wanted.exclude_seen
        return is_among(keys, await self.seen.met_among(int(self.source[0]), keys) if needs_the_log else NOTHING)

    async def score(self, keys: Array) -> Scored:
        around = np.concatenate([self.source, self.session.dst, keys])
        async with self.state.holding(self.source, neighbours=False) as build:
            records = await self._hold(build)
            await build.fetch(around, neighbours=True)
            with (graph := build.graph).supposing(records):
                is_offered, roles = graph.can_be_offered(keys, self.time), graph.roles(keys)
                nodes = np.append(self.walk.source, keys[is_offered])[None]
                scores = (
                    graph.score(nodes, np.array([self.time]), self.wanted.kind)[0] if is_offered.any() else np.zeros(0)
                )
        return Scored(roles, is_offered, scores)

    async def explain(self, keys: Array) -> Array:
        """Find the reasons for these suggestions, and return the keys that they name."""
        async with self.state.holding(np.concatenate([self.source, self.session.dst, keys])) as build:
            records = await self._hold(build)
            with build.graph.supposing(records):
                unwanted = np.append(self.unwanted, self.state.erased)
                found: list[Weighted] = build.graph.reasons(self.walk.source, self.past, unwanted, keys, self.time)
        for key, (earlier, shares) in zip(keys.tolist(), found, strict=True):
            self.reasons[key] = dict(zip(earlier.tolist(), shares.tolist(), strict=True))
        return np.concatenate([NOTHING, *(each.keys for each in found)])
