"""Puts the effects of a classifier's inputs into the user's words."""

import math
from collections.abc import Iterator, Mapping
from string import Template
from typing import Any, TypedDict

import numpy as np

from model.content.contents import Spellings
from model.description import ModelDescription, TaskSpec
from model.events import DAY, SECOND, Array
from model.inputs.layout import InputLayout
from model.inputs.wording import CATEGORY, NODE, Meaning
from model.kinds import MOST_KINDS
from model.tasks.classes.effects import Effects

MOST_REASONS, MOST_WORDED = 5, 15
SMALLEST_EFFECT = 1e-4
SPANS = (("day", DAY), ("hour", 3600 * SECOND), ("minute", 60 * SECOND), ("second", SECOND))


class Reason(TypedDict):
    input: str
    text: str
    value: float | str | None  # A length of time is in seconds, and a share is out of 1.
    effect: float  # on the logit


class Explanation(TypedDict):
    """`baseline`, the reasons' effects and `rest` add up to `logit`."""

    explains: str  # the likeliest class to alert on
    logit: float  # the log of its odds against the usual class
    baseline: float  # the logit of an average case
    reasons: list[Reason]  # the strongest first
    rest: float  # the effect of all other inputs


def _figure(number: float) -> str:
    """Two significant digits, but all of a whole part."""
    return f"{number:,.0f}" if abs(number) >= 99.5 else np.format_float_positional(number, 2, False, False, "-")


def _amount(number: float) -> str:
    return np.format_float_positional(number, 5, False, False, "-")


def _span(microseconds: float) -> str:
    unit, size = next((span for span in SPANS if microseconds >= span[1]), SPANS[-1])
    figure = _figure(microseconds / size)
    return f"{figure} {unit}{'' if figure == '1' else 's'}"


