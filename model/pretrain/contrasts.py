"""The temporal and structural contrasts of section IV-B."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from model.config import PretrainConfig
from model.events import Array
from model.pretrain.adjacency import index_events
from model.pretrain.samplers import CHRONOLOGICAL, NEWEST, REVERSE, Subgraphs, sample_subgraphs
from model.state.stream import Stream


class Samples(NamedTuple):
    """The subgraphs of a batch's anchors, which are its sources that have a history."""

    anchors: Array  # positions in the batch
    recent: Subgraphs | None  # the temporal positive, TP
    agelong: Subgraphs | None  # the temporal negative, TN
    own: Subgraphs | None  # the structural positive, SP
    others: Array  # for each anchor, an anchor that is another node, whose SP is its SN; or itself, if there is none


class Pooled(NamedTuple):
    anchors: Tensor
    pairs: list[tuple[float, Tensor, Tensor]]  # each contrast's share, and its positive and negative readouts


class Contrasts:
    """Samples subgraphs around the sources of some events, pools their memory, and gives the triplet losses."""

    def __init__(self, config: PretrainConfig, width: int, stream: Stream, rows: int) -> None:
        self.config, self.width, self.stream = config, width, stream
        self.adjacency = index_events(stream.ends, stream.time, rows)

    def sample(self, events: Array, random: np.random.Generator) -> Samples:
        config = self.config
        anchors = np.flatnonzero(self.adjacency.earlier[events])
        events = events[anchors]
        roots, earlier, times = self.stream.ends[events, 0], self.adjacency.earlier[events], self.stream.time[events]

        def subgraphs(wanted: bool, rule: int, width: int) -> Subgraphs | None:
            if not wanted:
                return None
            seed = int(random.integers(2**63))
            return sample_subgraphs(self.adjacency, roots, earlier, times, rule, width, config.hops, config.tau, seed)

        return Samples(
            anchors,
            subgraphs(config.temporal_contrast, CHRONOLOGICAL, config.eta),
            subgraphs(config.temporal_contrast, REVERSE, config.eta),
            subgraphs(config.structural_contrast, NEWEST, config.epsilon),
            other_nodes(roots, random),
        )

    def pool(self, states: Tensor, samples: Samples) -> Pooled:
        """Read the subgraphs out of the table's states, which are by row."""
        config, pairs = self.config, []

        def pooled(subgraphs: Subgraphs) -> Tensor:
            return readout(states, subgraphs, config.readout)[:, : self.width]

        if len(samples.anchors) and samples.recent and samples.agelong:
            pairs.append((1 - config.beta, pooled(samples.recent), pooled(samples.agelong)))
        has_other_nodes = len(samples.anchors) and samples.others[0] != 0
        if has_other_nodes and samples.own:
            own = pooled(samples.own)
            pairs.append((config.beta, own, own[torch.from_numpy(samples.others).to(states.device)]))
        return Pooled(torch.from_numpy(samples.anchors).to(states.device), pairs)

    def loss(self, sources: Tensor, pooled: Pooled) -> Tensor | float:
        """(1 - β) L_η + β L_ε of Eq. 17, from the embeddings of the batch's sources."""
        anchors, margin = sources[pooled.anchors].float(), self.config.margin
        return sum(share * triplet(anchors, near, far, margin).mean() for share, near, far in pooled.pairs)


def other_nodes(roots: Array, random: np.random.Generator) -> Array:
    """For each root, the position of a random root that is a different node; its own, when all are one node."""
    order = np.argsort(roots, kind="stable")
    first, end = np.searchsorted(roots[order], roots, "left"), np.searchsorted(roots[order], roots, "right")
    choices = len(roots) - (end - first)
    if not choices.any():
        return np.arange(len(roots))
    return order[(end + random.integers(choices)) % len(roots)]


def readout(states: Tensor, subgraphs: Subgraphs, kind: str) -> Tensor:
    """Eq. 9. `weighted` is a mean in which the root and each hop have equal shares."""
    ends = subgraphs.hop_ends
    nodes = torch.from_numpy(subgraphs.nodes).to(states.device)
    offsets = torch.from_numpy(ends[:, 0] - 1).to(states.device)
    if kind == "min":
        rows, nodes = nodes.unique(return_inverse=True)
        return -F.embedding_bag(nodes, -states[rows], offsets, mode="max")
    if kind == "max":
        return F.embedding_bag(nodes, states, offsets, mode="max")
    sizes = np.diff(ends.ravel(), prepend=0).reshape(ends.shape)
    if kind == "mean":  # a sum has a faster path in torch
        totals = torch.from_numpy(sizes.sum(1, keepdims=True)).to(states.device)
        return F.embedding_bag(nodes, states, offsets, mode="sum") / totals
    shares = 1 / (sizes.clip(1) * np.count_nonzero(sizes, axis=1, keepdims=True))
    weights = torch.from_numpy(np.repeat(shares.ravel().astype(np.float32), sizes.ravel())).to(states.device)
    return F.embedding_bag(nodes, states, offsets, mode="sum", per_sample_weights=weights)


def triplet(anchors: Tensor, positive: Tensor, negative: Tensor, margin: float) -> Tensor:
    """Eq. 11 and 14, for each anchor."""
    return (F.pairwise_distance(anchors, positive) - F.pairwise_distance(anchors, negative) + margin).relu()
