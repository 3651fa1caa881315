"""Results on standard output, and progress on standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

LINE_SECONDS = 5


def report(result: Mapping[str, Any], as_json: bool, lines: Iterable[str]) -> None:
    print(json.dumps(result) if as_json else "\n".join(map(harmless, lines)))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def harmless(text: str) -> str:
    """Ids and labels must not be able to steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Takes what is being done, then after a comma any detail, and the share done. A bar at a terminal; else lines."""
    if sys.stderr.isatty():
        columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=1.001)
            yield lambda text, done: bar.update(task, description=harmless(text), completed=done)
        return
    stage, shown = "", 0.0

    def show(text: str, done: float) -> None:
        nonlocal stage, shown
        if text.partition(",")[0] != stage or time.monotonic() > shown + LINE_SECONDS:
            stage, shown = text.partition(",")[0], time.monotonic()
            print(harmless(text) + (f" ({done:.0%})" if done else ""), file=sys.stderr, flush=True)

    yield show


def training_step(step: Mapping[str, Any]) -> tuple[str, float]:
    if step["loss"] is None:
        return step["stage"], step["done"]
    return (
        f"{step['stage']}, epoch {step['epoch']} of {step['epochs']}, loss {step['loss']:.3f}, "
        f"{step['seconds_left']:.0f} s left",
        step["done"],
    )
