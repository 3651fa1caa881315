"""Decides which task a label is kept under. The service and GraphState both follow this rule."""

from collections.abc import Mapping

from model.errors import QueryError
from model.events import DEFAULT_TASK


def label_task(sources: Mapping[str, str | None], named: str | None) -> str:
    """`sources` gives, for each task of the serving model, the task whose labels it learns from, if any.

    A label that names no task is meant for `default`, or else for the one task that takes labels.
    """
    if named is not None:
        return sources.get(named) or named
    takers = sorted(set(filter(None, sources.values())))
    if not takers or DEFAULT_TASK in takers:
        return DEFAULT_TASK
    if len(takers) > 1:
        raise QueryError(f"task: several take labels, so name one of {', '.join(takers)}")
    return takers[0]
