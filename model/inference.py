"""GraphState, the one way to use a trained model. The API, exports, the evaluator and notebooks all go through it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from model.candidates.audience import audience_shortlist
from model.candidates.scope import Scope
from model.candidates.shortlist import HUB_EVENTS, Search, Shortlist, shortlist
from model.candidates.trending import TREND_EVENTS, Trending
from model.candidates.walk import Walk
from model.classifier import Classifier, Verdicts, along_stream
from model.content.contents import Contents
from model.errors import NoLinksError, QueryError
from model.events import NO_LABELS, NOTHING, Array, Dataset, Events
from model.node_memory import NodeMemory, Waiting
from model.notebook import read_events, read_nodes, read_time
from model.predictor import Predictor
from model.rows import Row
from model.similar.reasons import reasons_for
from model.similar.scoring import Anchor, Similarity
from model.state.advance import answer_one, look
from model.state.cache import RecordCache
from model.state.replay import NODES_AT_ONCE, apply, replay
from model.state.stream import EMPTY_STREAM, Queries
from model.state.summaries import (
    DESTINATION,
    NEVER_SEEN,
    SOURCE,
    recent_partners,
)
from model.state.view import View
from model.tasks.classes.alerts import event_cases
from model.tasks.classes.examples import Cases, Examples
from model.tasks.classes.reasons import Explanation, Reason
from model.weighted import Weighted

__all__ = [
    "DESTINATION",
    "HUB_EVENTS",
    "NEVER_SEEN",
    "SOURCE",
    "TREND_EVENTS",
    "Anchor",
    "CachedGraphState",
    "Cases",
    "Contents",
    "Examples",
    "Explanation",
    "GraphState",
    "Reason",
    "Scope",
    "Search",
    "Similarity",
    "Trending",
    "Verdicts",
    "Walk",
    "event_cases",
]

Time = str | float | datetime | Array | None  # as the API takes it, or an array of microseconds with one for each query


class Staging(NamedTuple):
    """How training sets up the queries of a backtest. Each array is empty, or has a row for each query."""

    kinds: Array = NOTHING  # a mask of those that it asks about
    as_new: Array = NOTHING  # which of its nodes are shown as if they were in no event
    after: Array = NOTHING  # how many of the events it sees, in place of all those before its time


AS_LIVE = Staging()


class GraphState(NodeMemory):
    """A trained model, and the memory of every node that it has been told of.

    Nodes are given by their ids, or as an array of their keys. A query with no time is for a typical gap after the
    newest event. Queries change nothing.
    """

    def score(self, nodes: Sequence[Sequence[str]] | Array, time: Time = None, kind: str | None = None) -> Array:
        """Link scores. Each row of `nodes` is a source and then its candidates, and gets a score for each candidate.

        They are for an event of this kind, or else of any of the kinds that training had as targets.
        """
        self.require_links()
        keys = self._keys(nodes, pairs=True)
        return expit(self._answer(self._predictor.link, keys, self._times(time, len(keys)), kind), dtype=np.float64)

    def meeting_probability(
        self, nodes: Sequence[Sequence[str]] | Array, seconds: float, time: Time = None, kind: str | None = None
    ) -> Array:
        """The probability that each source meets each of its candidates within so many seconds."""
        read = partial(self._predictor.meeting_probability, window=self.description.window(seconds))
        keys = self._keys(nodes, pairs=True)
        return self._answer(read, keys, self._times(time, len(keys)), kind, may_record=False)

    def classify(
        self, nodes: Sequence[str] | Array, task: str | None = None, time: Time = None, waiting: Waiting | None = None
    ) -> Array:
        """For each node, the probability of each of `description.task(task).classes`."""
        return self.verdicts(nodes, task, time, waiting).probabilities

    def verdicts(
        self,
        nodes: Sequence[str] | Array,
        task: str | None = None,
        time: Time = None,
        waiting: Waiting | None = None,
        *,
        explain: bool = False,
    ) -> Verdicts:
        """The same as `classify`, and with `explain` the reasons too."""
        rows = self._table.index.find(self._keys(nodes))
        return self._classifier(task, waiting).of_nodes(rows, self._times(time, len(rows)), explain)

    def embed(self, nodes: Sequence[str] | Array, time: Time = None) -> Array:
        """Each node's EIE-enhanced embedding for links (Eq. 19)."""
        self.require_links()
        keys = self._keys(nodes)
        return self._answer(self._embeddings, keys, self._times(time, len(keys)), None)

    def what_if(self, event: Row, task: str | None = None, time: Time = None) -> Array:
        """The class probabilities of an event's source, as if the event had happened."""
        return self.what_ifs([event], task, time).probabilities[0]

    def what_ifs(
        self,
        events: Dataset | Sequence[Row],
        task: str | None = None,
        time: Time = None,
        waiting: Waiting | None = None,
        forgotten: Array = NOTHING,
        *,
        explain: bool = False,
    ) -> Verdicts:
        """A what-if for each event, as if it alone had happened. The `forgotten` keys count as in no event."""
        data = events if isinstance(events, Dataset) else read_events(events, self.description)
        newest = np.maximum(data.events.time, self.newest)
        if time is None or isinstance(time, np.ndarray):
            times = newest + self.description.clock.step if time is None else self._times(time, len(newest))
        else:
            times = np.maximum(read_time(time), newest + 1)
        return self._classifier(task, waiting).of_what_ifs(data, times, forgotten, explain)

    @torch.no_grad()
    def classify_along(
        self, data: Dataset, cases: Mapping[str, Cases], waiting: Waiting | None = None
    ) -> dict[str, Array]:
        """Apply events as `update` does, and return the probabilities that each task gave its cases on the way."""
        newest = int(data.events.time.max(initial=self.newest))
        stream = self._table.stream(data.events)
        changes = self._label_changes(data.labels, newest, waiting)
        stream = stream._replace(label_changes=changes[np.argsort(changes["time"], kind="stable")])
        probabilities = along_stream(self._predictor, self._table, stream, cases)
        self.newest = newest
        return probabilities

    @torch.no_grad()
    def backtest(
        self,
        events: Events,
        nodes: Array,
        times: Array,
        read: Callable[[View], Tensor] | None = None,
        staging: Staging = AS_LIVE,
    ) -> Array:
        """Apply sorted events, and return the logits that `score` would have been based on at each of these times.

        Training passes `read`, to get something else from each view in place of its logits.
        """
        stream, keys, times = self._table.stream(events), self._keys(nodes, pairs=True), self._times(times, len(nodes))
        rows, after = (
            self._table.index.find(keys),
            staging.after if len(staging.after) else np.searchsorted(stream.time, times),
        )
        order = np.lexsort((times, after))
        queries = Queries(rows * ~staging.as_new if len(staging.as_new) else rows, times, after, staging.kinds, keys)
        queries = Queries(*(column[order] if len(column) else column for column in queries))
        in_order = torch.cat(list(map(read or self._predictor.link, replay(self._table, stream, queries))))
        logits = in_order.cpu().numpy()[np.argsort(order)]
        newest = int(events.time.max(initial=self.newest))
        apply(self._table, EMPTY_STREAM._replace(label_changes=self._label_changes(NO_LABELS, newest, None)))
        self.newest = newest
        return logits

    # Candidates for lists.

    def hop(self, walk: Walk) -> None:
        """Take a walk's next hop. This is for a caller who must first fetch the records that each hop needs."""
        walk.hop(self._table)

    def search(
        self, trending: Trending, scope: Scope, fewest: int = 0, kind: str | None = None, time: int | None = None
    ) -> Search:
        asked = self.newest + self.description.clock.step if time is None else time
        return Search(trending, scope, fewest, self.description.kinds.mask(kind), asked)

    def shortlist(self, walk: Walk, past: Array, search: Search) -> Shortlist:
        """The destinations that are worth scoring for the walk's source, whose events went to those in `past`."""
        return shortlist(self._table, self._finished(walk), past, search)

    def audience(self, walk: Walk, search: Search) -> Array:
        """The sources that are worth scoring for the destination that the walk starts from."""
        return audience_shortlist(self._table, self._finished(walk), search)

    def _finished(self, walk: Walk) -> Walk:
        while not walk.is_done:
            self.hop(walk)
        return walk

    def similarity(self, anchor: Anchor, search: Search) -> Similarity:
        return Similarity(self._table, self._predictor.similarity_weights, anchor, search)

    def reasons(self, source: int, past: Array, unwanted: Array, candidates: Array, time: int) -> list[Weighted]:
        """For each candidate, the source's earlier items that lie behind it. The `unwanted` never do."""
        return reasons_for(self._table, source, past, unwanted, candidates, time)

    def require_links(self) -> None:
        if reason := self.description.no_links:
            raise NoLinksError(f"the serving model learned no links, as {reason}. It answers /classify")

    # What the model is shown.

    def inputs(self) -> dict[str, str]:
        """A plain description of each of the model's inputs, by name."""
        layout = self._predictor.layout
        meanings = layout.node_inputs | layout.pair_inputs | layout.ranker_inputs | layout.class_inputs
        return {name: meaning.in_general() for name, meaning in meanings.items()}

    def trained_destinations(self) -> Array:
        """A random sample of the destinations that training saw."""
        return self._predictor.destinations.cpu().numpy()

    @torch.inference_mode()
    def attention(self, keys: Array, time: int) -> list[dict[int, float]]:
        """For each node, the weight that the link task's attention gives each recent partner, by key."""
        rows = self._table.index.find(keys)
        weights = self._predictor.links.encoder.attention_weights(look(self._table, rows[None], np.array([time])))
        attended: list[dict[int, float]] = [{} for _ in rows]
        for totals, row, shares in zip(attended, rows, [] if weights is None else weights.tolist(), strict=False):
            for key, share in zip(recent_partners(self._table, row).tolist(), shares, strict=False):
                totals[key] = totals.get(key, 0) + share
        return attended

    # The same model with other memory.

    def emptied(self, window: int) -> "GraphState":
        """The same model with no memory. It applies up to `window` events in one step."""
        return self._with_contents(GraphState(self._predictor, window))

    def as_cache(self, window: int) -> "CachedGraphState":
        """The same model with no memory, for records that a store holds."""
        return self._with_contents(CachedGraphState(self._predictor, window))

    def _with_contents[State: "GraphState"](self, state: State) -> State:
        state.use_contents(self._table.dynamics.contents)
        return state

    # From what callers give to rows and times, and from views to answers.

    def _classifier(self, task: str | None, waiting: Waiting | None) -> Classifier:
        name = self.description.task(task).name
        earlier = (self._waiting if waiting is None else waiting).get(name, NO_LABELS)
        return Classifier(self._predictor, name, self._table, self.newest, earlier)

    def _keys(self, nodes: Sequence[str] | Sequence[Sequence[str]] | Array, *, pairs: bool = False) -> Array:
        """The keys of these queries' nodes, [Q, N]."""
        is_keys = isinstance(nodes, np.ndarray) and nodes.dtype == np.int64
        keys = cast(Array, nodes) if is_keys else read_nodes(nodes, self.description)
        keys = keys[:, None] if keys.ndim == 1 else keys
        if not keys.size or (keys.shape[1] > 1) != pairs:
            raise QueryError(
                "give rows that each have a source and its candidates" if pairs else "give a list of nodes"
            )
        return np.ascontiguousarray(keys)

    def _times(self, time: Time, queries: int) -> Array:
        if not isinstance(time, np.ndarray):
            asked = self.newest + self.description.clock.step if time is None else read_time(time)
            return np.full(queries, max(asked, self.newest + 1))
        if time.shape != (queries,) or time.dtype != np.int64:  # Compiled code would take them unchecked.
            raise QueryError("an array of times must have whole microseconds, as int64, and one for each query")
        return time

    def _embeddings(self, view: View) -> Tensor:
        return torch.cat(self._predictor.links.enhanced(view), dim=1)

    def _answer(
        self, read: Callable[[View], Tensor], keys: Array, times: Array, kind: str | None, *, may_record: bool = True
    ) -> Array:
        """Answer in pieces, so that memory stays bounded however many rows there are.

        A lone query replays a recording of `read`, so one that differs from call to call may not be recorded.
        """
        if keys.size <= NODES_AT_ONCE:
            kinds = NOTHING if kind is None else np.full(len(keys), self.description.kinds.mask(kind))
            rows, recordings = self._table.index.find(keys), self._predictor.recordings
            if recordings and may_record and len(keys) == 1 and keys.size <= 2:
                return answer_one(self._table, Queries(rows, times, NOTHING, kinds, keys), read, recordings)
            with torch.inference_mode():
                return read(look(self._table, rows, times, kinds, keys)).cpu().numpy()
        in_part = partial(self._answer, read, kind=kind, may_record=may_record)
        if len(keys) > 1:
            pieces = zip(np.array_split(keys, 2), np.array_split(times, 2), strict=True)
            return np.concatenate([in_part(*piece) for piece in pieces])
        halves = np.array_split(keys[:, 1:], 2, axis=1)  # one source with very many candidates
        return np.hstack([in_part(np.hstack([keys[:, :1], half]), times) for half in halves])


class CachedGraphState(GraphState):
    """Holds only the most used records of a store. The caller fetches what is `missing` before each use."""

    def __init__(self, predictor: Predictor, window: int) -> None:
        super().__init__(predictor, window)
        self.cache = RecordCache(self._table)
        self.updates_read_neighbours = bool(predictor.memory.reach)
