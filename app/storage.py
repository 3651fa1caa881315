"""Model files and snapshots, in a folder or at any fsspec URL. The database says which of them count."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from upath import UPath

from app.errors import UnavailableError
from app.settings import Settings
from model.archive import unpack
from model.errors import DamagedError
lazy from model.inference import GraphState

RECORDS_A_PART = 20_000
# botocore would otherwise wait a minute for each of many tries, and hold up recovery long after S3 is back.
S3_OPTIONS = {"config_kwargs": {"connect_timeout": 3, "read_timeout": 15, "retries": {"max_attempts": 1}}}


def _public(text: object) -> str:
    """Errors reach the probes, which need no key, so a URL's credentials must not be in them."""
    return re.sub(r"//\S*@", "//", str(text))


class Snapshot(NamedTuple):
    """A version's state after the log's entries up to `offset`."""

    offset: int
    erasures: int  # how many the log had seen
    parts: int
    nonce: str

    @property
    def name(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def named(cls, name: str) -> Self:
        offset, erasures, parts, nonce = name.split("-")
        return cls(int(offset), int(erasures), int(parts), nonce)


class Storage:
    def __init__(self, root: UPath) -> None:
        self.root = root

    @classmethod
    def of(cls, settings: Settings) -> Self:
        url = settings.models_url
        options: dict[str, Any] = S3_OPTIONS if url and url.startswith("s3:") else {}
        return cls(UPath(url or settings.folder() / "models", **options))

    @property
    def is_local(self) -> bool:
        return self.root.protocol in ("", "file")

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Each fsspec backend has errors of its own. All but a missing file mean that the store cannot be used now."""
        try:
            yield
        except Exception as error:
            if self.is_local or isinstance(error, FileNotFoundError):
                raise
            raise UnavailableError(
                f"the model files cannot be reached ({_public(error)}): "
                "check the store at CPDG_MODELS_URL, and its credentials"
            ) from error

    def write(self, path: UPath, data: bytes) -> None:
        """Whole or not at all, and on disk before the database is told of it."""
        if not self.is_local:
            with self._reaching():
                path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
        with open(draft.path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft.path, path.path)

    def read[T](self, path: UPath, load: Callable[[bytes], T]) -> T:
        """Raises DamagedError, with the file's name, if it is missing or `load` finds it damaged."""
        try:
            with self._reaching():
                data = path.read_bytes()
            return load(data)
        except FileNotFoundError:
            raise DamagedError(f"{_public(path)} is missing") from None
        except DamagedError as error:
            raise DamagedError(f"{_public(path)} is damaged: {error}") from None

    def read_checked(self, path: UPath) -> bytes:
        """The file's bytes, once they are known to be sound."""

        def checked(data: bytes) -> bytes:
            unpack(data)
            return data

        return self.read(path, checked)

    def remove(self, folder: UPath) -> None:
        with contextlib.suppress(FileNotFoundError), self._reaching():
            folder.fs.rm(folder.path, recursive=True)

    def children(self, folder: UPath) -> list[UPath]:
        with self._reaching():
            folder.fs.invalidate_cache()
            return list(folder.iterdir()) if folder.is_dir() else []

    def model_file(self, version: str, *, pretrained: bool = False) -> UPath:
        return self.root / version / ("pretrained.safetensors" if pretrained else "model.safetensors")

    def load_model[T](self, version: str, load: Callable[[bytes], T], *, pretrained: bool = False) -> T:
        try:
            return self.read(self.model_file(version, pretrained=pretrained), load)
        except DamagedError as error:
            remedy = "train in full" if pretrained else "activate another version, or run `cpdg train`"
            raise DamagedError(f"{error}. Put it back from a backup, or {remedy}") from None

    def version_folders(self) -> dict[str, UPath]:
        return {folder.name: folder for folder in self.children(self.root) if re.fullmatch(r"(v|base)\d+", folder.name)}

    def job_folder(self, number: int) -> UPath:
        return self.root / "jobs" / str(number)

    def snapshots(self, version: str) -> UPath:
        return self.root / version / "snapshots"

    def _parts(self, version: str, snapshot: Snapshot) -> list[UPath]:
        return [self.snapshots(version) / snapshot.name / f"{part}.safetensors" for part in range(snapshot.parts)]

    def save_snapshot(self, version: str, graph: GraphState, offset: int, erasures: int) -> Snapshot:
        keys = graph.keys()
        starts = range(0, len(keys), RECORDS_A_PART)
        snapshot = Snapshot(offset, erasures, len(starts), os.urandom(4).hex())
        for file, start in zip(self._parts(version, snapshot), starts, strict=True):
            self.write(file, graph.dump_snapshot(keys[start : start + RECORDS_A_PART]))
        return snapshot

    def load_snapshot(self, version: str, snapshot: Snapshot, graph: GraphState) -> None:
        if snapshot.parts > 1:
            graph.reserve((snapshot.parts + 1) * RECORDS_A_PART)
        for file in self._parts(version, snapshot):
            self.read(file, graph.load_snapshot)

    def copy_snapshot(self, version: str, name: str, target: Storage) -> bool:
        """False if it is damaged, or a newer one has replaced it meanwhile. State can be made again from the log."""
        snapshot = Snapshot.named(name)
        try:
            for ours, theirs in zip(self._parts(version, snapshot), target._parts(version, snapshot), strict=True):
                target.write(theirs, self.read_checked(ours))
        except DamagedError:
            target.remove(target.snapshots(version) / name)
            return False
        return True

    def drop_snapshots(self, version: str, before: tuple[int, int]) -> None:
        """Remove those from before this (erasures, offset)."""
        for folder in self.children(self.snapshots(version)):
            if re.fullmatch(r"\d+-\d+-\d+-\w+", folder.name):
                snapshot = Snapshot.named(folder.name)
                if (snapshot.erasures, snapshot.offset) < before:
                    self.remove(folder)
