"""The layers of one classifier. Shapes: Q queries, each about one node."""

import torch
from torch import Tensor, nn

from model.config import NetworkConfig
from model.description import TaskSpec
from model.eie import EIE_WIDTH
from model.errors import FormatError
from model.events import Array
from model.inputs.layout import InputLayout
from model.precision import join
from model.state.view import View
from model.tasks.classes.calibration import Calibration
from model.tasks.classes.trees import Trees, tree_logits
from model.tasks.embedding import Standardise, Task

RAMPS = (-1.5, -0.5, 0.5, 1.5, 2.5)  # centres, in standard deviations; the inputs' long tails are on the high side
DROPOUT = 0.3


class ClassHead(nn.Module):
    """A linear model of the named inputs, plus a network that learns what it leaves. Rare classes need the first."""

    ramps: Tensor
    mean_embedding: Tensor  # of the training examples, which reasons are measured from

    def __init__(self, width: int, inputs: int, classes: int) -> None:
        super().__init__()
        hidden = 2 * width
        self.standardise = Standardise(inputs)
        self.linear = nn.Linear(inputs, classes)
        self.from_embedding = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width + EIE_WIDTH, hidden))
        self.from_inputs = nn.Linear(len(RAMPS) * inputs, hidden)
        self.mlp = nn.Sequential(nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(hidden, hidden // 2), nn.ReLU())
        self.out = nn.Linear(hidden // 2, classes, bias=False)
        nn.init.zeros_(self.out.weight)
        self.register_buffer("ramps", 2 * torch.tensor(RAMPS)[:, None])
        self.register_buffer("mean_embedding", torch.zeros(width + EIE_WIDTH))

    def network_parameters(self) -> list[nn.Parameter]:
        """All but those of the linear model, which is fitted apart."""
        layers = (self.from_embedding, self.from_inputs, self.mlp, self.out)
        return [parameter for layer in layers for parameter in layer.parameters()]

    def ramped(self, standardised: Tensor) -> Tensor:
        """A ramp for each stretch of an input's range lets the network learn thresholds, as trees do."""
        return (2 * standardised[:, None] - self.ramps).clamp(-1, 1).flatten(1)

    def forward(self, enhanced: Tensor, inputs: Tensor) -> Tensor:
        inputs = self.standardise(inputs)
        hidden = self.from_embedding(enhanced) + self.from_inputs(self.ramped(inputs))
        return self.linear(inputs) + self.out(self.mlp(hidden))


class ClassTask(Task):
    """One named classifier: a network over the node's embedding and named inputs, and trees over those inputs."""

    columns: Tensor  # where its class inputs lie in a view
    node_range: Tensor  # the lowest and the highest value that training saw of each input
    class_range: Tensor
    newcomer_logits: Tensor | None

    def __init__(self, spec: TaskSpec, config: NetworkConfig, layout: InputLayout, features: int, known: int) -> None:
        super().__init__(config, len(layout.node_inputs), features, known)
        self.spec, self.features = spec, features
        self.seen_column = list(layout.node_inputs).index("activity.seen")
        inputs = len(layout.node_inputs) + len(spec.inputs) + features if spec.inputs else 1
        self.head = ClassHead(config.width, inputs, len(spec.classes))
        self.trees: Trees | None = None
        self.calibration = Calibration(len(spec.classes))
        self.register_buffer("node_range", torch.zeros(2, len(layout.node_inputs)))
        self.register_buffer("class_range", torch.zeros(2, len(spec.inputs)))

        column_of = {name: column for column, name in enumerate(layout.class_inputs)}
        if unknown := set(spec.inputs) - column_of.keys():
            raise FormatError(f"this model reads the input {min(unknown)}, which this release lacks: upgrade cpdg")
        columns = torch.tensor([column_of[name] for name in spec.inputs], dtype=torch.long)
        self.register_buffer("columns", columns, persistent=False)
        newcomer_logits = torch.tensor(spec.newcomer_rates).log() if spec.newcomer_rates else None
        self.register_buffer("newcomer_logits", newcomer_logits, persistent=False)

    def fit_ranges(self, view: View) -> None:
        self.node_range = torch.stack(view.node_inputs[:, 0].aminmax(dim=0))
        self.class_range = torch.stack(view.class_inputs[:, self.columns].aminmax(dim=0))

    def clamped(self, view: View) -> View:
        """Pick this task's inputs, and clamp them to the range seen in training.

        Labels cover few of the states that a node can be in, and outside those the weights mean nothing.
        """
        class_inputs = view.class_inputs.index_select(1, self.columns).clamp(*self.class_range)
        return view._replace(node_inputs=view.node_inputs.clamp(*self.node_range), class_inputs=class_inputs)

    def head_inputs(self, clamped: View) -> Tensor:
        """The node's inputs, its class inputs and its newest event's features. With no class inputs, only "seen"."""
        if not self.spec.inputs:
            return clamped.node_inputs[:, :, self.seen_column]
        newest_features = clamped.states[:, 0, clamped.states.shape[2] - self.features :]
        return torch.cat([clamped.node_inputs[:, 0], clamped.class_inputs, newest_features], dim=1)

    def named_inputs(self, view: View) -> Array:
        """The same inputs, unclamped, for the trees."""
        picked = view._replace(class_inputs=view.class_inputs.index_select(1, self.columns))
        return self.head_inputs(picked).contiguous().cpu().numpy()

    def network_logits(self, view: View, fused: Tensor | None = None) -> Tensor:
        clamped = self.clamped(view)
        return self.head(join([*self.enhanced(clamped, fused)]), self.head_inputs(clamped))

    def tree_logits(self, view: View) -> Tensor:
        assert self.trees
        return torch.from_numpy(tree_logits(self.trees, self.named_inputs(view))).to(view.states.device)

    def computes_answer(self, view: View) -> Tensor:
        """False for a node in no event, which gets the newcomers' rates unless training saw such nodes: [Q, 1]."""
        return (view.node_inputs[:, :, self.seen_column] > 0) | (self.newcomer_logits is None)

    def forward(self, view: View, fused: Tensor | None = None) -> Tensor:
        """Calibrated logits: [Q, classes]."""
        return self.completed(view, self.network_logits(view, fused))

    def completed(self, view: View, logits: Tensor) -> Tensor:
        """The same, from the network's logits."""
        share = self.spec.tree_share
        logits = self.calibration(torch.lerp(logits, self.tree_logits(view), share) if share else logits)
        if self.newcomer_logits is None:
            return logits
        return torch.where(self.computes_answer(view), logits, self.newcomer_logits)
