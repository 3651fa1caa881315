"""Writes a benchmark's table into its place in the docs."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

DOCS = Path(__file__).parent.parent / "docs"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"


def spread(values: Sequence[float], digits: int = 2, scale: float = 100) -> str:
    """The mean and the standard deviation."""
    deviation = f" ± {scale * np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{scale * np.mean(values):.{digits}f}{deviation}"


def publish(page: str, name: str, rows: Iterable[Sequence[object]], command: str, seconds: float, write: bool) -> None:
    """The first row is the heading. The page marks the place with <!-- name --> and <!-- end -->."""
    heading, *body = ([str(cell) for cell in row] for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body)]
    text = "\n".join([*lines, "", f"`python -m benchmarks.{command}` took {seconds / 60:.1f} minutes on {hardware()}."])
    print(text, end="\n\n", flush=True)
    if write:
        place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.S)
        content, found = place.subn(lambda match: f"{match[1]}{text}\n{match[2]}", (DOCS / page).read_text())
        assert found == 1, f"{page} has no place for {name}"
        (DOCS / page).write_text(content)
