"""The L memory checkpoints that EIE reads."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.events import Array, Events
from model.predictor import Predictor
from model.state.replay import apply
from model.state.table import Table
from model.tasks.embedding import Task
from model.uploads import upload, zeros_on

CHUNK = 1024


class Checkpoints(NamedTuple):
    """Copies of the known nodes' memory, oldest first."""

    memory: Tensor  # [L, 1 + known nodes, width], zero for a node not yet seen
    time: Array  # of the newest event behind each

    def fused(self, task: Task, known: Tensor, taken: Tensor | None = None) -> Tensor | None:
        """EI for these rows of the per-node tables, from the first `taken` checkpoints or from all."""
        if task.evolution is None or not len(self.time):
            return None
        taken = torch.full_like(known, len(self.time)) if taken is None else taken
        return task.evolution.fuse(self.memory.index_select(1, known), taken)

    @torch.no_grad()
    def all_fused(self, task: Task) -> Tensor | None:
        """EI for every known node."""
        rows = torch.arange(len(task.evolved), device=task.evolved.device).split(CHUNK)
        parts = [part for known in rows if (part := self.fused(task, known)) is not None]
        return torch.cat(parts) if parts else None

    @torch.no_grad()
    def freeze(self, task: Task) -> None:
        """Store each node's MLP(EI) in the task, which then needs no checkpoints."""
        if task.evolution is not None and (fused := self.all_fused(task)) is not None:
            task.evolved.copy_(task.evolution(fused))

    def renumbered(self, source: Predictor, target: Predictor) -> "Checkpoints":
        """The same checkpoints, by the rows of another model's known nodes."""
        rows = np.append(0, source.known.find(target.nodes.cpu().numpy()))
        return Checkpoints(self.memory[:, torch.from_numpy(rows).to(self.memory.device)], self.time)


NO_CHECKPOINTS = Checkpoints(torch.zeros(0, 0, 0), np.zeros(0, np.int64))


def take_checkpoint(predictor: Predictor, table: Table) -> Tensor:
    rows = np.append(0, table.index.find(predictor.nodes.cpu().numpy()))
    return upload(table.memory_of(rows), predictor.device)[:, : predictor.memory.width].half()


def checkpoints_along(predictor: Predictor, events: Events, table: Table | None = None) -> Checkpoints:
    """Take checkpoints evenly spaced along these events, under the present weights. They follow those in `table`."""
    count, table = predictor.config.pretrain.checkpoints, predictor.table() if table is None else table
    memory = zeros_on(predictor.device, (count, 1 + len(predictor.nodes), predictor.memory.width), torch.half)
    stream, bounds = table.stream(events), np.ceil(np.linspace(0, len(events), count + 1)).astype(int)
    for at, (start, end) in enumerate(itertools.pairwise(bounds)):
        apply(table, stream.cut(slice(start, end)))
        memory[at] = take_checkpoint(predictor, table)
    return Checkpoints(memory, events.time[bounds[1:] - 1])
