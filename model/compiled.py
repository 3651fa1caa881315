"""The one way in which this package compiles a function with Numba."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import xxhash
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

Struct = Any  # one element of a structured array, whose fields Numba exposes as attributes

OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def _cache_folder() -> str:
    """Numba notices a change in a function's own file but not in its callees', so the folder is named for those."""
    root = Path(__file__).parent
    others = (
        "backbone/edges",
        "clock",
        "compiled",
        "config",
        "content/tables",
        "index",
        "kinds",
        "state/reading",
        "taste/tables",
    )
    callees = [*root.glob("inputs/*.py"), *(root / f"{name}.py" for name in others)]
    digest = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(callees)))
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cpdg", digest))


numba.config.CACHE_DIR = _cache_folder()  # type: ignore[attr-defined]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function on first use, and keep the result on disk. A call releases the GIL."""
    return cast(F, numba.njit(nogil=True, **OPTIONS)(function))


def exclusive[F: Callable[..., Any]](function: F) -> F:
    """A kernel that keeps the GIL, so that threads can share its working memory."""
    return cast(F, numba.njit(**OPTIONS)(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A kernel that becomes part of its callers. Passing many arrays in a real call costs more than a small body."""
    return cast(F, numba.njit(inline="always", **OPTIONS)(function))


@functools.cache  # It also keeps the compiled code alive.
def as_c_function(function: Callable[..., None], *argument_types: Any) -> Any:
    """Compile a function for these Numba types, so that a kernel can `call` its `address`."""
    return numba.cfunc(numba.void(*argument_types), **OPTIONS)(function)


def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [builder.extract_value(values[1], at) for at in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), given)
        return context.get_dummy_value()

    return numba.void(address, arguments), generate


# In a kernel, call(address, arguments) calls a function that `as_c_function` made. No types are checked.
call = cast(Callable[[int, tuple[Any, ...]], None], intrinsic(_call))

# In a kernel, this gives the place of the lowest bit that is set.
lowest_bit = cast(Callable[[int], int], trailing_zeros)
