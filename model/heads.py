"""The layers of each task: an embedding of its own, and a head that reads it."""

import torch
from torch import Tensor, nn

from model.backbone.embeddings import EMBEDDINGS
from model.backbone.messages import CONTEXT
from model.config import Config
from model.eie import EIE_WIDTH
from model.precision import join
from model.state.view import View
from model.traces.inputs import CLASS_INPUTS, NODE_INPUTS, PAIR_INPUTS

RAMPS = (-1.5, -0.5, 0.5, 1.5, 2.5)  # centres, in standard deviations; the traces' long tails are on the high side


class Standardise(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, sample: Tensor) -> None:
        sample = sample.flatten(0, -2)
        self.scale = 1 / (sample.std(0, correction=0) + 0.05).clamp(min=0.1)
        self.shift = -sample.mean(0) * self.scale

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.shift, inputs, self.scale)


class Encoder(nn.Module):
    """z of Eq. 1, for every node of a view: [Q * N, width]."""

    def __init__(self, config: Config, features: int) -> None:
        super().__init__()
        self.width, self.traces = config.width, config.traces
        self.embedding = EMBEDDINGS[config.parts[0]](config)
        if config.traces:
            self.standardise = Standardise(NODE_INPUTS)
            self.activity = nn.Linear(NODE_INPUTS, config.width)
            self.features = nn.Parameter(torch.zeros(features, config.width))

    def own(self, view: View) -> Tensor:
        """Memory, with the node's activity and its newest event's features added."""
        states = view.states.flatten(0, 1)
        if not self.traces:
            return states[:, : self.width]
        own = states[:, : self.width] + self.activity(self.standardise(view.node_inputs.flatten(0, 1)))
        return torch.addmm(own, states[:, -len(self.features) :], self.features) if len(self.features) else own

    def forward(self, view: View) -> Tensor:
        return self.embedding(self.own(view), view.edges.flatten(0, 1), view.tokens.flatten(0, 1))


class LinkHead(nn.Module):
    """Eq. 15, on the enhanced embeddings of Eq. 19. Shapes: Q sources, N - 1 candidates for each."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden = config.width, 2 * config.width
        self.traces = config.traces
        self.node = nn.Linear(width + EIE_WIDTH + (CONTEXT if config.vectors else 0), width)
        with torch.no_grad():  # pre-training has no EIE, and fine-tuning must start where it stopped
            self.node.weight[:, width : width + EIE_WIDTH] = 0
        self.source = nn.Linear(width, width)
        if config.traces:
            self.standardise = Standardise(PAIR_INPUTS)
        self.mlp = nn.Sequential(
            nn.Linear(3 * width + (PAIR_INPUTS if config.traces else 0), hidden),
            nn.ReLU(inplace=True),
            nn.Linear(hidden, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, 1),
        )

    def forward(self, nodes: list[Tensor], pair_inputs: Tensor) -> Tensor:
        """`nodes` are the parts of each node's embedding, each [Q * N, *]. Returns logits: [Q, N - 1]."""
        queries, candidates, _ = pair_inputs.shape
        hidden = self.node(join(nodes)).view(queries, candidates + 1, -1)
        src, dst = hidden.split([1, candidates], dim=1)
        parts = [src.relu().expand_as(dst), dst.relu(), self.source(src) * dst]
        if self.traces:
            parts.append(self.standardise(pair_inputs))
        return self.mlp(join(parts)).squeeze(2)


class ClassHead(nn.Module):
    """A linear model of the traces, plus a network that learns what it leaves. Rare classes need the first."""

    calibration: Tensor
    node_range: Tensor
    class_range: Tensor
    ramps: Tensor

    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__()
        self.features, self.traces, hidden = features, config.traces or config.label_inputs, 2 * config.width
        facts = NODE_INPUTS + CLASS_INPUTS + features if self.traces else 1
        self.standardise = Standardise(facts)
        self.linear = nn.Linear(facts, classes)
        self.embedded = nn.Sequential(nn.Dropout(0.3), nn.Linear(config.width + EIE_WIDTH, hidden))
        self.factual = nn.Linear(len(RAMPS) * facts, hidden)
        self.mlp = nn.Sequential(nn.ReLU(), nn.Dropout(0.3), nn.Linear(hidden, hidden // 2), nn.ReLU())
        self.out = nn.Linear(hidden // 2, classes, bias=False)
        nn.init.zeros_(self.out.weight)
        self.register_buffer("calibration", torch.stack([torch.ones(classes), torch.zeros(classes)]))
        self.register_buffer("ramps", 2 * torch.tensor(RAMPS)[:, None])
        self.register_buffer("node_range", torch.zeros(2, NODE_INPUTS))
        self.register_buffer("class_range", torch.zeros(2, CLASS_INPUTS))

    def note_ranges(self, view: View) -> None:
        self.node_range = torch.stack(view.node_inputs[:, 0].aminmax(dim=0))
        self.class_range = torch.stack(view.class_inputs.aminmax(dim=0))

    def within_ranges(self, view: View) -> View:
        """Labels cover few of the states that a node can be in, and outside them the weights mean nothing."""
        node_inputs, class_inputs = view.node_inputs.clamp(*self.node_range), view.class_inputs.clamp(*self.class_range)
        return view._replace(node_inputs=node_inputs, class_inputs=class_inputs)

    def facts(self, view: View) -> Tensor:
        if not self.traces:
            return view.node_inputs[:, 0, :1]
        newest = view.states[:, 0, view.states.shape[2] - self.features :]
        return torch.cat([view.node_inputs[:, 0], view.class_inputs, newest], dim=1)

    def forward(self, enhanced: Tensor, view: View) -> Tensor:
        """Logits: [Q, classes]."""
        facts = self.standardise(self.facts(view))
        # A ramp for each stretch of a fact's range lets the network learn thresholds, as trees do.
        ramped = (2 * facts[:, None] - self.ramps).clamp(-1, 1).flatten(1)
        logits = self.linear(facts) + self.out(self.mlp(self.embedded(enhanced) + self.factual(ramped)))
        return torch.addcmul(self.calibration[1], logits, self.calibration[0])
