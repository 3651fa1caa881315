"""The ranker's examples: shortlists as the API would have made them, each with what its source really had next.

The fine-tuning events are cut into periods, and taste is fitted afresh to all that came before each. So no list is
shown a vector that was made from its own answer, which the ranker would learn to trust too much.

Shapes: L lists, C candidates a list.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.candidates.shortlist import Shortlist
from model.content.tables import likeness
from model.evaluation.by_source import BySource, unless_hub
from model.events import NOTHING, Array, Dataset, Events
from model.inference import GraphState, Scope, Search, Staging, Trending, Walk
from model.predictor import Predictor
from model.state.view import View
from model.tasks.ranker import Ranker
from model.training.callbacks import Progress, TrainingCallback
from model.training.taste import fit_taste, is_withheld
from model.weighted import first_distinct, is_among

CANDIDATES, MOST_POSITIVES, RANDOM = 64, 12, 8  # A list has its positives first, and random destinations last.
PERIODS = 6
EVENTS_A_LIST, FEWEST_LISTS, MOST_LISTS = 10, 600, 24_000
EARLY_SHARE = 0.4  # of lists that are asked for some time before their source acts, as an export's are
# These shares of the other lists for a basket are asked when some of it has come, as a session's are.
MIDWAY_SHARE, VISITOR_SHARE = 0.15, 0.15
EVENNESS = 0.7  # At 1, every source would have as many early lists, and at 0 every occasion.
HORIZON = 0.08  # how far such a list looks ahead, as a share of the log's events
LISTS_AT_ONCE = 144  # Their shortlists are made from one state. Their inputs are each as of their own time.
TARGET_SHARE = 0.6  # of lists that ask about the target kinds. The rest ask about each kind alone.
# So many further lists show only withheld items, as if they were new to the log. From those the ranker learns to order
# new items by their attributes, with no false idea of how often they win against the rest.
COLD_SHARE, COLD_RIVALS = 0.1, 600
RANK_OFFSET = 15  # A negative is drawn in proportion to 1 / (this + its place in the shortlist).
LEFT_OUT = -30.0


class Requests(NamedTuple):
    """In time order. Each is answered by its source's targets between two positions of the log."""

    source: Array
    start: Array  # the number of events that it sees
    time: Array
    end: Array
    is_early: Array
    kinds: Array  # a mask of the kinds that it asks about
    is_cold: Array
    is_visitor: Array  # Its source is shown as one with no history, who has had only some of its basket.


class Candidates(NamedTuple):
    """Each has a value for every candidate of one list, or of all."""

    keys: Array
    is_positive: Array
    is_met: Array
    log_weight: Array  # of the number of the shortlist's candidates that it stands for; LEFT_OUT if it is not there
    is_cold: Array  # whether it is shown as if it were in no event


class RankingLists(NamedTuple):
    inputs: Tensor  # [L, C, *] in half precision
    is_positive: Tensor  # [L, C]
    is_met: Tensor
    log_weight: Tensor
    sets_level: Tensor  # [L] whether it is asked as /score means it: just before its source acts


