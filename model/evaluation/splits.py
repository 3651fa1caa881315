"""Divides a log in time into pre-training, fine-tuning, validation and test."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from model.config import Config
from model.errors import TrainingError
from model.events import DAY, NOTHING, Array, Events

Shares = tuple[float, float, float, float]

PAPER_SHARES: Shares = (0.6, 0.2, 0.1, 0.1)
MIN_EVENTS = 100
MOST_HELD_BACK = 20_000


def serving_shares(events: int, *, pretrains: bool) -> Shares:
    """Hold back only what validation and test need: 2.5% each, though more of a tiny log and less of a huge one."""
    held = min(max(0.025 * events, min(200, 0.1 * events)), MOST_HELD_BACK) / max(events, 1)
    return (0.7 if pretrains else 0, (0.3 if pretrains else 1) - 2 * held, held, held)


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
        downstream = np.flatnonzero(in_field(events, config.finetune_field) & recent(events, config))
        times = events.time[downstream]
        starts = np.flatnonzero(np.diff(times, prepend=times[:1] - 1))
        needed = 4 if shares[0] else 3
        if len(times) < MIN_EVENTS or len(starts) < needed:
            raise TrainingError(
                f"training needs at least {MIN_EVENTS} events at {needed} distinct times, and there are "
                f"{len(times)} at {len(starts)}: add more events, each with its own time"
            )
        cuts = np.searchsorted(times[starts], np.quantile(times, np.cumsum(shares)[:3].clip(0, 1)), "right")
        cuts[0] *= shares[0] > 0
        # Where ties leave a part empty, it takes one time from its neighbour.
        steps = np.arange(3)
        cuts = np.minimum(np.maximum.accumulate(cuts - steps), len(starts) - 3) + steps
        _, finetune, validation, test = np.split(downstream, starts[cuts])

        held_out, visible = NOTHING, events.time < events.time[validation[0]]
        if config.protocol == "dyglib":
            later = np.unique(events[~visible].ends)
            count = min(len(np.unique(events.ends)) // 10, len(later))
            held_out = np.random.default_rng(config.seed).choice(later, count, replace=False)
            visible &= ~np.isin(events.ends, held_out).any(axis=1)
        return cls(finetune[visible[finetune]], validation, test, held_out, visible)


def recent(events: Events, config: Config) -> Array:
    """The events that may carry a loss. Older ones only warm the memory."""
    wanted = np.arange(len(events), 0, -1) <= (config.newest_events or len(events))
    return wanted & (events.time >= events.time[-1:] - config.newest_days * DAY) if config.newest_days else wanted


def in_field(events: Events, name: str) -> Array:
    if not name:
        return np.ones(len(events), bool)
    fields = np.full(len(events), None) if events.fields is None else events.fields
    if not (found := np.equal(fields, np.array(name, object))).any():
        present = sorted({value for value in fields.tolist() if value is not None})
        raise TrainingError(f"no event has the field {name!r}; the fields are: {', '.join(present[:20]) or 'none'}")
    return found
