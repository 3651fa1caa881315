"""Finds in the log how a period's cases turned out. It follows the definitions that training learns from."""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, Connection, Select, Text, func, literal, or_, select, true, type_coerce

from app.sql.standing import IS_CURRENT, UNCORRECTED, label_of_event
from app.sql.tables import events, labels, watched_cases
from app.watching.periods import Outcomes, Period, wait_of
from model.description import ModelDescription
from model.events import DEFAULT_TASK, SECOND

cases = watched_cases.c


def settled_until(model: ModelDescription, period: Period, newest: int) -> int:
    """The period's cases from before this time have had their wait, when the newest event is at `newest`."""
    return max(period.start, min(period.end, newest - wait_of(model.config.tasks[period.task]) + 1))


def read_outcomes(connection: Connection, model: ModelDescription, period: Period, until: int) -> Outcomes:
    in_period = (cases.time >= period.start, cases.time < until)
    query = _with_outcome(model, period.task).where(
        cases.task == period.task, cases.version == period.version, *in_period
    )
    rows = [
        (weight, risk, bool(alert), bool(positive))
        for weight, risk, alert, positive in connection.execute(query)
        if positive is not None
    ]
    return Outcomes(
        cases=sum(weight for weight, *_ in rows),
        alerts=sum(weight * alert for weight, _, alert, _ in rows),
        positives=sum(weight * positive for weight, *_, positive in rows),
        caught=sum(weight * (alert and positive) for weight, _, alert, positive in rows),
        predicted=sum(weight * risk for weight, risk, *_ in rows),
        variance=sum(weight**2 * risk * (1 - risk) for weight, risk, *_ in rows),
    )


def _with_outcome(model: ModelDescription, name: str) -> Select[*tuple[Any, ...]]:
    """Each case with whether it was one to alert on, which is NULL where no label says."""
    spec, config = model.tasks[name], model.config.tasks[name]
    task, usual = literal(None if spec.labels_from == DEFAULT_TASK else spec.labels_from, Text), spec.classes[0]
    end = cases.time + int(config.label_horizon * SECOND)
    on_node = (labels.c.node == cases.node, labels.c.task.is_not_distinct_from(task), IS_CURRENT)

    def selected(positive: ColumnElement[Any], *conditions: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
        return select(cases.weight, cases.risk, cases.alert, type_coerce(positive, Boolean)).where(true(), *conditions)

    def has_alert(since: Any, until: Any) -> ColumnElement[bool]:
        later = (*on_node, labels.c.value != usual, labels.c.time >= since, labels.c.time < until)
        with_event = (events.c.src == cases.node, events.c.task.is_not_distinct_from(task), events.c.label != usual)
        within = (*with_event, UNCORRECTED, events.c.time + 0 >= since, events.c.time + 0 < until)
        return or_(*(select(1).where(*each).correlate(watched_cases).exists() for each in (later, within)))

    if config.churn:  # Adding 0 keeps the planner from the index on times.
        returns = (events.c.src == cases.node, events.c.time + 0 >= cases.time, events.c.time + 0 < end)
        return selected(~select(1).where(*returns).correlate(watched_cases).exists())
    if config.label_horizon:
        return selected(has_alert(cases.time, end), ~has_alert(-(2**62), cases.time))
    if spec.on_events:
        label = func.coalesce(label_of_event(task), config.default_label or None)
        return selected(label != usual, events.c.offset == cases.event)
    following = select(labels.c.value).where(*on_node, labels.c.time >= cases.time).order_by(labels.c.time).limit(1)
    return selected(following.correlate(watched_cases).scalar_subquery() != usual)


def times_labelled(connection: Connection, start: int, end: int) -> tuple[int, int] | None:
    """The earliest and the latest time that the labels between two offsets describe."""
    between = (labels.c.offset > start, labels.c.offset <= end)
    first, last = connection.execute(select(func.min(labels.c.time), func.max(labels.c.time)).where(*between)).one()
    return None if first is None else (first, last)
