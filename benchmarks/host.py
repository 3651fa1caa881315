"""Times what the host does for each event of pre-training, which is what limits a GPU."""

import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.skewed import skewed
from benchmarks.streams import real
from model.config import MAX_WINDOW, Config
from model.events import Events
from model.state.advance import advance
from model.state.sweeping import Swept
from model.training.links import Pretraining
from model.training.start import new_predictor


def microseconds(events: Events) -> tuple[float, float, float]:
    """For the sweep and the samplers with one lane and with two, and for the memory steps."""
    predictor = new_predictor(Config.of(batch_size=MAX_WINDOW // 2), events)
    objective, results = Pretraining(predictor, events, np.arange(len(events))), []
    for lanes in (1, 1, 2):  # The first loads code.
        objective.start_epoch(0)
        began = time.perf_counter()
        deque(objective.run_ahead(np.random.default_rng(0), lanes), 0)
        results.append(time.perf_counter() - began)

    objective.start_epoch(0)
    stepping = 0.0
    for _, _, swept in objective.run_ahead(np.random.default_rng(0), 1):
        began = time.perf_counter()
        advance(objective.table, Swept(swept.steps, swept.shown_steps, None))
        stepping += time.perf_counter() - began
    _, one, two = (1e6 * seconds / len(events) for seconds in results)
    return one, two, 1e6 * stepping / len(events)


def rows(data: Path) -> Iterator[list[object]]:
    logs = {name: real(data, name).in_time_order().events for name in ("wikipedia", "mooc", "mathoverflow")}
    logs["generated, 27% of events on one hub"] = skewed(400_000, 1000, skew=3.5)
    yield [
        "µs an event",
        "Sweep and samplers, one core",
        "Two cores",
        "Memory steps, one core",
        "Events a second at most",
    ]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, events in logs.items():
        one, two, memory = microseconds(events)
        yield [name, f"{one:.1f}", f"{two:.1f}", f"{memory:.1f}", f"{round(1e6 / memory, -3):,.0f}"]
    torch.set_num_threads(threads)
