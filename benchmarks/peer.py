"""The peer: PyTorch Geometric's TGN, with the parts and settings that its own example uses, at our width."""

import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

from benchmarks.pyg import IdentityMessage, LastAggregator, LastNeighborLoader, TGNMemory, TransformerConv
from model.events import SECOND, Events

BATCH, WIDTH, NEIGHBOURS, HEADS = 200, 64, 10, 2


class PygTgn(nn.Module):
    def __init__(self, events: Events, device: str = "cpu", rate: float = 1e-3) -> None:
        super().__init__()
        torch.manual_seed(0)
        nodes, ends = np.unique(events.ends, return_inverse=True)
        self.src, self.dst = torch.from_numpy(ends.reshape(-1, 2).T.copy()).to(device)
        self.time = torch.from_numpy((events.time - events.time[0]) // SECOND).to(device)
        columns = list(events.numbers.values()) or [np.zeros(len(events))]
        self.features = torch.from_numpy(np.stack(columns, axis=1)).float().to(device)
        self.pool, size = self.dst.unique(), len(columns)

        self.memory = TGNMemory(len(nodes), size, WIDTH, WIDTH, IdentityMessage(size, WIDTH, WIDTH), LastAggregator())
        self.attention = TransformerConv(WIDTH, WIDTH // HEADS, heads=HEADS, dropout=0.1, edge_dim=size + WIDTH)
        self.left, self.right, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)
        self.to(device)
        self.recent = LastNeighborLoader(len(nodes), size=NEIGHBOURS, device=device)
        self.position = torch.empty(len(nodes), dtype=torch.long, device=device)
        self.optimiser = torch.optim.Adam(self.parameters(), lr=rate)

    def batches(self, start: int, end: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The logits of each batch's true and false links. Memory takes the batch in before they are yielded."""
        for first in range(start, end, BATCH):
            at = slice(first, min(first + BATCH, end))
            src, dst = self.src[at], self.dst[at]
            false = self.pool[torch.randint(len(self.pool), src.shape, device=src.device)]
            nodes, edges, event = self.recent(torch.cat([src, dst, false]).unique())
            self.position[nodes] = torch.arange(len(nodes), device=src.device)
            states, updated = self.memory(nodes)
            ages = self.memory.time_enc((updated[edges[0]] - self.time[event]).float())
            z = self.attention(states, edges, torch.cat([ages, self.features[event]], dim=1))
            true_logits, false_logits = (
                self.out((self.left(z[self.position[src]]) + self.right(z[self.position[other]])).relu())
                for other in (dst, false)
            )
            self.memory.update_state(src, dst, self.time[at], self.features[at])
            self.recent.insert(src, dst)
            yield true_logits, false_logits

    def epoch(self, end: int) -> float:
        """Train on the first `end` events, and return the seconds taken."""
        self.train()
        self.memory.reset_state()
        self.recent.reset_state()
        began = time.perf_counter()
        for true, false in self.batches(0, end):
            loss = F.softplus(-true).mean() + F.softplus(false).mean()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            self.memory.detach()
            float(loss.detach())
        return time.perf_counter() - began

    @torch.no_grad()
    def average_precision(self, start: int, end: int) -> float:
        """Pooled, on the events that follow those of the last epoch."""
        self.eval()
        true, false = (torch.cat(side).cpu().numpy().ravel() for side in zip(*self.batches(start, end), strict=True))
        return float(average_precision_score(np.arange(2 * len(true)) < len(true), np.concatenate([true, false])))
