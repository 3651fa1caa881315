"""Reads training settings as users write them: with --set, in a TOML file, or under `set` in a request."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from app.errors import InvalidError
from app.events.schema import one_line
from app.events.times import LIKELY_DAYS, seconds
from model.config import GROUPS, TASK_SETTINGS, Config, grouped
from model.errors import TrainingError
from model.events import DEFAULT_TASK

CONFIG = TypeAdapter(Config)
LABEL_DURATIONS = ("label_delay", "label_horizon")
DURATIONS = ("interval", *LABEL_DURATIONS)
NAMES = ("default_label", "labels_from", "pretrain_field", "finetune_field")
LISTS = ("target_kinds", "ignore_attributes")
REMOVED = (None, False, "none")  # Any of these, as the value of tasks.NAME, removes that task.


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Settings by dotted names, such as tasks.fraud.label_delay. A task with no settings stays, as an empty table."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) and value else {prefix + name: value}
    return flat


def _by_task(changes: Mapping[str, Any]) -> Iterator[tuple[str | None, str, Any]]:
    """Each change as its task, its setting and its value. A shared setting has no task, and a whole task no setting."""
    for name, value in flattened(changes).items():
        if name.startswith("tasks."):
            task, _, setting = name.removeprefix("tasks.").partition(".")
            yield task, setting, value
        elif name in TASK_SETTINGS:
            yield DEFAULT_TASK, name, value
        elif (name, value) != ("tasks", {}):
            yield None, name, value


def removed_tasks(changes: Mapping[str, Any]) -> list[str]:
    return [task for task, setting, value in _by_task(changes) if task and not setting and value in REMOVED]


def make_config(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    """Apply a user's changes to earlier settings. Raises InvalidError."""
    groups = grouped(base)
    tasks = {name: dict(settings) for name, settings in groups["tasks"].items()}
    shared = {name: value for group in GROUPS for name, value in groups[group].items()}
    for task, setting, value in _by_task(changes):
        if task is None and setting == "tasks":
            raise InvalidError("set: tasks: give each task's settings as tasks.NAME.SETTING")
        if task is None:
            shared[setting] = _read(setting, value)
        elif setting:
            tasks.setdefault(task, {})[setting] = _read(setting, value)
        elif value == {}:
            tasks.setdefault(task, {})
        elif value not in REMOVED:
            raise InvalidError(f"set: tasks.{task}: give its settings as tasks.{task}.SETTING, or remove it with none")
        elif tasks.pop(task, None) is None:
            raise InvalidError(f"set: tasks.{task}: there is no such task to remove")
        elif task == DEFAULT_TASK:  # Its settings always exist, and labels alone would bring it back.
            tasks[task] = {"class_epochs": 0}
    default = tasks.pop(DEFAULT_TASK, {})
    if misplaced := default.keys() - set(TASK_SETTINGS):
        raise InvalidError(f"set: tasks.{DEFAULT_TASK}.{min(misplaced)}: is not a known key")
    try:
        return CONFIG.validate_python(grouped(shared | default | {"tasks": tasks}))
    except ValidationError as error:
        raise InvalidError(
            f"set: {one_line({**each, 'loc': _as_written(each['loc'])} for each in error.errors())}"
        ) from None
    except TrainingError as error:
        raise InvalidError(f"set: {error}") from None


def _read(setting: str, value: Any) -> Any:
    if setting in LISTS:  # On a command line, it is written as a,b or as in TOML.
        parts = value.strip().removeprefix("[").removesuffix("]").split(",") if isinstance(value, str) else value
        parts = [parts] if isinstance(parts, int) else parts
        return [name for each in parts if (name := str(each).strip(" '\""))] if isinstance(parts, list) else value
    if setting in NAMES and isinstance(value, int):
        return str(value).lower()
    if setting in LABEL_DURATIONS and 0 < (bare := _as_number(value)) < LIKELY_DAYS:
        raise InvalidError(f"set: {setting}={bare:g} needs a unit: {bare:g}d for days, or {bare:g}s for seconds")
    return seconds(value) if setting in DURATIONS else value


def _as_number(value: Any) -> float:
    """The value as a bare number, or 0 if it is not one."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return 0


def _as_written(path: tuple[int | str, ...]) -> tuple[int | str, ...]:
    """An error's place in a Config, less the parts that users do not write."""
    if path[:2] == ("tasks", DEFAULT_TASK):
        return path[2:]
    return path[1:] if path and path[0] in GROUPS else path
