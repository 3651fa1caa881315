"""Every training setting, with its default and its limits, in groups.

Users give settings by their own names and never name a group. Those of a classifier stand under `tasks.NAME`, or at
the top level for the task `default`.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from model.errors import TrainingError
from model.events import DAY, DEFAULT_TASK, SECOND, Array
from model.kinds import MOST_KINDS

MAX_WINDOW = 8192
MAX_SUBGRAPH = 2000
MAX_NEIGHBOURS = 16
TASK_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
TASK_NAME_RULE = "a task's name has up to 64 letters, digits, hyphens and underscores"


class Backbone(NamedTuple):
    """A row of the paper's Table III."""

    embedding: str
    message: str
    cell: str


BACKBONES = {
    "tgn": Backbone(embedding="attention", message="identity", cell="gru"),
    "jodie": Backbone(embedding="time", message="identity", cell="rnn"),
    "dyrep": Backbone(embedding="identity", message="attention", cell="rnn"),
}

# These settings shape the pre-trained weights, so fine-tuning cannot change them.
ENCODER_SETTINGS = ("backbone", "message", "aggregator", "cell", "width", "heads", "traces", "vectors")


def setting[T](default: T, description: str, low: float | None = None, high: float | None = None) -> T:
    limits = {} if low is None else {"ge": low, "le": high}
    return field(default=default, metadata={"description": description, **limits})


def names(description: str) -> list[str]:
    """A setting that lists names, and is empty by default."""
    return field(default_factory=list, metadata={"description": description})


class _Group:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class NetworkConfig(_Group):
    """The shape of the network."""

    backbone: Literal["tgn", "jodie", "dyrep"] = setting("tgn", "The encoder (Table III)")
    message: Literal["auto", "identity", "mlp", "attention"] = setting("auto", "Eq. 2; auto follows the backbone")
    aggregator: Literal["none", "last", "mean"] = setting("none", "Eq. 3; none applies each message at once")
    interval: float = setting(0.0, "Seconds that an aggregator spans; 0 takes it from the data", 0, 1e9)
    cell: Literal["auto", "rnn", "gru", "lstm"] = setting("auto", "Eq. 4; auto follows the backbone")
    width: int = setting(64, "Size of memory and embeddings", 4, 512)
    heads: int = setting(2, "Attention heads", 1, 8)
    neighbours: int = setting(10, "Recent events that attention reads", 1, MAX_NEIGHBOURS)
    traces: bool = setting(True, "Show the model the input blocks, such as activity, partners and amounts")
    vectors: int = setting(256, "Most frequent nodes that get a learned vector", 0, 1_000_000)
    vector_dropout: float = setting(0.3, "Share of learned vectors hidden in training", 0, 1)
    eie: Literal["gru", "attn", "mean", "none"] = setting("gru", "How checkpoints are fused (Eq. 18)")

    def differences_from(self, pretrained: Self) -> list[str]:
        """The settings that keep a network of this shape from taking those weights."""
        return [name for name in ENCODER_SETTINGS if getattr(self, name) != getattr(pretrained, name)]

    @property
    def parts(self) -> Backbone:
        """The backbone's parts, with any that the settings replace."""
        usual = BACKBONES[self.backbone]
        return usual._replace(
            message=usual.message if self.message == "auto" else self.message,
            cell=usual.cell if self.cell == "auto" else self.cell,
        )


@dataclass(frozen=True)
class PretrainConfig(_Group):
    """Pre-training, with its contrasts and checkpoints."""

    from_base: bool = setting(True, "Start from the base model's weights, if the network has their shape")
    base_only: bool = setting(False, "Only fit the base model to the log, with no gradient step")
    pretrain_epochs: int = setting(6, "Passes over the pre-training events; 0 skips pre-training", 0, 1000)
    learning_rate: float = setting(4e-3, "Peak of the one-cycle schedule in pre-training", 1e-6, 1)
    temporal_contrast: bool = setting(True, "Use Eq. 11")
    structural_contrast: bool = setting(True, "Use Eq. 14")
    eta: int = setting(10, "η, the width of the temporal sampler", 1, 100)
    epsilon: int = setting(10, "ε, the width of the structural sampler", 1, 100)
    hops: int = setting(2, "k, the depth of both samplers", 1, 5)
    tau: float = setting(0.7, "τ, the temperature of Eq. 7 and 8", 0.2, 100)
    margin: float = setting(0.3, "α, the margin of both contrasts", 0, 100)
    beta: float = setting(0.5, "β, the structural contrast's share in Eq. 17", 0, 1)
    readout: Literal["mean", "min", "max", "weighted"] = setting("mean", "Pooling of a subgraph (Eq. 9)")
    checkpoints: int = setting(10, "L, the memory checkpoints kept for EIE", 1, 50)
    checkpoint_schedule: Literal["stream", "epoch"] = setting("stream", "Spaced along the events, or one an epoch")

    def __post_init__(self) -> None:
        if max(self.eta, self.epsilon) ** self.hops > MAX_SUBGRAPH:
            raise TrainingError(f"eta and epsilon to the power of hops may be at most {MAX_SUBGRAPH}")


