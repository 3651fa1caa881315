"""Turns a request to train into a job."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from app.errors import ConflictError, InvalidError
from app.events.schema import Id, TaskName
from app.events.values import near_miss
from app.sql import jobs, versions
from app.sql.head import is_base
from app.sql.versions import Version
from app.sql.vocabulary import Vocabulary, Word, names_of
from app.training_settings import flattened, make_config, removed_tasks
from model.config import ENCODER_SETTINGS, GROUP_OF, PRESETS, TASK_SETTINGS, Config, grouped


class Retrain(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mode: Literal["full", "finetune"] = Field(
        "full", description="finetune reuses the serving version's pre-trained encoder"
    )
    task: TaskName | None = Field(None, description="Train only this classifier, and keep all else as it serves")
    preset: Literal["default", "quick", "base", "paper"] | None = Field(
        None, description="Without one, the serving version's settings carry over"
    )
    set: dict[str, Any] = Field({}, description="Training settings, by the names in docs/settings.md")
    version: Id | None = Field(None, description="Take the settings and the encoder from this version instead")
    activate: Literal["auto", "always", "never"] = Field(
        "auto", description="auto activates unless it is clearly worse"
    )


class PretrainedFile(NamedTuple):
    """Another deployment's pre-trained model. Only the command line can name one."""

    path: str
    config: Config


def request_training(connection: Connection, request: Retrain, file: PretrainedFile | None = None) -> jobs.Job:
    name = request.version or versions.last_trained_to_serve(connection)
    if not name and not request.task and request.mode == "full":  # The base model may have kept the first from serving.
        name = versions.newest_trained(connection)
    earlier = versions.get(connection, name) if name else None
    earlier = None if is_base(name) else earlier  # The base preset never carries over.
    if request.task:
        if request.preset or request.mode != "full" or file:
            raise InvalidError("task: it keeps the version's memory, so it takes no preset, mode or pre-trained model")
        config = _config_for_one_task(connection, request.task, request.set, earlier)
        job: dict[str, Any] = {"encoder": {}, "task": request.task, "base": request.version}
    else:
        config, encoder = _config_for_all(request, earlier, file)
        job = {"encoder": encoder, "removed": removed_tasks(request.set), "tasks_before": task_settings(connection)}
    _refuse_near_misses(connection, config, earlier)
    _refuse_unknown_sources(connection, config)
    return jobs.enqueue(connection, job | {"config": config.settings(), "activate": request.activate})


def task_settings(connection: Connection) -> dict[str, Any]:
    """The settings of each task in the trained version that serves, or that last did."""
    name = versions.last_trained_to_serve(connection)
    return grouped(versions.get(connection, name).config if name else {})["tasks"]  # type: ignore[no-any-return]


def _config_for_all(
    request: Retrain, earlier: Version | None, file: PretrainedFile | None
) -> tuple[Config, dict[str, str]]:
    """The settings, and where the pre-trained encoder comes from if it is not to be trained."""
    base = PRESETS[request.preset or "default"] if request.preset or not earlier else earlier.config
    if file:
        encoder, pretrained_with = {"file": file.path}, file.config.settings()
    elif request.mode == "full":
        return make_config(base, request.set), {}
    elif earlier and earlier.pretrained:
        encoder, pretrained_with = {"version": earlier.version}, earlier.config
    else:
        raise ConflictError("mode: finetune needs a version that was pre-trained; train in full first")
    config = make_config(base | {name: pretrained_with[name] for name in ENCODER_SETTINGS}, request.set)
    if changed := [name for name in ENCODER_SETTINGS if getattr(config.network, name) != pretrained_with[name]]:
        raise InvalidError(f"set: fine-tuning cannot change {', '.join(changed)} of a pre-trained model; train in full")
    return config, encoder


def _config_for_one_task(
    connection: Connection, task: str, changes: Mapping[str, Any], earlier: Version | None
) -> Config:
    """Here a task's setting that is given by its bare name is this task's."""
    if not earlier:
        raise ConflictError("task: there is no version whose memory it could use; train in full first")
    changes = {
        f"tasks.{task}.{name}" if name in TASK_SETTINGS else name: value for name, value in flattened(changes).items()
    }
    if task in names_of(connection, "task"):  # Its labels are enough to add a task with the default settings.
        changes = {f"tasks.{task}": {}} | changes
    before, config = make_config(earlier.config, {}), make_config(earlier.config, changes)
    if task not in config.tasks:
        raise InvalidError(
            f"task: {earlier.version} has no task {task!r}, but only {', '.join(before.tasks)}. "
            "To add it, store its labels first, or give its settings too"
        )
    if config.tasks[task].class_encoder and not (task in before.tasks and before.tasks[task].class_encoder):
        raise InvalidError("set: class_encoder would change the memory that the other tasks share; train in full")
    old, new = before.settings(), config.settings()
    kept = [name for name, group in GROUP_OF.items() if group != "trainer" and not name.startswith("newest_")]
    changed = [name for name in kept if old[name] != new[name]]
    others = (before.tasks.keys() | config.tasks.keys()) - {task}
    changed += sorted(f"tasks.{name}" for name in others if before.tasks.get(name) != config.tasks.get(name))
    if changed:
        raise InvalidError(f"set: training one task cannot change {', '.join(changed)}; train in full")
    return config


def _refuse_unknown_sources(connection: Connection, config: Config) -> None:
    known = {*config.tasks, *names_of(connection, "task")}
    for task in config.tasks.values():
        if task.labels_from and task.labels_from not in known:
            listed = ", ".join(sorted(known))
            raise InvalidError(f"set: labels_from: there is no task {task.labels_from!r}, but only {listed}")


def _refuse_near_misses(connection: Connection, config: Config, earlier: Version | None) -> None:
    """Refuse a new task's name or default class that nearly equals one which the log or the settings have."""
    before = make_config(earlier.config if earlier else {}, {}).tasks
    for name, task in config.tasks.items():
        new: dict[str, Word] = {} if name in before else {f"tasks.{name}": ("task", name)}
        if task.default_label and (name not in before or before[name].default_label != task.default_label):
            new["default_label"] = ("label", task.default_label)
        for setting, word in new.items():
            other_tasks = [("task", other) for other in config.tasks if other != name]
            if known := Vocabulary(connection, [word]).mistaken_for(word, other_tasks):
                raise InvalidError(f"set: {setting}: {near_miss(word[1], known)}")
