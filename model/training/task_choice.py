"""Decides which tasks a run trains, and whose labels each of them learns from."""

from dataclasses import replace

from model.config import Config
from model.description import ModelDescription
from model.errors import TrainingError
from model.events import DEFAULT_TASK, Dataset, Labels
from model.tasks.classes.examples import TEST, NothingToLearnError, SplitTimes
from model.tasks.classes.selection import choose_examples


def with_labels_assigned(config: Config, labels: Labels, serving: ModelDescription | None) -> Config:
    """Give the labels that name no task to the one task that they can be meant for, if there is just one.

    That task must have no labels of its own, and `default` must be neither asked for nor serving.
    """
    takers = [name for name, task in config.tasks.items() if name != DEFAULT_TASK and not task.churn]
    if len(takers) != 1 or _default_is_asked_for(config) or (serving and DEFAULT_TASK in serving.tasks):
        return config
    name, in_log = takers[0], set(labels.task.tolist())
    if config.tasks[name].labels_from or name in in_log or DEFAULT_TASK not in in_log:
        return config
    return config.with_task(name, replace(config.tasks[name], labels_from=DEFAULT_TASK))


def tasks_to_train(config: Config, labels: Labels) -> list[str]:
    """Beside named tasks, `default` is trained only if it is asked for, or has labels that no other task takes."""
    named = [name for name in config.tasks if name != DEFAULT_TASK]
    has_spare_labels = DEFAULT_TASK not in map(config.label_source, named) and len(labels.of_task(DEFAULT_TASK)) > 0
    wanted = config.tasks[DEFAULT_TASK].class_epochs > 0 and (_default_is_asked_for(config) or has_spare_labels)
    return [DEFAULT_TASK, *named] if wanted or not named else named


def _default_is_asked_for(config: Config) -> bool:
    default = config.tasks[DEFAULT_TASK]
    return default.states_a_question or bool(default.labels_from)


def why_unlearnable(data: Dataset, config: Config, name: str, split: SplitTimes | None) -> str | None:
    """Why the labels cannot give this classifier, if they cannot. It needs no model, and so takes little time."""
    try:
        _, examples = choose_examples(data, config, name, split)
    except NothingToLearnError as reason:
        return f"no classifier{'' if name == DEFAULT_TASK else f' for {name!r}'}: {reason}"
    if split and not len(examples.of_part(TEST).time):
        raise TrainingError("no label falls in the test part: give it a larger share of the split")
    return None
