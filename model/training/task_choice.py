"""Decides which tasks a run trains, and whose labels each of them learns from."""

from dataclasses import replace

from model.config import Config
from model.description import ModelDescription
from model.errors import TrainingError
from model.events import DEFAULT_TASK, Dataset, Labels
from model.tasks.classes.examples import TEST, NothingToLearnError, SplitTimes
from model.tasks.classes.selection import choose_examples


def choose_tasks(config: Config, labels: Labels, serving: ModelDescription | None) -> tuple[Config, list[str]]:
    """The settings with any labels of no task assigned, and the names of the tasks to train.

    Beside named tasks, `default` is trained if it is asked for or serves already. Labels of no task bring it in only
    while no classifier serves, or a few stray ones would change what a query with no task is answered.
    """
    default, named = config.tasks[DEFAULT_TASK], [name for name in config.tasks if name != DEFAULT_TASK]
    default_serves = bool(serving and DEFAULT_TASK in serving.tasks and default.class_epochs)
    if not named or default.states_a_question or default_serves:
        return config, [DEFAULT_TASK, *named]
    in_log = set(labels.task.tolist())
    if DEFAULT_TASK not in in_log or DEFAULT_TASK in map(config.label_source, named):
        return config, named

    takers = [name for name in named if not config.tasks[name].churn and not config.tasks[name].labels_from]
    if len(takers) == 1 and takers[0] not in in_log:  # The labels can only be meant for this task.
        return config.with_task(takers[0], replace(config.tasks[takers[0]], labels_from=DEFAULT_TASK)), named
    is_first = not (serving and serving.tasks)
    return config, [DEFAULT_TASK, *named] if is_first and default.class_epochs else named


def why_unlearnable(data: Dataset, config: Config, name: str, split: SplitTimes | None) -> str | None:
    """Why the labels cannot give this classifier, if they cannot. It needs no model, and so takes little time."""
    try:
        _, examples = choose_examples(data, config, name, split)
    except NothingToLearnError as reason:
        return f"no classifier{'' if name == DEFAULT_TASK else f' for {name!r}'}: {reason}"
    if split and not len(examples.of_part(TEST).time):
        raise TrainingError("no label falls in the test part: give it a larger share of the split")
    return None
