"""The one way in which this package compiles a function with Numba."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

F = TypeVar("F", bound=Callable[..., Any])

Struct = Any  # one element of a structured array, whose fields Numba exposes as attributes


def _cache_folder() -> str:
    # Numba notices a change in a function's own file but not in its callees', so key the cache by theirs.
    root = Path(__file__).parent
    shared = [*root.glob("traces/*.py"), *(root / f"{name}.py" for name in ("clock", "compiled", "state/index"))]
    digest = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(shared)))
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cpdg", digest))


numba.config.CACHE_DIR = _cache_folder()  # type: ignore[attr-defined]


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. The call releases the GIL."""
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
    return cast(F, numba.njit(cache=True, nogil=True, **options)(function))
