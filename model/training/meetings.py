"""Trains the meeting rates over frozen memory.

An example is a source at a random moment, whether or not it is about to act. The network learns to tell the meetings
that follow from a sample of destinations whose rate of being drawn is known, and so learns true rates. That is
noise-contrastive estimation. Weighting the sample up to the whole catalogue is unstable where that is large.

Shapes: E examples, C candidates an example, W windows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.evaluation.by_source import BySource
from model.events import Array, Dataset, Events
from model.inference import GraphState, Staging
from model.lookup import distinct
from model.predictor import Predictor
from model.state.view import View
from model.tasks.meetings import WINDOWS, MeetingRates, exposures, window_ends
from model.training.callbacks import Progress, TrainingCallback
from model.training.older import OlderEvents
from model.training.ranking_lists import priority_sample
from model.training.ranks import my_share
from model.training.taste import fit_taste
from model.training.trainer import Objective, Step, Trainer
from model.uploads import upload

MET, OWN, TRENDING, RANDOM = 4, 6, 3, 3  # An example has the destinations that it meets, and then three samples.
FEWEST_EXAMPLES, MOST_EXAMPLES = 500, 20_000  # Between those, there is one for each event.
PERIODS = 3
FOLLOWING_SHARE = 0.55
LONGEST_SHARE = 1 / 3  # of the log's span. Examples come from its later half.
TREND_EVENTS, OWN_EVENTS = 2000, 1000
LEVEL_STEPS = 8
EPOCHS, RATE, EXAMPLES_A_STEP = 6, 4e-3, 48


class Examples(NamedTuple):
    inputs: Tensor  # [E, C, *] in half precision
    log_draws: Tensor  # [E, C, 1] of the number of times that the sample is expected to have the candidate
    exposure: Tensor  # [E, C, W] for one in the sample, the share of each window that the pair spends unmet
    meetings: Tensor  # [E, C, W] for one that is met, the meetings that it stands for, in the window of its own


class Drawn(NamedTuple):
    """Each has a value for every candidate."""

    keys: Array
    waited: Array  # until the pair meets, or the events end
    met_weight: Array
    draws: Array


class Meetings(Objective[Examples]):
    stage = "meeting rates"

    def __init__(self, rates: MeetingRates, examples: Examples) -> None:
        self.rates, self.examples, self.size, self.carried = rates, examples, len(examples.inputs), {}

    def steps(self, random: np.random.Generator) -> Iterator[Step[Examples]]:
        for batch in upload(random.permutation(self.size), self.rates.level.device).split(EXAMPLES_A_STEP):
            mine = batch[my_share(slice(0, len(batch)))]
            yield Step(Examples(*(part[mine] for part in self.examples)), len(batch))

    def loss(self, batch: Examples) -> Tensor:
        logits = self.rates(batch.inputs.float()) - batch.log_draws
        return (batch.exposure * F.softplus(logits) + batch.meetings * F.softplus(-logits)).sum() / len(logits)

    @torch.no_grad()
    def set_level(self, *, of_newest: bool = False) -> None:
        """Give each window the level at which the loss is lowest; or move them together, to suit the newest cases."""
        first, summed = (self.size - self.size // PERIODS, (0, 1, 2)) if of_newest else (0, (0, 1))
        inputs, log_draws, exposure, meetings = (part[first:] for part in self.examples)
        logits = torch.cat([self.rates(some.float()) for some in inputs.split(1000)]) - log_draws
        for _ in range(LEVEL_STEPS):
            too_low, too_high = (meetings * (-logits).sigmoid()).sum(summed), (exposure * logits.sigmoid()).sum(summed)
            step = ((too_low + 0.5) / (too_high + 0.5)).log()
            logits += step
            self.rates.level.add_(step)


class ExampleMaker:
    def __init__(self, predictor: Predictor, events: Events, longest: int) -> None:
        self.predictor, self.events, self.longest = predictor, events, longest
        self.random, self.kinds = np.random.default_rng(predictor.config.trainer.seed), predictor.description.kinds
        self.sent, self.codes, self.pool = BySource(events), self.kinds.codes(events), distinct(events.dst)

    def make(self, state: GraphState, callback: TrainingCallback) -> Examples:
        """The state is from just before the events."""
        events, random, predictor = self.events, self.random, self.predictor
        count = max(round(min(len(events), MOST_EXAMPLES) * predictor.config.finetune.example_share), FEWEST_EXAMPLES)
        times, sources = self._moments(count)
        starts = np.searchsorted(events.time, times)
        masks = self.kinds.asked_about(self.codes[random.integers(len(events), size=count)], random)
        masks = np.where(random.random(count) < 0.5, self.kinds.target_mask, masks)
        drawn = Drawn(*map(np.stack, zip(*map(self._draw, sources, starts, times, masks), strict=True)))

        parts, bounds = [], np.append(starts, starts[-1])
        state.update(Dataset(events[: starts[0]]))
        for period in np.array_split(np.arange(count), PERIODS):
            callback.on_progress(Progress("timing meetings", done=period[0] / count))
            if predictor.taste:
                state.use_taste(fit_taste(events[: starts[period[0]]], self.kinds, predictor.contents))
            nodes, applied = np.column_stack([sources, drawn.keys])[period], slice(*bounds[[period[0], period[-1] + 1]])
            parts.append(state.backtest(events[applied], nodes, times[period], self._inputs, Staging(masks[period])))
        windows = np.searchsorted(window_ends(self.longest), drawn.waited)
        meetings = (windows[..., None] == np.arange(WINDOWS)) * drawn.met_weight[..., None]
        exposure = exposures(self.longest, drawn.waited) * (np.arange(drawn.keys.shape[1]) >= MET)[:, None]
        columns = (np.concatenate(parts), np.log(drawn.draws[..., None], dtype=np.float32), exposure, meetings)
        return Examples(*(upload(column, predictor.device) for column in columns))

    def _inputs(self, view: View) -> Tensor:
        return MeetingRates.inputs(view, *self.predictor.link_with_hidden(view)).half()

    def _moments(self, count: int) -> tuple[Array, Array]:
        """Times in order, and a source for each. The choice depends only on the past, and so needs no weights.

        Over half follow one of the source's own events, by anything from an instant to the longest window. The rest
        are any source at any time.
        """
        events, random, everyone = self.events, self.random, distinct(self.events.src)
        middle = min((events.time[0] + events.time[-1]) // 2, events.time[len(events) // 2])
        followed = events[random.integers(np.searchsorted(events.time, middle), len(events), count)]
        has_replied = np.isin(followed.dst, everyone) & (random.random(count) < 0.5)
        after = followed.time + 1 + (self.longest * 0.5 ** random.uniform(0, WINDOWS + 2, count)).astype(np.int64)
        follows = (random.random(count) < FOLLOWING_SHARE) & (after <= events.time[-1])
        times = np.where(follows, after, random.integers(middle + 1, events.time[-1] + 2, count))
        sources = np.where(follows, np.where(has_replied, followed.dst, followed.src), random.choice(everyone, count))
        return np.sort(times), sources[np.argsort(times)]

    def _draw(self, source: int, start: int, time: int, mask: int) -> Drawn:
        events, random = self.events, self.random
        later = self.sent.positions_of(source, start, int(np.searchsorted(events.time, time + self.longest)))
        later = later[mask >> self.codes[later] & 1 > 0]
        met, first = np.unique(events.dst[later], return_index=True)
        waits = events.time[later[first]] - time
        chosen, chances = priority_sample(1 / (3 + np.argsort(np.argsort(waits))), MET, random)

        trend = events.dst[max(start - TREND_EVENTS, 0) : start]
        own = self.sent.destinations(source, 0, start)[::-1][:OWN_EVENTS]
        own = own if len(own) else trend[:OWN_EVENTS]
        shares = np.diff(np.log(3 + np.arange(len(own) + 1))) / math.log(1 + len(own) / 3)  # The newest have the most.
        from_own = own[np.searchsorted(np.cumsum(shares), random.random(OWN)).clip(max=len(own) - 1)]
        others = (
            keys[random.integers(len(keys), size=size)] for keys, size in ((trend, TRENDING), (self.pool, RANDOM))
        )
        sample = np.concatenate([from_own, *others])

        keys = np.concatenate([np.resize(np.append(met[chosen], sample), MET), sample])
        at = np.searchsorted(met, keys)
        waited = np.where(np.append(met, 0)[at] == keys, np.append(waits, 0)[at], events.time[-1] + 1 - time)
        met_weight = np.zeros(len(keys), np.float32)
        met_weight[: len(chosen)] = 1 / chances
        draws = OWN * ((keys[:, None] == own) @ shares) + TRENDING * (keys[:, None] == trend).mean(1)
        return Drawn(keys, waited, met_weight, draws + RANDOM / len(self.pool))


def train_meeting_rates(predictor: Predictor, events: Events, older: OlderEvents, callback: TrainingCallback) -> None:
    longest = int(LONGEST_SHARE * (events.time[-1] - events.time[0]))
    if not longest or not predictor.config.finetune.meeting_rates or not predictor.config.network.traces:
        return
    examples = ExampleMaker(predictor, events, longest).make(older.state(predictor), callback)
    rates = predictor.add_meeting_rates(longest)
    rates.standardise.fit(examples.inputs[:: 1 + len(examples.inputs) // 2000].float())
    objective = Meetings(rates, examples)
    objective.set_level()
    Trainer(predictor, objective, rates.parameters(), EPOCHS, RATE, callback).fit()
    objective.set_level()
    objective.set_level(of_newest=True)