@dataclass(frozen=True)
class FinetuneConfig(_Group):
    """Fine-tuning for links."""

    finetune_epochs: int = setting(2, "Most passes over the fine-tuning events", 1, 1000)
    finetune_rate: float = setting(1.5e-3, "Peak of the one-cycle schedule in fine-tuning", 1e-6, 1)
    finetune_share: float = setting(1.0, "Fine-tune on this newest share of the fine-tuning events", 1e-4, 1)
    ranker: bool = setting(True, "Fit taste, and train a ranker of whole lists over the link head. It needs traces")
    meeting_rates: bool = setting(True, "Learn how soon two nodes meet, for `within` and /audience. It needs traces")
    example_share: float = setting(1.0, "Those two learn from this share of their usual examples", 0.01, 1)


@dataclass(frozen=True)
class DataConfig(_Group):
    """Which events are learned from and tested on."""

    newest_events: int = setting(0, "Train on only this many of the newest events; 0 means all", 0, 10**12)
    newest_days: float = setting(0.0, "Train on only this many of the newest days; 0 means all", 0, 10**6)
    transfer: Literal["time", "field", "time+field"] = setting("time", "What parts pre-training from fine-tuning")
    pretrain_field: str = setting("", "The field to pre-train on; empty means all but finetune_field")
    finetune_field: str = setting("", "The field to fine-tune and test on")
    protocol: Literal["plain", "dyglib"] = setting("plain", "dyglib holds out a tenth of the nodes, as DyGLib does")
    rank_against: int = setting(0, "Negatives for MRR and hits@10, up to all destinations; 0 skips it", 0, 100_000)
    target_kinds: list[str] = names("The kinds of event to predict; none means all but returns, refunds and the like")
    ignore_attributes: list[str] = names(
        "Attributes that serve only to filter, and are no input; * stands for any text"
    )

    def __post_init__(self) -> None:
        if len(self.target_kinds) > MOST_KINDS - 2:
            raise TrainingError(f"target_kinds may name at most {MOST_KINDS - 2}")
        if self.transfer == "time" and (self.pretrain_field or self.finetune_field):
            raise TrainingError("pretrain_field and finetune_field need transfer=field or transfer=time+field")
        if self.transfer != "time" and self.finetune_field in ("", self.pretrain_field):
            raise TrainingError(f"transfer={self.transfer} needs a finetune_field that differs from pretrain_field")

    def is_recent(self, times: Array) -> Array:
        """Which of a log's sorted times may carry a loss. Older events only warm the memory."""
        recent = np.arange(len(times), 0, -1) <= (self.newest_events or len(times))
        return recent & (times >= times[-1:] - self.newest_days * DAY) if self.newest_days else recent


