"""Finds the reasons why a new model should not take over from the one that serves."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection

from app.sql import jobs, versions
from app.sql.head import read_head
from app.training_requests import task_settings
from model.config import grouped
from model.description import ModelDescription
from model.events import DEFAULT_TASK
from model.tasks.classes.examples import FEWEST_CASES


def worse_figures(comparison: Mapping[str, Any]) -> Iterator[str]:
    """`comparison` is that part of the new model's report."""
    lists = comparison.get("recommend")
    lists_are_better = lists and lists["new"] > lists["serving"]  # That is what counts, whatever link AP says.
    results = {"top-10": lists, "link": None if lists_are_better else comparison.get("link")}
    for task, result in comparison.get("tasks", {}).items():
        results["classify" if task == DEFAULT_TASK else f"{task!r} task's"] = result
    for what, result in results.items():
        if result and result["clearly_worse"]:
            measure = f"{what} {result['metric'].upper()}"
            yield f"its {measure} is {result['new']:.3f} against the serving version's {result['serving']:.3f}"


def lost_abilities(
    new: ModelDescription, serving: ModelDescription, labels: Mapping[str, Mapping[str, int]], removed: Collection[str]
) -> Iterator[str]:
    """`labels` counts the log's labels by task and class, and `removed` are the tasks that the user took out."""
    if new.no_links and not serving.no_links:
        yield f"it learned no links, as {new.no_links}"
    for name, theirs in serving.tasks.items():
        for_task = "" if name == DEFAULT_TASK else f" for {name!r}"
        if ours := new.tasks.get(name):
            lost, counts = set(theirs.classes) - set(ours.classes), labels.get(theirs.labels_from or name, {})
            if theirs.question == ours.question:  # A class that has hardly any labels left may go.
                lost = {each for each in lost if counts.get(each, 0) >= 2 * FEWEST_CASES}
            if lost:
                yield f"it lacks the classes {sorted(lost)}{for_task}"
            if name == serving.main_task and new.main_task not in (name, None):
                yield f"a query that names no task would be answered by {new.main_task!r}, and no longer by {name!r}"
        elif name in removed:
            continue
        elif name in new.untrained_tasks:
            yield f"it has no classifier{for_task}, as {new.untrained_tasks[name]}"
        else:
            yield f"it lacks the task {name!r}"


def undone_work(connection: Connection, job: jobs.Job, new: ModelDescription, base: str | None) -> Iterator[str]:
    """What activating would undo of a version that has taken over since the job was asked for.

    `base` is the version whose memory a job for one task has kept.
    """
    current = read_head(connection).trained_version
    if new.config.pretrain.base_only:
        if current:
            yield f"the base model takes over from a trained version, such as {current}, only when you activate it"
    elif base and base != current:
        yield f"it keeps the links and the other tasks of {base}, and not those of {read_head(connection).version}"
    elif current and "tasks_before" in job.request:
        theirs, ours = task_settings(connection), grouped(new.config.settings())["tasks"]
        has_own_tasks = len(theirs) > 1 or "retrained_task" in versions.get(connection, current).metrics
        before = job.request["tasks_before"]
        undone = [name for name in {*theirs, *before} if theirs.get(name) not in (before.get(name), ours.get(name))]
        if has_own_tasks and undone:
            yield f"{current} has changed the settings of {', '.join(sorted(undone))} meanwhile: train again"
