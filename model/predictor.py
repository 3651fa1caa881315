"""A whole model: its description and its weights. Training changes one, and a GraphState answers with one."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from model.backbone.memory import Memory
from model.config import MAX_WINDOW, Config
from model.content.contents import Contents
from model.content.encoder import ContentEncoder
from model.description import ModelDescription, TaskSpec
from model.events import Array
from model.index import KeyIndex
from model.inputs.layout import InputLayout
from model.recording import Recordings
from model.state.table import Dynamics, Table
from model.state.view import View
from model.tasks.classes.head import ClassTask
from model.tasks.classes.reasons import Wording
from model.tasks.embedding import Enhanced
from model.tasks.links import LinkTask
from model.tasks.meetings import MeetingRates, exposures
from model.tasks.ranker import Ranker
from model.taste.fitted import NO_TASTE

HIGHEST_LOG_RATE = 20  # A meeting is then certain, and nothing overflows.


class Predictor(nn.Module):
    """One memory, with the link task and any number of classifiers over it."""

    nodes: Tensor  # the keys of the nodes that training saw, most frequent first
    destinations: Tensor  # a sample of those that were destinations

    def __init__(
        self, description: ModelDescription, nodes: Array, destinations: Array, vectors: int, encoder: ContentEncoder
    ) -> None:
        super().__init__()
        self.description, self.layout, self.known = (
            description,
            InputLayout(description.blocks, description.attributes),
            KeyIndex(nodes),
        )
        self.register_buffer("nodes", torch.from_numpy(nodes))
        self.register_buffer("destinations", torch.from_numpy(destinations))
        network, features = description.config.network, len(description.event_columns)
        self.memory = Memory(network, features, vectors)
        self.links = LinkTask(network, self.layout, features, len(nodes))
        self.ranker = Ranker(network.width, self.layout) if self.layout.ranker_inputs else None
        self.taste = NO_TASTE  # The ranker has a say only once there is one.
        self.meetings = MeetingRates(network.width, self.layout) if description.longest_window else None
        self.similarity_weights = np.zeros(0)  # empty until they are learned
        self.contents = Contents(encoder)  # Training fills it from the log. A model's file holds only the encoder.
        self.recordings: Recordings | None = None  # It has them once it is frozen.
        self.tasks = nn.ModuleDict()
        self._wordings: dict[str, Wording] = {}
        for spec in description.tasks.values():
            self.add_classifier(spec)

    @property
    def config(self) -> Config:
        return self.description.config

    @property
    def device(self) -> torch.device:
        return self.nodes.device

    def freeze(self) -> Self:
        """Promise that the weights are final, which makes lone queries several times faster."""
        self.recordings = Recordings()
        return self.requires_grad_(False)

    def describe(self, **facts: Any) -> None:
        """Record what training has found out about the model."""
        self.description = replace(self.description, **facts)

    def add_blocks(self, names: list[str]) -> None:
        """Give the model any of these blocks that it lacks. They must have only class inputs."""
        self.describe(blocks=list(dict.fromkeys([*self.description.blocks, *names])))
        self.layout = InputLayout(self.description.blocks, self.description.attributes)

    def add_meeting_rates(self, longest_window: int) -> MeetingRates:
        self.describe(longest_window=longest_window)
        torch.manual_seed(self.config.trainer.seed)
        self.meetings = MeetingRates(self.config.network.width, self.layout).to(self.device)
        return self.meetings

    def add_classifier(self, spec: TaskSpec) -> ClassTask:
        features = len(self.description.event_columns)
        task = ClassTask(spec, self.config.network, self.layout, features, len(self.nodes))
        self.tasks[module_name(spec.name)] = task.to(self.device).train(self.training)
        self.describe(tasks=self.description.tasks | {spec.name: spec})
        return task

    def describe_task(self, name: str, **facts: Any) -> None:
        task = self.classifier(name)
        task.spec = replace(task.spec, **facts)
        self.describe(tasks=self.description.tasks | {name: task.spec})

    def wording(self, name: str) -> Wording:
        """The words for the reasons of a trained classifier."""
        if name not in self._wordings:
            self._wordings[name] = Wording(self.description, self.layout, self.description.tasks[name])
        return self._wordings[name]

    def classifier(self, name: str) -> ClassTask:
        return self.tasks[module_name(name)]  # type: ignore[return-value]

    def table(self, window: int = MAX_WINDOW) -> Table:
        """An empty table, which takes up to `window` events in one step."""
        of_events = (self.description.clock, self.description.features, self.description.kinds)
        of_nodes = (self.known, self.taste, self.contents)
        memory, since = self.memory.for_steps(), self.description.memory_since
        return Table(Dynamics(memory, self.layout, *of_events, *of_nodes, since, self.device), window)

    def link(self, view: View, enhanced: Enhanced | None = None) -> Tensor:
        """The logit of each query's source meeting each of its candidates: [Q, N - 1]."""
        _, logits = self.link_with_hidden(view, enhanced)
        return logits

    def link_with_hidden(self, view: View, enhanced: Enhanced | None = None) -> tuple[Tensor, Tensor]:
        """The link head's last hidden layer, and the same logits."""
        hidden, logits = self.link_head(view, enhanced)
        if not view.ranker_inputs.shape[2] or (ranker := self.ranker) is None or not ranker.trust:
            return hidden, logits
        return hidden, torch.lerp(logits, ranker(ranker.inputs(view, hidden, logits)), ranker.trust)

    def meeting_probability(self, view: View, window: int) -> Tensor:
        """The probability that each query's source meets each of its candidates within so many microseconds."""
        assert self.meetings
        log_rates = self.meetings(MeetingRates.inputs(view, *self.link_with_hidden(view)))
        shares = torch.from_numpy(exposures(self.description.longest_window, np.array(window))).to(self.device)
        return -torch.expm1(-(log_rates.clamp(max=HIGHEST_LOG_RATE).exp() @ shares).double())

    def link_head(self, view: View, enhanced: Enhanced | None = None) -> tuple[Tensor, Tensor]:
        """The link head's last hidden layer and its logits, before the ranker has had its say."""
        parts = list(enhanced or self.links.enhanced(view))
        if self.config.network.vectors:
            parts.append(self.memory.vector(view.vectors.flatten()))
        return self.links.head(parts, view.pair_inputs)

    def copy(self) -> "Predictor":
        twin = copy.deepcopy(self)
        # A deep copy parts a GRU's weights, which cuDNN wants in one block and would warn of at every step.
        for module in twin.modules():
            if isinstance(module, nn.GRU):
                module.flatten_parameters()
        return twin


def module_name(task: str) -> str:
    """A ModuleDict refuses a key that is one of its own attributes, such as "items" or "training"."""
    return f"task:{task}"
