"""Working folders that hold users' data. A later run clears any that a killed process left behind."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

MARK = "cpdg-scratch"  # A folder is cleared only if it holds this file, and no living process has it locked.
LINKS = "scratch"  # This folder, in the data folder, has a link to each that lies outside the temporary folder.


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if another has it. The system lets go of the lock however the process ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove(folder: Path) -> None:
    """The mark goes last, so that a removal which is cut short is finished later."""
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        elif child.name != MARK:
            child.unlink()
    shutil.rmtree(folder)


@contextlib.contextmanager
def scratch_folder(prefix: str = "cpdg-", suffix: str = "", parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(suffix, prefix, parent))
    with _locked(folder):
        try:
            (folder / MARK).touch()
            yield folder
        finally:
            _remove(folder)


@contextlib.contextmanager
def scratch_beside(target: Path, home: Path) -> Iterator[Path]:
    """On the target's file system, so that what is made in it can be renamed into place."""
    target = target.resolve()
    with scratch_folder(f"{target.name}.", ".incomplete", target.parent) as folder:
        (home / LINKS).mkdir(exist_ok=True)
        (link := home / LINKS / folder.name).symlink_to(folder)
        yield folder
    link.unlink(missing_ok=True)


def clear_abandoned(home: Path | None = None) -> None:
    links = list((home / LINKS).glob("*")) if home else []
    for folder in [*Path(tempfile.gettempdir()).glob("cpdg-*"), *(link.resolve() for link in links)]:
        with contextlib.suppress(OSError):  # It is in use, is another user's, or has just been cleared.
            if (folder / MARK).exists() and not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with _locked(folder):
                    _remove(folder)
    for link in links:
        if not link.exists():
            link.unlink(missing_ok=True)
