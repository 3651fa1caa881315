"""A whole model: its weights, and what it learned of its log. Losses, the evaluator and the routes all call it."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from model.backbone.memory import Memory
from model.clock import Clock
from model.config import MAX_WINDOW, Config
from model.eie import EIE_WIDTH, Evolution
from model.events import Array, Events
from model.features import FeatureEncoder
from model.heads import ClassHead, Encoder, LinkHead
from model.precision import join
from model.state.index import KeyIndex
from model.state.stream import Stream
from model.state.table import Table
from model.state.view import View
from model.traces.activity import SEEN


@dataclass(frozen=True)
class Question:
    """What a classifier's probabilities answer."""

    text: str
    classes: list[str]
    reported: list[str]  # the classes whose known labels are inputs
    at_event: bool  # it learned from nodes just after their events, so it must not be shown the silence since
    through: int  # the time of the newest example that it learned from
    labels_wait: bool = True  # A label that does not say when it became known is an input only after label_delay.
    learned_sources: bool = True  # Its examples included nodes that had been a source,
    learned_destinations: bool = True  # and nodes that had only been a destination.
    newcomer: list[float] | None = None  # the probabilities for a node in no event, unless it learned from such nodes


class Task(nn.Module):
    """A task's own embedding and EIE layers over the shared memory."""

    evolved: Tensor  # MLP(EI) of each known node, which is constant once training is over

    def __init__(self, config: Config, features: int, known: int) -> None:
        super().__init__()
        self.encoder = Encoder(config, features)
        self.evolution = None if config.eie == "none" else Evolution(config.eie, config.width)
        self.register_buffer("evolved", torch.zeros(1 + known, EIE_WIDTH))

    def forward(self, view: View, fused: Tensor | None) -> list[Tensor]:
        """The two halves of Eq. 19. Training passes in each node's EI, to get gradients."""
        if fused is None or self.evolution is None:
            return [self.encoder(view), torch.embedding(self.evolved, view.known.flatten())]
        return [self.encoder(view), self.evolution(fused)]


class Predictor(nn.Module):
    nodes: Tensor  # keys of the known nodes, most frequent first
    destinations: Tensor  # a sample of those that were destinations
    newcomer_logits: Tensor | None

    def __init__(
        self, config: Config, clock: Clock, features: FeatureEncoder, nodes: Array, destinations: Array, vectors: int
    ) -> None:
        super().__init__()
        self.config, self.clock, self.features, self.known = config, clock, features, KeyIndex(nodes)
        self.register_buffer("nodes", torch.from_numpy(nodes))
        self.register_buffer("destinations", torch.from_numpy(destinations))
        self.embedding_size = config.width + EIE_WIDTH
        self.columns = len(features.columns)
        self.memory = Memory(config, self.columns, vectors)
        self.links = Task(config, self.columns, len(nodes))
        self.link_head = LinkHead(config)
        self.question: Question | None = None
        self.no_classifier = ""  # why, when there is no question
        self.no_links = ""  # why, when the link stage was left out
        self.two_sided: bool | None = None  # whether no node was both a source and a destination, if that is known

    def add_classifier(self, question: Question) -> None:
        self.question = question
        self.classes = Task(self.config, self.columns, len(self.nodes)).to(self.nodes.device)
        self.class_head = ClassHead(self.config, self.columns, len(question.classes)).to(self.nodes.device)
        logits = torch.tensor(question.newcomer, device=self.nodes.device).log() if question.newcomer else None
        self.register_buffer("newcomer_logits", logits, persistent=False)

    def copy(self) -> "Predictor":
        """A deep copy parts a GRU's weights, which cuDNN wants in one block and would warn of at every step."""
        twin = copy.deepcopy(self)
        for module in twin.modules():
            if isinstance(module, nn.GRU):
                module.flatten_parameters()
        return twin

    def table(self, window: int = MAX_WINDOW) -> Table:
        return Table(self.known, self.memory.size, self.nodes.device, window)

    def stream(self, table: Table, events: Events) -> Stream:
        return Stream(table.admit(events.ends), np.ascontiguousarray(events.time), self.features.encode(events))

    def embed(self, view: View) -> Tensor:
        """Eq. 19, for the link task: [Q * N, width + EIE_WIDTH]."""
        return torch.cat(self.links(view, None), dim=1)

    def link(self, view: View, enhanced: list[Tensor] | None = None) -> Tensor:
        """Logits of each query's source meeting each of its candidates: [Q, N - 1]."""
        parts = enhanced or self.links(view, None)
        if self.config.vectors:
            parts = [*parts, self.memory.vector(view.vectors.flatten())]
        return self.link_head(parts, view.pair_inputs)

    def classify(self, view: View, fused: Tensor | None = None) -> Tensor:
        """Logits of each query's one node: [Q, classes]."""
        clamped = self.class_head.within_ranges(view)
        logits = self.class_head(join(self.classes(clamped, fused)), clamped)
        if self.newcomer_logits is None:
            return logits
        return torch.where(view.node_inputs[:, :, SEEN] > 0, logits, self.newcomer_logits)


@dataclass(frozen=True)
class Taught:
    predictor: Predictor
    through: int  # the time of the newest event that it learned from
