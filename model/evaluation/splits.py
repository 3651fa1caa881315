"""Divides a log in time into pre-training, fine-tuning, validation and test."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from model.config import Config
from model.errors import TrainingError
from model.events import NOTHING, Array, Events
from model.lookup import distinct


class Shares(NamedTuple):
    pretrain: float
    finetune: float
    validation: float
    test: float


PAPER_SHARES = Shares(0.6, 0.2, 0.1, 0.1)
PRETRAIN_SHARE = 0.7  # in a model for serving
MIN_EVENTS = 100
MOST_HELD_BACK = 20_000


def serving_shares(events: int, *, pretrains: bool) -> Shares:
    """Hold back only what validation and test need: 2.5% each, though more of a tiny log and less of a huge one."""
    held = min(max(0.025 * events, min(200, 0.1 * events)), MOST_HELD_BACK) / max(events, 1)
    pretrain = PRETRAIN_SHARE if pretrains else 0
    return Shares(pretrain, 1 - pretrain - 2 * held, held, held)


@dataclass(frozen=True)
class Split:
    """Positions in a log that is in time order. Every cut falls between two distinct times."""

    finetune: Array
    validation: Array
    test: Array
    held_out: Array  # keys of the nodes that training must not see
    visible: Array  # a mask of the events that training may see: all before validation but the held-out nodes'

    @classmethod
    def of(cls, events: Events, shares: Shares, config: Config) -> Self:
        downstream = np.flatnonzero(in_field(events, config.data.finetune_field) & config.data.is_recent(events.time))
        _, finetune, validation, test = np.split(downstream, _cuts(events.time[downstream], shares))

        held_out, visible = NOTHING, events.time < events.time[validation[0]]
        if config.data.protocol == "dyglib":
            later_nodes = distinct(events[~visible].ends)
            count = min(len(distinct(events.ends)) // 10, len(later_nodes))
            held_out = np.random.default_rng(config.trainer.seed).choice(later_nodes, count, replace=False)
            visible &= ~np.isin(events.ends, held_out).any(axis=1)
        return cls(finetune[visible[finetune]], validation, test, held_out, visible)

    def visible_of(self, events: Events) -> Events:
        """The events that training may see. With no node held out they are a slice, which needs no copy."""
        return events[self.visible] if len(self.held_out) else events[: int(self.visible.sum())]


def _cuts(times: Array, shares: Shares) -> Array:
    """The positions at which fine-tuning, validation and test begin."""
    new_times = np.flatnonzero(np.diff(times, prepend=times[:1] - 1))
    needed = 4 if shares.pretrain else 3
    if len(times) < MIN_EVENTS or len(new_times) < needed:
        raise TrainingError(
            f"training needs at least {MIN_EVENTS} events at {needed} distinct times, and there are "
            f"{len(times)} at {len(new_times)}: add more events, each with its own time"
        )
    cuts = np.searchsorted(times[new_times], np.quantile(times, np.cumsum(shares)[:-1].clip(0, 1)), "right")
    if not shares.pretrain:
        cuts[0] = 0
    # Where ties leave a part empty, it takes one time from its neighbour.
    steps = np.arange(len(cuts))
    return new_times[np.minimum(np.maximum.accumulate(cuts - steps), len(new_times) - len(cuts)) + steps]


def in_field(events: Events, name: str) -> Array:
    """Which events belong to this field. With no name, all do."""
    if not name:
        return np.ones(len(events), bool)
    fields = events.tags.get("field", np.full(len(events), None))
    if not (found := np.equal(fields, np.array(name, object))).any():
        present = sorted({value for value in fields.tolist() if value is not None})
        raise TrainingError(f"no event has the field {name!r}; the fields are: {', '.join(present[:20]) or 'none'}")
    return found