@dataclass(frozen=True)
class TrainerConfig(_Group):
    """What every stage of training shares."""

    weight_decay: float = setting(0.02, "AdamW's decay", 0, 10)
    batch_size: int = setting(0, "Events an optimiser step; 0 picks it from their number", 0, MAX_WINDOW)
    negatives: int = setting(1, "Random destinations for each training event", 1, 32)
    patience: int = setting(6, "Epochs without a better validation score before stopping", 1, 1000)
    seed: int = setting(0, "Seeds weights, negatives and samplers", 0, 2**31 - 1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto takes a GPU when there is one")
    cuda_graphs: bool = setting(False, "On a GPU, replay each step as a CUDA graph. Never run on a card")


@dataclass(frozen=True)
class TaskConfig(_Group):
    """One classifier."""

    class_epochs: int = setting(12, "Most passes over the labels; 0 trains no classifier", 0, 1000)
    class_encoder: bool = setting(False, "Also fine-tune memory for classes (Algorithm 2)")
    trees: bool = setting(True, "Boost trees over the named inputs, beside the network. It needs traces")
    labels_from: str = setting("", "The task whose labels it learns from; empty means its own")
    label_state: Literal["after", "before"] = setting("after", "Classify a labelled event's source after or before it")
    label_span: Literal["all", "finetune"] = setting("all", "Learn from all earlier labels, or the fine-tuning part's")
    label_inputs: bool = setting(False, "Show the classifier the labels already known of a node and its partners")
    default_label: str = setting("", "The class of an event that nobody labelled within label_delay")
    label_delay: float = setting(0.0, "Seconds within which an event's label becomes known", 0, 1e9)
    label_horizon: float = setting(0.0, "Ask whether a class occurs within this many seconds; 0 does not", 0, 1e9)
    churn: bool = setting(False, "With label_horizon: learn 'no event within the horizon', which needs no labels")
    alert_budget: float = setting(0.01, "Share of cases to alert on, which sets the threshold", 1e-6, 1)

    def __post_init__(self) -> None:
        if self.churn and not self.label_horizon:
            raise TrainingError("churn needs a label_horizon, such as label_horizon=7d")
        if self.labels_from and not re.fullmatch(TASK_NAME, self.labels_from):
            raise TrainingError(f"labels_from: {TASK_NAME_RULE}")

    @property
    def delay(self) -> int:
        """`label_delay` in microseconds."""
        return int(self.label_delay * SECOND)

    @property
    def states_a_question(self) -> bool:
        """Whether the settings show that a classifier is wanted, and not merely made if there happen to be labels."""
        return bool(self.default_label or self.label_delay or self.label_horizon or self.labels_from)


GROUPS: dict[str, Any] = {
    "network": NetworkConfig,
    "pretrain": PretrainConfig,
    "finetune": FinetuneConfig,
    "data": DataConfig,
    "trainer": TrainerConfig,
}
GROUP_OF = {each.name: name for name, group in GROUPS.items() for each in fields(group)}
TASK_SETTINGS = tuple(each.name for each in fields(TaskConfig))


def grouped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Sort settings, as users give them, into the shape of a Config. An unknown name goes to the default task."""
    groups: dict[str, Any] = {name: {} for name in GROUPS}
    default_task = {}
    for name, value in settings.items():
        if name in GROUP_OF:
            groups[GROUP_OF[name]][name] = value
        elif name != "tasks":
            default_task[name] = value
    return groups | {"tasks": {DEFAULT_TASK: default_task, **settings.get("tasks", {})}}


@dataclass(frozen=True)
class Config(_Group):
    """All the settings of one training run."""

    network: NetworkConfig
    pretrain: PretrainConfig
    finetune: FinetuneConfig
    data: DataConfig
    trainer: TrainerConfig
    tasks: dict[str, TaskConfig]  # It always has the task `default`.

    def __post_init__(self) -> None:
        for name in self.tasks:
            if not re.fullmatch(TASK_NAME, name):
                raise TrainingError(f"tasks.{name[:100]}: {TASK_NAME_RULE}")
            self.label_source(name)

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """Make a Config from settings as users give them. The rest take their defaults."""
        groups = grouped(settings)
        tasks = {name: TaskConfig(**values) for name, values in groups["tasks"].items()}
        return cls(**{name: group(**groups[name]) for name, group in GROUPS.items()}, tasks=tasks)

    def settings(self) -> dict[str, Any]:
        """Every setting, as users give them."""
        groups = asdict(self)
        tasks = groups.pop("tasks")
        shared = {name: value for group in groups.values() for name, value in group.items()}
        return shared | tasks.pop(DEFAULT_TASK) | {"tasks": tasks}

    def with_task(self, name: str, task: TaskConfig) -> Self:
        return replace(self, tasks=self.tasks | {name: task})

    def label_source(self, task: str) -> str:
        """The task under which the log keeps the labels that this one learns from."""
        passed = {task}
        while task in self.tasks and (source := self.tasks[task].labels_from) not in ("", task):
            if source in passed:
                raise TrainingError(
                    f"labels_from: the tasks {', '.join(sorted(passed))} take their labels from each other"
                )
            passed.add(source)
            task = source
        return task


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "base": {"base_only": True},
    "quick": {
        "pretrain_epochs": 1,
        "finetune_epochs": 1,
        "learning_rate": 2e-3,
        "finetune_rate": 1e-3,
        "example_share": 0.2,
    },
    "paper": {"traces": False, "vectors": 0, "label_state": "before", "label_span": "finetune"},
}
