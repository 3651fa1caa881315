"""What an operator can do, whether by endpoint or by command."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import from_json
from sqlalchemy import Connection

from app.errors import ConflictError, InvalidError, UnavailableError
from app.events.schema import USER, Id, full_id, one_line
from app.events.times import iso, seconds
from app.events.values import near_miss
from app.housekeeping import clear_leftovers
from app.settings import Settings
from app.sql import jobs, listing, versions
from app.sql.database import LONG, Database
from app.sql.erasure import Removed, still_in_memory
from app.sql.head import read_head
from app.sql.spelling import read_value
from app.sql.vocabulary import Vocabulary, Word
from app.storage import Storage
from model.config import ENCODER_SETTINGS, PRESETS, Config
from model.errors import DamagedError, TrainingError
from model.events import node_keys

CONFIG = TypeAdapter(Config)
LABEL_DURATIONS = ("label_delay", "label_horizon")
DURATIONS = ("interval", *LABEL_DURATIONS)
LIKELY_DAYS = 60  # a bare number below this was hardly meant as seconds
SCRUB_SECONDS = 10  # how long an erasure waits for a backup or an export to give way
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
    if "default_label" in request.set and config.default_label:
        word: Word = ("label", config.default_label)
        if known := Vocabulary(connection, [word]).mistaken_for(word):
            raise InvalidError(f"set: default_label: {near_miss(config.default_label, known)}")
    return jobs.enqueue(connection, {"config": asdict(config), "encoder": source, "activate": request.activate})


def erase(settings: Settings, database: Database, remove: Callable[[Connection], Removed]) -> Removed:
    """Take events out of the log, and out of every file that was made with them."""
    with database.write(LONG) as connection:
        removed = remove(connection)
        head, keys = read_head(connection), still_in_memory(connection)
        database.note_scrub_needed()
    if settings.redis_url and head.build and keys:
        with contextlib.suppress(UnavailableError):  # The updater does the same, once Redis is back.
            asyncio.run(_drop_records(settings, head.deployment, head.build, keys))
    database.scrub(SCRUB_SECONDS)
    clear_leftovers(settings, database)
    return removed


async def _drop_records(settings: Settings, deployment: str, build: str, keys: list[int]) -> None:
    from app.memory.redis_client import RedisClient
    from app.memory.store import drop_records, hash_names

    if redis := RedisClient.of(settings):
        async with redis.raw:
            await drop_records(redis, hash_names(deployment, build, cluster=settings.redis_cluster), keys)


def activate(database: Database, storage: Storage, choose: Callable[[Connection], str], *, commit: bool = True) -> str:
    """Choose the version that should serve, if its file is sound."""
    with database.read() as connection:
        name = versions.get(connection, choose(connection)).version
    try:
        storage.read_checked(storage.model_file(name))
    except DamagedError as error:
        raise ConflictError(f"{name} cannot serve: {error}") from None
    with database.write(commit=commit) as connection:
        versions.activate(connection, name)
    return str(name)


def _shown(row: Any, hidden: tuple[str, ...], times: tuple[str, ...]) -> dict[str, Any]:
    values = {name: value for name, value in row._asdict().items() if name not in hidden}
    return values | {name: None if values[name] is None else iso(values[name]) for name in times}


def show_job(job: jobs.Job) -> dict[str, Any]:
    request = {"mode": "finetune" if job.request["encoder"] else "full", "config": job.request["config"]}
    return _shown(job, ("request", "erasures"), ("created", "started", "finished")) | request


def show_versions(connection: Connection, answering: str | None) -> list[dict[str, Any]]:
    active = read_head(connection).version
    return [
        _shown(version, ("snapshot", "ordered"), ("created", "activated", "trained_through"))
        | {"active": version.version == active, "serving": version.version == answering}
        for version in versions.newest_first(connection)
    ]


def show_import(row: Any) -> dict[str, Any]:
    return _shown(row, ("fingerprint", "contents", "shift"), ("started",))


def show_events(connection: Connection, node: str | None, oldest: bool, count: int) -> list[dict[str, Any]]:
    """The newest or the oldest events, of the whole log or of one node, with the offsets by which to delete them."""
    bipartite = read_head(connection).bipartite
    key = None
    if node is not None:
        node = read_value(connection, bipartite, "node", node)
        key = int(node_keys([full_id(node, USER, bipartite)])[0])
    rows = listing.events_at_an_end(connection, key, oldest, count)
    return [_shown(row, (), ("time",)) | {"features": row.features and from_json(row.features)} for row in rows]
