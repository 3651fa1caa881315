"""Settings, from CPDG_* environment variables or a .env file."""

import contextlib
import ipaddress
import os
import secrets
from pathlib import Path
from typing import Annotated, Self, cast

from dotenv import dotenv_values
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.errors import InvalidError
from app.events.times import DURATION, Duration, seconds
from app.events.values import loosely
from model.events import SECOND
from model.times import LATEST

NO_FILE = "CPDG_IGNORE_ENV_FILE"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _as_prefix(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


def _with_plain_unit(duration: str) -> str:
    """Events would be lost if 400 were read as seconds, or 6m as minutes, where days or months were meant."""
    if duration and not ((match := DURATION.fullmatch(duration)) and match[2] != "m" and float(match[1]) > 0):
        raise ValueError("give a number above 0 with the unit s, h, d or w, such as 400d")
    return duration


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CPDG_", env_file=".env", env_ignore_empty=True, extra="ignore")

    home: Path = Path("cpdg-data")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    redis_cluster: bool = False
    models_url: str | None = None
    admin_key: SecretStr | None = None
    api_key: SecretStr | None = None
    bipartite: bool | None = None
    keep_events_for: Annotated[str, AfterValidator(_with_plain_unit)] = ""
    keep_versions: Annotated[int, Field(ge=2)] = 5
    retrain_every: Duration = 0
    retrain_after_events: Annotated[int, Field(ge=0)] = 0
    retrain_on_drift: Annotated[float, Field(gt=1, allow_inf_nan=False)] | None = None
    snapshot_after_events: Annotated[int, Field(ge=1)] = 200_000
    cached_nodes: Annotated[int, Field(ge=1)] = 200_000
    trainer_ranks: Annotated[int, Field(ge=0)] = 1
    max_stale_seconds: Annotated[float, Field(gt=0)] = 30
    root_path: Annotated[str, BeforeValidator(_as_prefix), Field(pattern=r"^(/[\w.~-]+)*$")] = ""
    keep_alive_seconds: Annotated[int, Field(ge=1)] = 75
    lease_seconds: Annotated[float, Field(ge=1)] = 6

    @property
    def keep_events(self) -> int:
        """CPDG_KEEP_EVENTS_FOR in microseconds, or 0 to keep all."""
        return min(int(cast(float, seconds(self.keep_events_for or 0)) * SECOND), LATEST)

    def folder(self) -> Path:
        """The data folder, which only its owner may enter if this makes it."""
        home = self.home.expanduser().resolve()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return home

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings. An empty one counts as unset."""
        values = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in self}
        values["home"] = self.folder()
        return {f"CPDG_{name.upper()}": "" if value is None else str(value) for name, value in values.items()} | {
            NO_FILE: "1"
        }

    @classmethod
    def load(cls) -> Self:
        """A mistyped name is refused: CPDG_APIKEY would otherwise leave the API without its key."""
        file = None if os.environ.get(NO_FILE) else ".env"
        known = {loosely(name): name for name in (f"CPDG_{field.upper()}" for field in cls.model_fields)}
        for name in [*os.environ, *(dotenv_values(file) if file else ())]:
            if (meant := known.get(loosely(name), name)) not in (name, name.upper()):
                raise InvalidError(f"{name} is not a setting; did you mean {meant}?")
        return cls(_env_file=file)

    @property
    def admin_key_file(self) -> Path:
        return self.folder() / "admin.key"

    def admin_secret(self) -> str:
        if self.admin_key:
            return self.admin_key.get_secret_value()
        if not self.admin_key_file.exists():
            draft = self.folder() / f"admin.key.{secrets.token_hex(4)}"
            draft.touch(0o600)
            draft.write_text(secrets.token_urlsafe(32) + "\n")
            with contextlib.suppress(FileExistsError):  # a link, unlike a rename, lets the first of several workers win
                os.link(draft, self.admin_key_file)
            draft.unlink()
        return self.admin_key_file.read_text().strip()
