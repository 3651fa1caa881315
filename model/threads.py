"""Spreads the work that comes before each step over the host's cores. Results never depend on their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import torch

MOST_LANES = 6
AHEAD = 2  # items in each lane


def lane_count(device: torch.device) -> int:
    """How many threads the sweep gets, and the samplers too. Without a GPU, the network needs the cores."""
    return min(max(torch.get_num_threads() // 2, 1), MOST_LANES) if device.type == "cuda" else 1


def in_lanes[T, R](lanes: Sequence[Callable[[T], R]], items: Iterable[T]) -> Iterator[R]:
    """Deal the items out to these functions in turn, and yield the results in order.

    Each function has a thread of its own, unless it is the only one.
    """
    if len(lanes) == 1:
        yield from map(lanes[0], items)
        return
    with ExitStack() as stack:
        threads = [(stack.enter_context(ThreadPoolExecutor(1)), lane) for lane in lanes]
        coming: deque[Future[R]] = deque()
        for (thread, lane), item in zip(cycle(threads), items):
            coming.append(thread.submit(lane, item))
            if len(coming) >= AHEAD * len(lanes):
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def prefetched[T](items: Iterator[T], between: Callable[[], object] = lambda: None) -> Iterator[T]:
    """Make each item on a core of its own, while the caller works on the one before.

    `between` runs while neither is at work, which keeps the outcome free of races.
    """
    threads = torch.get_num_threads()
    helper_threads = max(1, threads // 4)
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(helper_threads,)) as helper:
            coming = helper.submit(next, items, None)
            torch.set_num_threads(max(1, threads - helper_threads))
            while (item := coming.result()) is not None:
                between()
                coming = helper.submit(next, items, None)
                yield item
    finally:
        torch.set_num_threads(threads)
