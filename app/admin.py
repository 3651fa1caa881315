"""What an operator can do, whether by endpoint or by command."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from sqlalchemy import Connection

from app.errors import ConflictError, InvalidError
from app.events.schema import Id, one_line
from app.events.times import iso, seconds
from app.sql import jobs, versions
from app.sql.database import Database
from app.sql.head import read_head
from app.storage import Storage
from model.config import ENCODER_SETTINGS, PRESETS, Config
from model.errors import TrainingError

CONFIG = TypeAdapter(Config)
LABEL_DURATIONS = ("label_delay", "label_horizon")
DURATIONS = ("interval", *LABEL_DURATIONS)
LIKELY_DAYS = 60  # a bare number below this was hardly meant as seconds
NAMES = ("default_label", "pretrain_field", "finetune_field")


class Retrain(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mode: Literal["full", "finetune"] = Field(
        "full", description="finetune reuses the serving version's pre-trained encoder"
    )
    preset: Literal["default", "paper"] | None = Field(
        None, description="Without one, the serving version's settings carry over"
    )
    set: dict[str, Any] = Field({}, description="Training settings, by the names in docs/settings.md")
    version: Id | None = Field(None, description="Take the settings and the encoder from this version instead")
    activate: Literal["auto", "always", "never"] = Field(
        "auto", description="auto activates unless it is clearly worse"
    )


def make_config(base: dict[str, Any], changes: dict[str, Any]) -> Config:
    unitless = [name for name in LABEL_DURATIONS if name in changes and seconds(changes[name]) == changes[name]]
    changes = {name: seconds(value) if name in DURATIONS else value for name, value in changes.items()}
    changes |= {name: str(changes[name]).lower() for name in NAMES if isinstance(changes.get(name), int)}
    try:
        config = CONFIG.validate_python(base | changes)
    except ValidationError as error:
        raise InvalidError(f"set: {one_line(error.errors())}") from None
    except TrainingError as error:
        raise InvalidError(f"set: {error}") from None
    for name in unitless:
        if 0 < (value := getattr(config, name)) < LIKELY_DAYS:
            raise InvalidError(f"set: {name}={value:g} needs a unit: {value:g}d for days, or {value:g}s for seconds")
    return config


def request_training(connection: Connection, request: Retrain, encoder: tuple[str, Config] | None = None) -> jobs.Job:
    """`encoder` is a pre-trained model's file and settings. Only the command line can pass one."""
    name = request.version or read_head(connection).version
    earlier = versions.get(connection, name) if name else None
    base = PRESETS[request.preset or "default"] if request.preset or not earlier else earlier.config
    source: dict[str, str] = {}
    if encoder:
        source, fixed = {"file": encoder[0]}, asdict(encoder[1])
    elif request.mode == "finetune":
        if not earlier or not earlier.pretrained:
            raise ConflictError("mode: finetune needs a version that was pre-trained; train in full first")
        source, fixed = {"version": earlier.version}, earlier.config
    config = make_config(base | {key: fixed[key] for key in ENCODER_SETTINGS} if source else base, request.set)
    if source and (changed := [key for key in ENCODER_SETTINGS if getattr(config, key) != fixed[key]]):
        raise InvalidError(f"set: fine-tuning cannot change {', '.join(changed)} of a pre-trained model; train in full")
    return jobs.enqueue(connection, {"config": asdict(config), "encoder": source, "activate": request.activate})


def drop_unregistered(database: Database, storage: Storage) -> None:
    """Delete the files of pruned versions, and of any that a killed trainer left half published."""
    folders = storage.version_folders()
    with database.frozen() as connection:
        kept = {version.version for version in versions.newest_first(connection)}
        publishing = jobs.count_by_state(connection).get("running", 0)
    newest = sorted(folders, key=lambda name: -int(name[1:]))[: 1 + publishing] if publishing else []
    for name in folders.keys() - kept - set(newest):
        storage.remove(folders[name])


def erase(database: Database, storage: Storage, remove: Callable[[Connection], dict[str, int]]) -> dict[str, int]:
    """Take events out of the log, and delete the snapshots that were made with them."""
    with database.write() as connection:
        removed, erasures, kept = remove(connection), read_head(connection).erasures, versions.newest_first(connection)
    for version in kept:
        storage.drop_snapshots(version.version, (erasures, 0))
    drop_unregistered(database, storage)
    database.scrub()
    return removed


def _shown(row: Any, hidden: tuple[str, ...], times: tuple[str, ...]) -> dict[str, Any]:
    values = {name: value for name, value in row._asdict().items() if name not in hidden}
    return values | {name: None if values[name] is None else iso(values[name]) for name in times}


def show_job(job: jobs.Job) -> dict[str, Any]:
    request = {"mode": "finetune" if job.request["encoder"] else "full", "config": job.request["config"]}
    return _shown(job, ("request", "erasures"), ("created", "started", "finished")) | request


def show_versions(connection: Connection) -> list[dict[str, Any]]:
    active = read_head(connection).version
    return [
        _shown(version, ("snapshot",), ("created", "activated", "trained_through"))
        | {"active": version.version == active}
        for version in versions.newest_first(connection)
    ]


def show_import(row: Any) -> dict[str, Any]:
    return _shown(row, ("fingerprint", "contents", "shift"), ("started",))