class Wording:
    """The words for one task's inputs."""

    def __init__(self, model: ModelDescription, layout: InputLayout, task: TaskSpec) -> None:
        self.model, self.task = model, task
        meanings = layout.node_inputs | {name: layout.class_inputs[name] for name in task.inputs}
        self.meanings = list(meanings.items() if task.inputs else [("activity.seen", meanings["activity.seen"])])
        self.column_of = {name: column for column, (name, _) in enumerate(self.meanings)}
        scales = 1 / model.clock.packed["rates"][0]
        self.words = {f"scale_{n}": f"the last {_span(scale)} or so" for n, scale in enumerate(scales, 1)}
        self.words |= {f"class_{n}": repr(name) for n, name in enumerate([*task.classes[1:3], "other"], 1)}
        kinds = [f"the kind {name!r}" if name else "other kinds" for name in model.kinds.names]
        self.words |= {f"kind_{n}": text for n, text in enumerate([*kinds, *["no kind"] * MOST_KINDS], 1)}
        self.spreads = {each.name: each.spread for each in model.attributes}
        self.words["source"], self.words["destination"] = model.sides

    def explain(self, effects: Effects, query: int, sent: Mapping[str, Any], spellings: Spellings) -> Explanation:
        """A model holds no text. So `sent` has the features of the node's newest event, where they are known."""
        merged: dict[str, Reason] = {}  # Several inputs may come to the same sentence.
        for reason in self._strongest(effects, query, sent, spellings):
            if (first := merged.setdefault(reason["text"], reason)) is not reason:
                first["effect"] += reason["effect"]
        strongest = sorted(merged.values(), key=lambda reason: -abs(reason["effect"]))[:MOST_REASONS]
        reasons = [reason for reason in strongest if abs(reason["effect"]) >= SMALLEST_EFFECT]
        logit, moved = float(effects.logit[query]), float(effects.of_inputs[query].sum() + effects.of_embedding[query])
        return {
            "explains": self.task.classes[effects.explained[query]],
            "logit": logit,
            "baseline": logit - moved,
            "reasons": reasons,
            "rest": moved - sum(reason["effect"] for reason in reasons),
        }

    def _strongest(
        self, effects: Effects, query: int, sent: Mapping[str, Any], spellings: Spellings
    ) -> Iterator[Reason]:
        inputs, moves, named = effects.inputs[query], effects.of_inputs[query], len(self.meanings)
        own, partner = self._nodes(inputs)
        for column in np.argsort(-np.abs(moves), kind="stable")[:MOST_WORDED].tolist():
            if column < named:
                name, meaning = self.meanings[self._plainest(column, inputs)]
                it, other = (own, partner) if meaning.about == NODE else (partner, own)
                value: float | str | None
                value, shown = self._natural(meaning, math.copysign(math.expm1(abs(inputs[column])), inputs[column]))
                if meaning.unit == CATEGORY:
                    value, shown = self._category(meaning, inputs, spellings)
                says = Template(meaning.says if value else meaning.says_of_zero)
                text = says.substitute(self.words, it=it, other=other, value=shown, feature=meaning.feature)
                yield Reason(input=name, text=text, value=value, effect=float(moves[column]))
            else:
                yield self._feature(column - named, inputs[named:], own, sent) | {"effect": float(moves[column])}
        text = f"the pattern of {own}'s events and partners, as the network has learned it"
        yield Reason(input="embedding", text=text, value=None, effect=float(effects.of_embedding[query]))

    def _category(self, meaning: Meaning, inputs: Array, spellings: Spellings) -> tuple[str | None, str]:
        """The value of the attribute that this input is about, and that as text."""
        place_input = f"attribute_category@{meaning.feature}.{'own' if meaning.about == NODE else 'partner'}.place"
        place = round(math.expm1(inputs[self.column_of[place_input]]))
        value = spellings.get((meaning.feature, place - 1))
        return value, "missing" if not place else "a rare value" if value is None else repr(value)

    def _plainest(self, column: int, inputs: Array) -> int:
        """A partner's newest amount is usually the node's own, from their shared event. That is one reason."""
        name, meaning = self.meanings[column]
        own = self.column_of.get(name.removesuffix(".partner.newest") + ".own.newest", column)
        return own if meaning.feature and inputs[own] == inputs[column] else column

    def _nodes(self, inputs: Array) -> tuple[str, str]:
        """What to call the node, and the other end of its newest event."""

        def is_set(name: str) -> bool:
            return name not in self.column_of or inputs[self.column_of[name]] > 0

        source, destination = self.model.sides
        own = source if is_set("activity.events_as.as_source") or not is_set("activity.seen") else destination
        partner = destination if is_set("activity.last_as_source") else source
        if self.task.at_event or source == destination:
            return f"this {own}", f"this {partner}"
        return f"this {own}", f"the latest {partner}"

    def _natural(self, meaning: Meaning, number: float) -> tuple[float, str]:
        """An input's value in its natural unit, and that as text."""
        clock, kind, number = self.model.clock, meaning.unit.kind, number / meaning.unit.scale
        if kind in ("gap", "recency", "days"):
            if kind == "recency":
                number = max(clock.span / clock.unit / number - 1, 1e-9) if number else 0
            span = number * (DAY if kind == "days" else clock.unit)
            at_least = "at least " if kind != "days" and span > 0.999 * clock.span else ""
            return span / SECOND, at_least + _span(span)
        if kind in ("amount", "attribute"):
            features = self.model.features.numbers
            _, spread, _ = features[meaning.feature] if kind == "amount" else (0, self.spreads[meaning.feature], 0)
            return float(_amount(number * spread)), _amount(number * spread)
        shown = {"share": f"{_figure(100 * number)}%", "yes_or_no": "yes" if number else "no"}
        return float(number > 0) if kind == "yes_or_no" else float(f"{number:.5g}"), shown.get(kind, _figure(number))

    def _feature(self, column: int, encoded: Array, own: str, sent: Mapping[str, Any]) -> Reason:
        if column >= len(self.model.features.columns):
            kind = self.model.kinds.names[int(encoded[len(self.model.features.columns) :].argmax())]
            text = f"{own}'s newest event was of {f'the kind {kind!r}' if kind else 'another kind'}"
            return Reason(input="kind", text=text, value=kind or None, effect=0)
        name, value = self.model.features.decode(encoded, column)
        if value is None and name in self.model.features.texts:
            value = sent.get(name)
            shown = f"the {name}" if value is None else f"{name} is {value!r}"
        elif value is not None and not encoded[column] and sent.get(name) is None:  # The model cannot tell these apart.
            shown, value = f"{name} is typical or missing", None
        elif value is not None and math.isinf(value):
            shown, value = f"{name} is extremely {'high' if value > 0 else 'low'}", None
        else:
            shown = f"{name} is {'missing' if value is None else _amount(value)}"
        return Reason(input=f"feature.{name}", text=f"{shown} in {own}'s newest event", value=value, effect=0)