def draw_requests(
    events: Events, by_mask: dict[int, Array], target_mask: int, withheld: Array, random: np.random.Generator
) -> Requests:
    """`by_mask` has the targets of each mask of kinds that can be asked about. Rare kinds get more than their share."""
    count = min(max(len(events) // EVENTS_A_LIST, FEWEST_LISTS), MOST_LISTS)
    weights = {mask: len(targets) ** 0.5 for mask, targets in by_mask.items()}
    shares = {mask: (1 - TARGET_SHARE) * weight / sum(weights.values()) for mask, weight in weights.items()}
    shares[target_mask if target_mask in shares else min(shares)] += TARGET_SHARE
    parts = [
        _requests(events, targets, min(math.ceil(shares[mask] * count), 2 * len(targets)), mask, random)
        for mask, targets in by_mask.items()
    ]
    wanted = by_mask.get(target_mask, NOTHING)
    if len(cold := wanted[np.isin(events.dst[wanted], withheld)]):
        further = _requests(events, cold, min(math.ceil(COLD_SHARE * count), len(cold)), target_mask, random)
        parts.append(further._replace(is_cold=~further.is_cold, is_visitor=further.is_cold))
    joined = Requests(*map(np.concatenate, zip(*parts, strict=True)))
    return Requests(*(column[np.argsort(joined.start, kind="stable")] for column in joined))


def _requests(events: Events, targets: Array, count: int, mask: int, random: np.random.Generator) -> Requests:
    """An occasion is all that a source does at one time.

    A request just before an occasion comes from busy sources more often, as live ones do. An early one does not.
    """
    ordered = targets[np.lexsort((events.src[targets], events.time[targets]))]
    begins = (np.diff(events.time[ordered], prepend=events.time[0]) != 0) | (
        np.diff(events.src[ordered], prepend=0) != 0
    )
    occasions, early = ordered[begins], int(EARLY_SHARE * count)
    _, source_of, occasions_of = np.unique(events.src[occasions], return_inverse=True, return_counts=True)
    shares = occasions_of[source_of] ** -EVENNESS
    drawn = random.choice(len(occasions), early, p=shares / shares.sum())
    chosen = np.append(drawn, np.resize(random.permutation(len(occasions)), count - early))
    occasions = occasions[chosen]
    is_early, horizon = np.arange(count) < early, max(1, int(HORIZON * len(events)))

    asked = np.where(is_early, random.integers(np.maximum(occasions - horizon, targets[0]), occasions + 1), occasions)
    start, after = (np.searchsorted(events.time, events.time[asked], side) for side in ("left", "right"))
    end = np.where(is_early, np.maximum(asked + horizon + 1, after), after)
    sizes = np.diff(np.flatnonzero(begins), append=len(ordered))[chosen]
    lot = np.where(~is_early & (sizes > 1), random.random(count), 1)
    is_midway, is_visitor = lot < MIDWAY_SHARE, (lot >= MIDWAY_SHARE) & (lot < MIDWAY_SHARE + VISITOR_SHARE)
    given = np.floor(sizes ** random.random(count)).astype(np.int64)
    start = np.where(is_midway, ordered[np.flatnonzero(begins)[chosen] + given * is_midway], start)
    time = events.time[start] + (is_midway | is_visitor)
    return Requests(
        events.src[occasions], start, time, end, is_early, np.full(count, mask), np.zeros(count, bool), is_visitor
    )


class ListMaker:
    """Walks the log once, under frozen weights. `pool` has the keys that random negatives are drawn from."""

    def __init__(self, predictor: Predictor, events: Events, targets: Array, pool: Array) -> None:
        self.predictor, self.events, self.pool = predictor, events, pool
        self.random = np.random.default_rng(predictor.config.trainer.seed)
        self.kinds = kinds = predictor.description.kinds
        codes, masks = (
            kinds.codes(events)[targets],
            {kinds.target_mask, *(1 << code for code in range(len(kinds.names)))},
        )
        by_mask = {mask: own for mask in sorted(masks) if len(own := targets[mask >> codes & 1 > 0])}
        self.sent, self.wanted = BySource(events), {mask: BySource(events, own) for mask, own in by_mask.items()}
        described = predictor.contents.rows(pool, int(events.time[-1])) > 0
        self.withheld = pool[is_withheld(pool) & described]
        self.requests = draw_requests(events, by_mask, kinds.target_mask, self.withheld, self.random)
        self.state = GraphState(predictor)

    def make(self, callback: TrainingCallback) -> RankingLists:
        starts, count = self.requests.start, len(self.requests.start)
        bounds, parts, inputs = np.append(starts, starts[-1]), [], None
        self.state.update(Dataset(self.events[: starts[0]]))
        for period in np.array_split(np.arange(count), min(PERIODS, 1 + count // LISTS_AT_ONCE)):
            self.state.use_taste(
                fit_taste(self.events[: starts[period[0]]], self.kinds, self.predictor.contents, withhold=True)
            )
            for batch in np.split(period, range(LISTS_AT_ONCE, len(period), LISTS_AT_ONCE)):
                callback.on_progress(Progress("making lists", done=batch[0] / count))
                candidates, read = self._batch(batch, slice(bounds[batch[0]], bounds[batch[-1] + 1]))
                inputs = np.empty((count, *read.shape[1:]), np.float16) if inputs is None else inputs
                inputs[batch] = read
                parts.append(candidates)
        _, *marks, is_cold = (np.concatenate(column) for column in zip(*parts, strict=True))
        return RankingLists(*map(torch.from_numpy, (inputs, *marks, ~self.requests.is_early & ~is_cold.any(axis=1))))

    def _batch(self, batch: Array, applied: slice) -> tuple[Candidates, Array]:
        trending = Trending.of(self.events.dst[: applied.start][::-1], self.pool[: 2 * CANDIDATES])
        rows = [self._candidates(request, trending) for request in batch]
        candidates = Candidates(*map(np.stack, zip(*rows, strict=True)))
        nodes = np.column_stack([self.requests.source[batch], candidates.keys])
        times, after = self.requests.time[batch], self.requests.start[batch] - applied.start
        kinds, is_cold = self.requests.kinds[batch], np.column_stack([np.zeros(len(batch), bool), candidates.is_cold])
        return candidates, self.state.backtest(
            self.events[applied], nodes, times, self._ranker_inputs, Staging(kinds, is_cold, after)
        )

    def _ranker_inputs(self, view: View) -> Tensor:
        return Ranker.inputs(view, *self.predictor.link_head(view)).half()

    def _candidates(self, request: int, trending: Trending) -> Candidates:
        """Some of the positives, a sample of the rest of the shortlist, and random destinations."""
        source, start, time, end, _, kinds, is_cold, is_visitor = (int(column[request]) for column in self.requests)
        past, random = self.sent.destinations(source, 0, start), self.random
        answers = first_distinct(self.wanted[kinds].destinations(source, start, end), past[:0])
        if is_visitor and len(answers) > 1:
            past, answers = np.split(random.permutation(answers), [int(len(answers) ** random.random())])
            source = self.requests.source[request] = self._visitor(past, kinds, time - 1)
        search = Search(trending, Scope(), 0, kinds, time)
        unseen = first_distinct(answers[is_withheld(answers)], past)
        if is_cold := bool(is_cold and len(unseen)):
            answers, shortlist = unseen, Shortlist(past[:0], self._cold_rivals(past, search.time))
        else:
            shortlist = self.state.shortlist(Walk(source), unless_hub(past), search)
        listed = shortlist.keys
        is_answer = is_among(listed, answers)
        places = np.append(np.arange(len(shortlist.met)), np.arange(len(shortlist.unmet)))[~is_answer]

        positives = random.permutation(answers)[:MOST_POSITIVES]
        room = CANDIDATES - RANDOM - len(positives)
        drawn, chances = priority_sample(1 / (RANK_OFFSET + places), room, random)
        others = self.pool[random.integers(len(self.pool), size=RANDOM + room - len(drawn))]
        keys = np.concatenate([positives, listed[~is_answer][drawn], others])

        log_weight = np.full(CANDIDATES, LEFT_OUT, np.float32)
        is_listed = is_among(positives, listed[is_answer])
        log_weight[: len(positives)][is_listed] = np.log(len(answers) / len(positives))
        log_weight[len(positives) : len(positives) + len(drawn)] = -np.log(chances)
        return Candidates(
            keys, np.arange(CANDIDATES) < len(positives), is_among(keys, past), log_weight, np.full(CANDIDATES, is_cold)
        )

    def _visitor(self, items: Array, kinds: int, time: int) -> int:
        """Make up a source that has just had these items, and return its key. The items do not hear of it."""
        key, kind = int(self.random.integers(2**62)), self.kinds.names[kinds.bit_length() - 1 :][:1]
        tags = {"kind": np.array(kind * len(items), object)} if kind else {}
        records = self.state.records_after(
            Events(np.full(len(items), key), items, np.full(len(items), time), tags=tags)
        )
        self.state.load_records(records[records["history"]["key"] == key])
        return key

    def _cold_rivals(self, past: Array, time: int) -> Array:
        """Withheld items: those that are described like the source's newest, and then a random sample."""
        contents, newest = self.predictor.contents, past[::-1][:10].copy()
        sample = first_distinct(self.withheld[self.random.integers(len(self.withheld), size=COLD_RIVALS)], past)
        profile = contents.profile(newest, 1 / (2 + np.arange(len(newest))), time)
        return sample[np.argsort(-likeness(contents.tables, profile, contents.rows(sample, time)), kind="stable")]


def priority_sample(weights: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Priority sampling (Duffield et al., 2007): up to `count` distinct positions, and the chance that each had."""
    if len(weights) <= count:
        return np.arange(len(weights)), np.ones(len(weights))
    priorities = weights / (1 - random.random(len(weights)))
    order = np.argsort(-priorities)
    return order[:count], np.minimum(weights[order[:count]] / priorities[order[count]], 1)
