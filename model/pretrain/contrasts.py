"""The temporal and structural contrasts of section IV-B."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model.config import PretrainConfig
from model.events import Array
from model.pretrain.adjacency import index_events
from model.pretrain.readouts import Bags, bags_of, readout
from model.pretrain.samplers import CHRONOLOGICAL, NEWEST, REVERSE, Subgraphs, sample_subgraphs
from model.state.stream import Stream
from model.uploads import upload


class Samples(NamedTuple):
    """The subgraphs around a batch's sources. The anchors are the sources that have a history, and only they count."""

    is_anchor: Array
    recent: Subgraphs | None  # the temporal positive, TP
    agelong: Subgraphs | None  # the temporal negative, TN
    own: Subgraphs | None  # the structural positive, SP
    others: Array  # for each anchor, an anchor that is another node, whose SP is its SN; or itself, if there is none


class Drawn(NamedTuple):
    """The same on the device. Shapes: C contrasts, Q sources."""

    recent: Bags | None
    agelong: Bags | None
    own: Bags | None
    others: Tensor
    weights: Tensor  # [C, Q] each triplet's share of the loss


class Pooled(NamedTuple):
    readouts: Tensor | None  # [C, 2, Q, width]: each contrast's positive and negative
    weights: Tensor


class Contrasts:
    """Samples subgraphs around the sources of some events, pools their memory, and gives the triplet losses."""

    def __init__(self, config: PretrainConfig, width: int, stream: Stream, rows: int) -> None:
        self.config, self.width, self.stream = config, width, stream
        self.adjacency = index_events(stream.ends, stream.time, rows)

    def sample(self, events: Array, random: np.random.Generator) -> Samples:
        config = self.config
        roots, earlier, times = self.stream.ends[events, 0], self.adjacency.earlier[events], self.stream.time[events]
        anchors, others = np.flatnonzero(earlier), np.arange(len(events))
        others[anchors] = anchors[other_nodes(roots[anchors], random)]

        def subgraphs(wanted: bool, rule: int, width: int) -> Subgraphs | None:
            if not wanted:
                return None
            seed = int(random.integers(2**63))
            return sample_subgraphs(self.adjacency, roots, earlier, times, rule, width, config.hops, config.tau, seed)

        return Samples(
            earlier > 0,
            subgraphs(config.temporal_contrast, CHRONOLOGICAL, config.eta),
            subgraphs(config.temporal_contrast, REVERSE, config.eta),
            subgraphs(config.structural_contrast, NEWEST, config.epsilon),
            others,
        )

    def draw(self, samples: Samples, device: torch.device) -> Drawn:
        config, (is_anchor, recent, agelong, own, others) = self.config, samples
        shares = [(1 - config.beta) * is_anchor] if recent else []
        shares += [config.beta * (others != np.arange(len(others)))] if own else []
        weights = np.array(shares, np.float32) / np.float32(max(is_anchor.sum(), 1))
        recent_bags, agelong_bags, own_bags = (
            bags_of(subgraphs, config.readout, device) if subgraphs else None for subgraphs in (recent, agelong, own)
        )
        return Drawn(recent_bags, agelong_bags, own_bags, upload(others, device), upload(weights, device))

    def pool(self, states: Tensor, drawn: Drawn) -> Pooled:
        """Read the subgraphs out of the table's states, which are by row."""
        kind, readouts = self.config.readout, []
        if not len(drawn.others):
            return Pooled(None, drawn.weights)
        if drawn.recent and drawn.agelong:
            readouts += [readout(states, drawn.recent, kind), readout(states, drawn.agelong, kind)]
        if drawn.own:
            own = readout(states, drawn.own, kind)
            readouts += [own, own.index_select(0, drawn.others)]
        pairs = torch.stack(readouts).unflatten(0, (-1, 2))[..., : self.width] if readouts else None
        return Pooled(pairs, drawn.weights)

    def loss(self, sources: Tensor, pooled: Pooled) -> Tensor | float:
        """(1 - β) L_η + β L_ε of Eq. 17, from the embeddings of the batch's sources. Each L is Eq. 11 or 14."""
        if pooled.readouts is None:
            return 0.0
        near, far = torch.linalg.vector_norm(sources.float() - pooled.readouts, dim=3).unbind(1)
        return ((near - far + self.config.margin).relu() * pooled.weights).sum()


def other_nodes(roots: Array, random: np.random.Generator) -> Array:
    """For each root, the position of a random root that is a different node; its own, when all are one node."""
    order = np.argsort(roots, kind="stable")
    first, end = np.searchsorted(roots[order], roots, "left"), np.searchsorted(roots[order], roots, "right")
    choices = len(roots) - (end - first)
    if not choices.any():
        return np.arange(len(roots))
    return order[(end + random.integers(choices)) % len(roots)]
