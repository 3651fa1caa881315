"""Every training setting, with its default and its limits."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

from model.errors import TrainingError
from model.traces.record import RECENT

T = TypeVar("T")

MAX_WINDOW = 8192
MAX_SUBGRAPH = 2000

# Table III: embedding, message, cell.
BACKBONES = {
    "tgn": ("attention", "identity", "gru"),
    "jodie": ("time", "identity", "rnn"),
    "dyrep": ("identity", "attention", "rnn"),
}

# The settings that shape the pre-trained weights, which fine-tuning cannot change.
ENCODER_SETTINGS = ("backbone", "message", "aggregator", "cell", "width", "heads", "traces", "vectors")


def setting(default: T, description: str, low: float | None = None, high: float | None = None) -> T:
    limits = {} if low is None else {"ge": low, "le": high}
    return field(default=default, metadata={"description": description, **limits})


@dataclass(frozen=True)
class Config:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    backbone: Literal["tgn", "jodie", "dyrep"] = setting("tgn", "The encoder (Table III)")
    message: Literal["auto", "identity", "mlp", "attention"] = setting("auto", "Eq. 2; auto follows the backbone")
    aggregator: Literal["none", "last", "mean"] = setting("none", "Eq. 3; none applies each message at once")
    interval: float = setting(0.0, "Seconds that an aggregator spans; 0 takes it from the data", 0, 1e9)
    cell: Literal["auto", "rnn", "gru", "lstm"] = setting("auto", "Eq. 4; auto follows the backbone")
    width: int = setting(64, "Size of memory and embeddings", 4, 512)
    heads: int = setting(2, "Attention heads", 1, 8)
    neighbours: int = setting(10, "Recent events that attention reads", 1, RECENT)
    traces: bool = setting(True, "Show the model activity, pair history, tallies and paths")
    vectors: int = setting(256, "Most frequent nodes that get a learned vector", 0, 1_000_000)
    vector_dropout: float = setting(0.3, "Share of learned vectors hidden in training", 0, 1)

    pretrain_epochs: int = setting(6, "Passes over the pre-training events; 0 skips pre-training", 0, 1000)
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

    finetune_epochs: int = setting(2, "Most passes over the fine-tuning events", 1, 1000)
    finetune_share: float = setting(1.0, "Fine-tune on this newest share of the fine-tuning events", 1e-4, 1)
    eie: Literal["gru", "attn", "mean", "none"] = setting("gru", "How checkpoints are fused (Eq. 18)")
    newest_events: int = setting(0, "Train on only this many of the newest events; 0 means all", 0, 10**12)
    newest_days: float = setting(0.0, "Train on only this many of the newest days; 0 means all", 0, 10**6)
    transfer: Literal["time", "field", "time+field"] = setting("time", "What parts pre-training from fine-tuning")
    pretrain_field: str = setting("", "The field to pre-train on; empty means all but finetune_field")
    finetune_field: str = setting("", "The field to fine-tune and test on")

    class_epochs: int = setting(12, "Most passes over the labels; 0 trains no classifier", 0, 1000)
    class_encoder: bool = setting(False, "Also fine-tune memory for classes (Algorithm 2)")
    label_state: Literal["after", "before"] = setting("after", "Classify a labelled event's source after or before it")
    label_span: Literal["all", "finetune"] = setting("all", "Learn from all earlier labels, or the fine-tuning part's")
    label_inputs: bool = setting(False, "Show the classifier the labels already known of a node and its partners")
    default_label: str = setting("", "The class of an event that nobody labelled within label_delay")
    label_delay: float = setting(0.0, "Seconds within which an event's label becomes known", 0, 1e9)
    label_horizon: float = setting(0.0, "Ask whether a class occurs within this many seconds; 0 does not", 0, 1e9)
    churn: bool = setting(False, "With label_horizon: learn 'no event within the horizon', which needs no labels")
    alert_budget: float = setting(0.01, "Share of cases alerted on, for reported precision and recall", 1e-6, 1)

    learning_rate: float = setting(4e-3, "Peak of the one-cycle schedule in pre-training", 1e-6, 1)
    finetune_rate: float = setting(1.5e-3, "The same in fine-tuning", 1e-6, 1)
    weight_decay: float = setting(0.02, "AdamW's decay", 0, 10)
    batch_size: int = setting(0, "Events an optimiser step; 0 picks it from their number", 0, MAX_WINDOW)
    negatives: int = setting(1, "Random destinations for each training event", 1, 32)
    patience: int = setting(6, "Epochs without a better validation score before stopping", 1, 1000)
    seed: int = setting(0, "Seeds weights, negatives and samplers", 0, 2**31 - 1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto takes a GPU when there is one")

    protocol: Literal["plain", "dyglib"] = setting(
        "plain", "dyglib holds out a tenth of the nodes and scores as DyGLib"
    )
    rank_against: int = setting(0, "Negatives for MRR and hits@10, up to all destinations; 0 skips it", 0, 100_000)

    def __post_init__(self) -> None:
        if max(self.eta, self.epsilon) ** self.hops > MAX_SUBGRAPH:
            raise TrainingError(f"eta and epsilon to the power of hops may be at most {MAX_SUBGRAPH}")
        if self.churn and not self.label_horizon:
            raise TrainingError("churn needs a label_horizon, such as label_horizon=7d")
        if self.transfer == "time" and (self.pretrain_field or self.finetune_field):
            raise TrainingError("pretrain_field and finetune_field need transfer=field or transfer=time+field")
        if self.transfer != "time" and self.finetune_field in ("", self.pretrain_field):
            raise TrainingError(f"transfer={self.transfer} needs a finetune_field that differs from pretrain_field")

    @property
    def parts(self) -> tuple[str, str, str]:
        """The names of the embedding, the message and the cell."""
        embedding, message, cell = BACKBONES[self.backbone]
        return (
            embedding,
            message if self.message == "auto" else self.message,
            cell if self.cell == "auto" else self.cell,
        )


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"traces": False, "vectors": 0, "label_state": "before", "label_span": "finetune"},
}
