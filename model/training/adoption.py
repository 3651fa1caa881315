"""Copies a pre-trained model's weights into a model of another log, matching features, inputs and nodes by name."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from model.predictor import Predictor
from model.tasks.ranker import Ranker

SCALING = ("standardise.shift", "standardise.scale")


@torch.no_grad()
def copy_weights(
    pretrained: Predictor, predictor: Predictor, forgotten: Collection[str] = (), *, keeps_scaling: bool = True
) -> None:
    """Copy memory, the link encoder and head, and any trained ranker.

    Feature columns and nodes that both know keep their weights. A new feature or input starts at zero weight, as do
    those of the `forgotten` blocks. Unless it `keeps_scaling`, the inputs' scaling is not copied, and nor is the
    ranker, which trains too briefly to adjust to another.
    """
    before, now = pretrained.layout, predictor.layout

    def by_feature(weights: Tensor) -> Tensor:
        blank = torch.zeros(len(predictor.description.event_columns), weights.shape[1])
        return _by_name(weights, pretrained.description.event_columns, predictor.description.event_columns, blank)

    def by_input(
        theirs: nn.Module, ours: nn.Module, old_names: Collection[str], names: Collection[str], *layers: str
    ) -> dict[str, Tensor]:
        """The scaling of some named inputs, and the weights of the layers whose last columns read them."""
        known = ["" if name.partition(".")[0] in forgotten else name for name in old_names]
        old, new = theirs.state_dict(), ours.state_dict()
        moved = {
            name: _last_by_name(old[name], known, list(names), new[name]) if keeps_scaling else new[name]
            for name in SCALING
        }
        for layer in layers:
            moved[layer] = _last_by_name(old[layer].T, known, list(names), torch.zeros_like(new[layer].T)).T
        return moved

    old_vectors = pretrained.memory.vectors
    rows = np.append(0, pretrained.known.find(predictor.nodes.numpy()[: len(predictor.memory.vectors) - 1]))
    vectors = old_vectors.cpu()[np.where(rows < len(old_vectors), rows, 0)]
    copy_part(pretrained.memory, predictor.memory, features=by_feature(pretrained.memory.features), vectors=vectors)
    encoders, heads = (pretrained.links.encoder, predictor.links.encoder), (pretrained.links.head, predictor.links.head)
    of_encoder, of_head = {}, {}
    if predictor.config.network.traces:
        of_encoder = by_input(*encoders, before.node_inputs, now.node_inputs, "inputs.weight")
        of_encoder["features"] = by_feature(pretrained.links.encoder.features)
        of_head = by_input(*heads, before.pair_inputs, now.pair_inputs, "mlp.0.weight")
    copy_part(*encoders, **of_encoder)
    copy_part(*heads, **of_head)
    if keeps_scaling and pretrained.ranker and pretrained.ranker.trust and predictor.ranker:
        rankers, names = (pretrained.ranker, predictor.ranker), (Ranker.input_names(before), Ranker.input_names(now))
        copy_part(*rankers, **by_input(*rankers, *names, "linear.weight", "mlp.0.weight"))


def _by_name(rows: Tensor, before: Sequence[str], now: Sequence[str], others: Tensor) -> Tensor:
    """Rows that have these names before, in the order of their names now. A new name gets its row of `others`."""
    row_of, moved = dict(zip(before, rows.cpu(), strict=True)), others.clone()
    for at, name in enumerate(now):
        moved[at] = row_of.get(name, moved[at])
    return moved


def _last_by_name(rows: Tensor, before: Sequence[str], now: Sequence[str], others: Tensor) -> Tensor:
    """The same where only the last rows have names. The first stay as they are."""
    unnamed = len(rows) - len(before)
    return torch.cat([rows[:unnamed].cpu(), _by_name(rows[unnamed:], before, now, others[unnamed:])])


def copy_part(source: nn.Module, target: nn.Module, /, **replaced: Tensor) -> None:
    target.load_state_dict(source.state_dict() | replaced)
