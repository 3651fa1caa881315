"""What a version expects of events' features and classes, so that nothing it cannot read passes in silence."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from app import limits
from app.errors import InvalidError
from app.events.values import SPACES, loosely, near_miss
from model.errors import QueryError
from model.events import DEFAULT_TASK
from model.label_routing import label_task
from model.numbers import FLAGS, is_missing, read_number
lazy from model.description import ModelDescription

FeatureValues = dict[str, float | str | None]


@dataclass(frozen=True)
class Expected:
    """It is empty while no version serves."""

    numbers: list[str] = field(default_factory=list)  # the features that must be numbers
    texts: list[str] = field(default_factory=list)  # the features that may be any text
    classes: list[str] = field(default_factory=list)  # of all its tasks
    tasks: dict[str, str | None] = field(default_factory=dict)  # for each, whose labels it learns from, if any
    kinds: list[str] = field(default_factory=list)  # of event, that it tells apart
    categories: list[str] = field(default_factory=list)  # the features that the log has as text

    @classmethod
    def of(cls, model: ModelDescription) -> Self:
        features = model.features
        return cls(
            numbers=[name for name in features.numbers if name not in features.texts],
            texts=list(features.texts),
            classes=[name for task in model.tasks.values() for name in task.classes],
            tasks=model.label_sources,
            kinds=model.kinds.names,
        )

    @cached_property
    def label_sources(self) -> set[str]:
        """The tasks whose labels the version learns from."""
        return set(filter(None, self.tasks.values()))

    def label_task(self, named: str | None) -> str | None:
        """The task under which the log keeps a label that names this one, with None for `default`."""
        try:
            task = label_task(self.tasks, named)
        except QueryError as error:
            raise InvalidError(str(error)) from None
        return None if task == DEFAULT_TASK else task

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset([*self.numbers, *self.texts])

    @cached_property
    def _loosely(self) -> dict[str, str]:
        return {loosely(name): name for name in self.features}

    def read(self, features: FeatureValues) -> FeatureValues:
        """The features with each value as a file's would be read. Raises InvalidError."""
        if not self.features.issuperset(features):
            for name in features.keys() - self.features:
                if (known := self._loosely.get(loosely(name))) is not None and known not in features:
                    raise InvalidError(f"features: {near_miss(name, known)}")
        if str not in map(type, features.values()):
            return features
        return {name: self._value(name, value) if isinstance(value, str) else value for name, value in features.items()}

    def _value(self, name: str, text: str) -> float | str | None:
        text = text.strip(SPACES)
        if name not in self.numbers:
            stays_text = name in self.texts or name in self.categories
            return (text if stays_text else FLAGS.get(text.lower(), text)) if text else None
        if (number := read_number(text)) is None and not is_missing(text):
            raise InvalidError(
                f"features.{name}: the model takes a number here, and {text[:40]!r} is not plainly one: "
                "send a JSON number, or null"
            )
        return number


def commonest_features(sample: Iterable[FeatureValues | None]) -> list[str]:
    counts = Counter(name for features in sample if features for name in features)
    return [name for name, _ in counts.most_common(limits.FEATURES)]


def same_value(one: Any, other: Any) -> bool:
    """Whether two values of a feature mean the same, as "12.50" and 12.5 do."""

    def meaning(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return None if is_missing(value) else value.strip(SPACES) if (number := read_number(value)) is None else number

    if isinstance(one, str) and isinstance(other, str):  # The codes "007" and "7" differ.
        return one.strip(SPACES) == other.strip(SPACES)
    return bool(one == other or meaning(one) == meaning(other))


def same_features(given: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Whether each given feature is stored with the same value. More may be stored."""
    return given == stored or all(same_value(value, stored.get(name)) for name, value in given.items())
