"""All that a model is besides its weights. A model file states it whole, so no field here has a default."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from model.clock import Clock
from model.config import GROUPS, Config, TaskConfig
from model.content.encoder import Attribute
from model.errors import DamagedError, NoClassifierError, NoLinksError, QueryError
from model.events import DAY, DEFAULT_TASK, SECOND
from model.features import FeatureEncoder
from model.kinds import Kinds


@dataclass(frozen=True)
class TaskSpec:
    """What one classifier's probabilities answer, and what it was shown."""

    name: str
    question: str
    classes: list[str]  # The first is the usual one, which raises no alert.
    inputs: list[str]  # the names of the class inputs that its head reads
    on_events: bool  # whether it classifies events, as opposed to nodes at any moment
    at_event: bool  # It learned from nodes just after their events, so it must not be shown the silence since.
    trained_through: int  # the time of the newest example that it learned from
    labels_from: str | None  # the task under which the log keeps its labels; None if it needs none
    counted_classes: list[str]  # the classes whose known labels are inputs
    label_delay: int  # how long a label that does not say when it became known is taken to have needed
    labels_wait: bool  # whether such a label is counted only once that delay is over
    learned_sources: bool  # whether its examples included nodes that had been a source
    learned_destinations: bool  # whether they included nodes that had only been a destination
    newcomer_rates: list[float] | None  # the answer for a node in no event, unless it learned from such nodes
    tree_share: float  # of its logits that its trees give. The rest is the network's.
    threshold: float | None  # the risk from which a case raises an alert; a model of format 1 has none

    def raises_alert(self, probabilities: Sequence[float]) -> bool | None:
        return None if self.threshold is None else 1 - probabilities[0] >= self.threshold

    @property
    def has_waiting_labels(self) -> bool:
        return bool(self.counted_classes) and self.labels_wait


@dataclass(frozen=True)
class ModelDescription:
    """What a model was built with, and what it can answer."""

    config: Config
    clock: Clock
    features: FeatureEncoder
    kinds: Kinds
    attributes: list[Attribute]  # those that it reads
    longest_window: int  # that it gives the probability of a meeting for; 0 if it gives none
    blocks: list[str]  # its input blocks, by name
    bipartite: bool  # whether its ids have a prefix for each side
    trained_through: int  # the time of the newest event that the weights learned from
    memory_since: int  # Earlier events count in the records, and leave memory blank.
    sides: list[str]  # what the user calls a source and a destination
    two_sided: bool | None  # whether no node was both a source and a destination, if that is known
    no_links: str  # why it learned no links; empty if it did
    tasks: dict[str, TaskSpec]  # its classifiers
    untrained_tasks: dict[str, str]  # for each other task in its settings, why it has no classifier

    @cached_property
    def event_columns(self) -> list[str]:
        """What a message says of its event: the features, and then the kind."""
        kinds = [f"{name} (kind of event)" for name in self.kinds.names] if self.kinds.are_inputs else []
        return self.features.columns + kinds

    @cached_property
    def main_task(self) -> str | None:
        """The task that is meant when none is named: the only one, or else `default`."""
        named = [name for name in (*self.tasks, *self.untrained_tasks) if name != DEFAULT_TASK]
        if DEFAULT_TASK in self.tasks or not named:
            return DEFAULT_TASK
        return named[0] if len(named) == 1 else None

    @cached_property
    def label_sources(self) -> dict[str, str | None]:
        """For each task, trained or not, the task whose labels it learns from. None if it needs no labels."""
        awaiting = {name: self.config.label_source(name) for name in self.untrained_tasks}
        sources = {name: None if self.config.tasks[name].churn else source for name, source in awaiting.items()}
        return sources | {name: task.labels_from for name, task in self.tasks.items()}

    def task(self, name: str | None = None) -> TaskSpec:
        """The classifier with this name, or the main one."""
        name = name or self.main_task
        if name in self.tasks:
            return self.tasks[name]
        if name in self.untrained_tasks:
            which = "" if name == DEFAULT_TASK else f" for {name!r}"
            raise NoClassifierError(
                f"the serving model has no classifier{which}: {self.untrained_tasks[name]}. Then retrain"
            )
        names = ", ".join([*self.tasks, *self.untrained_tasks])
        if name is None:
            raise QueryError(f"task: the serving model has several, so name one of {names}")
        raise QueryError(f"task: the serving model has no task {name!r}, but only {names}")

    def window(self, seconds: float) -> int:
        """A length of time to give the probability of a meeting for, in microseconds."""
        if not self.longest_window:
            raise NoLinksError("the serving model has not learned how soon nodes meet: retrain, with meeting_rates on")
        if not 0 < seconds * SECOND <= self.longest_window:
            longest = np.format_float_positional(0.995 * self.longest_window / DAY, 3, fractional=False, trim="-")
            raise QueryError(f"within: must be above 0 and at most {longest}d, a third of what the model has seen")
        return int(seconds * SECOND)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stated: dict[str, Any]) -> Self:
        settings = stated["config"]
        groups = {name: _whole(group, settings[name]) for name, group in GROUPS.items()}
        config = Config(**groups, tasks={name: _whole(TaskConfig, task) for name, task in settings["tasks"].items()})
        parts = {
            "config": config,
            "clock": _whole(Clock, stated["clock"]),
            "features": _whole(FeatureEncoder, stated["features"]),
            "kinds": _whole(Kinds, stated["kinds"]),
            "attributes": [_whole(Attribute, each) for each in stated["attributes"]],
            "tasks": {name: _whole(TaskSpec, task) for name, task in stated["tasks"].items()},
        }
        return _whole(cls, stated | parts)


def _whole[T](kind: type[T], values: dict[str, Any]) -> T:
    """Make a dataclass from all its fields. One that is left out must never take today's default."""
    if unmatched := {each.name for each in fields(kind)} ^ values.keys():  # type: ignore[arg-type]
        raise DamagedError(f"its description does not match this release's in {', '.join(sorted(unmatched))}")
    return kind(**values)
