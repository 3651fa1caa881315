"""The ranker's examples: shortlists as the API would have made them, each with what its source really had next.

The fine-tuning events are cut into periods, and taste is fitted afresh to all that came before each. So no list is
shown a vector that was made from its own answer, which the ranker would learn to trust too much.

Shapes: L lists, C candidates a list.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.candidates.shortlist import Shortlist
from model.content.tables import likeness
from model.evaluation.by_source import BySource, unless_hub
from model.events import Array, Dataset, Events
from model.inference import Scope, Search, Staging, Trending, Walk
from model.predictor import Predictor
from model.state.view import View
from model.tasks.ranker import Ranker
from model.training.callbacks import Progress, TrainingCallback
from model.training.older import NO_OLDER, OlderEvents
from model.training.ranking_requests import draw_requests
from model.training.taste import fit_taste, is_withheld
from model.weighted import first_distinct, is_among

CANDIDATES, MOST_POSITIVES, RANDOM = 64, 12, 8  # A list has its positives first, and random destinations last.
PERIODS = 6
LISTS_AT_ONCE = 144  # Their shortlists are made from one state. Their inputs are each as of their own time.
COLD_RIVALS = 600  # withheld items, from which a list of new ones is sampled
RANK_OFFSET = 15  # A negative is drawn in proportion to 1 / (this + its place in the shortlist).
LEFT_OUT = -30.0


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


class ListMaker:
    """Walks the log once, under frozen weights. It makes about `count` lists, with random negatives from `pool`.

    The events begin with the `older` ones, which count in what a source has met but not in the periods' taste.
    """

    def __init__(
        self,
        predictor: Predictor,
        events: Events,
        targets: Array,
        pool: Array,
        count: int,
        older: OlderEvents = NO_OLDER,
    ) -> None:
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
        self.requests = draw_requests(events, by_mask, kinds.target_mask, self.withheld, count, self.random)
        self.state, self.older = older.state(predictor, of_everyone=True), older

    def make(self, callback: TrainingCallback) -> RankingLists:
        starts, count = self.requests.start, len(self.requests.start)
        bounds, parts, inputs = np.append(starts, starts[-1]), [], None
        self.state.update(Dataset(self.events[len(self.older) : starts[0]]))
        for period in np.array_split(np.arange(count), min(PERIODS, 1 + count // LISTS_AT_ONCE)):
            self.state.use_taste(
                fit_taste(
                    self.events[len(self.older) : starts[period[0]]], self.kinds, self.predictor.contents, withhold=True
                )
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
