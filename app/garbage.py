"""Keeps Python's cycle collector out of the way."""

import atexit
import gc
import sys


def collect_rarely() -> None:
    """Imports and batches of events make many objects and few cycles. It also skips the walk of them all at exit."""
    gc.set_threshold(50_000, 20, 100)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch's optimisers import it, and it would list its objects as leaks.
        gc.freeze()
