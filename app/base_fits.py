"""Makes a new version of the base model from the log as it stands."""

import math

from app.housekeeping import drop_unregistered
from app.publishing import Draft
from app.settings import Settings
from app.sql import versions
from app.sql.database import Database
from app.sql.head import Head, lock_head, read_head
from app.sql.log import read_dataset, with_attributes
from app.sql.versions import Version
from app.storage import Storage
from model.config import PRESETS, Config
lazy from model.training.base import base_version

LEAST_GROWTH = 0.02  # that is worth a new fit


def growth_since(fit: Version, head: Head) -> float:
    """The share by which the log has grown. Changes to nodes count, and any rewrite of the log counts as endless."""
    fitted_to = fit.metrics["base"]
    if fitted_to["erasures"] != head.erasures:
        return math.inf
    return float(max((head.offset - fit.offset) / max(fit.offset, 1), head.events / (fitted_to["events"] or 0.5) - 1))


def refit_if_outdated(settings: Settings, database: Database) -> None:
    """A command that answers for itself cannot count on a server to have kept the base model fitted."""
    with database.read() as connection:
        head = read_head(connection)
        serving = versions.get(connection, head.version) if head.version else None
    if head.wants_base and (not serving or growth_since(serving, head) >= LEAST_GROWTH):
        refit(settings, database, serving)


def refit(settings: Settings, database: Database, serving: Version | None) -> None:
    """Publish and activate a fit to the whole log, unless another version has been activated meanwhile."""
    storage = Storage.of(settings)
    with database.read() as connection:
        before = read_head(connection)
    log = with_attributes(database, before.offset, read_dataset(database, before.offset, features=()))
    fitted = base_version(log, Config.of(**PRESETS["base"], device="cpu", **_data_settings(serving)))
    draft = Draft.named(database, fitted.state, before.offset, before.erasures)
    snapshot = draft.write_files(storage)
    with database.write() as connection:
        head = lock_head(connection)
        is_wanted = head.wants_base and (head.deployment, head.version) == (before.deployment, before.version)
        if is_wanted:
            draft.register(connection, snapshot, fitted.report, pretrained=False)
            versions.activate(connection, draft.name)
            versions.prune(connection, settings.keep_versions)
    if not is_wanted:
        storage.remove(storage.root / draft.name)
    drop_unregistered(database, storage)


def _data_settings(serving: Version | None) -> dict[str, list[str]]:
    """Those that `cpdg train --preset base` may have been given."""
    return {name: serving.config[name] for name in ("target_kinds", "ignore_attributes")} if serving else {}
