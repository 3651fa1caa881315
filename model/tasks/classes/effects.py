"""Divides a classifier's logit among its inputs. Shapes: Q queries, I named inputs, C classes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from model.events import Array
from model.precision import join
from model.state.view import View
from model.tasks.classes.head import ClassHead, ClassTask
from model.tasks.classes.trees import tree_effects


class Effects(NamedTuple):
    """The baseline and the effects of a query add up to its logit."""

    explained: Array  # [Q] the likeliest class to alert on
    logit: Array  # [Q] the log of its odds against the usual class
    of_inputs: Array  # [Q, I]
    of_embedding: Array  # [Q]
    inputs: Array  # [Q, I] as the model is shown them


def effects_of(task: ClassTask, view: View, logits: Tensor) -> Effects:
    """`logits` are the task's for this view. Each effect is measured from the mean of the training examples."""
    explained, queries = 1 + logits[:, 1:].argmax(1), torch.arange(len(logits), device=logits.device)
    direction = torch.zeros_like(logits)
    direction[queries, explained], direction[:, 0] = 1, -1
    weights, share, inputs = direction * task.calibration.scale, task.spec.tree_share, task.named_inputs(view)

    clamped = task.clamped(view)
    parts = _network_effects(task.head, join([*task.enhanced(clamped)]), task.head_inputs(clamped), weights)
    of_inputs, of_embedding = ((1 - share) * part.double().cpu().numpy() for part in parts)
    if task.trees:
        of_inputs += share * tree_effects(task.trees, inputs, weights.cpu().numpy())
    is_computed = task.computes_answer(view)[:, 0].cpu().numpy()
    logit = (logits.double() * direction).sum(1).cpu().numpy()
    return Effects(explained.cpu().numpy(), logit, of_inputs * is_computed[:, None], of_embedding * is_computed, inputs)


def _network_effects(head: ClassHead, embedding: Tensor, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """DeepLIFT's rescale rule (Shrikumar et al., 2017): each ReLU counts as the line from its mean case to this one."""
    inputs = head.standardise(inputs)
    ramps, mean_ramps = head.ramped(inputs), head.ramped(torch.zeros_like(inputs[:1]))
    first = head.from_embedding(embedding) + head.from_inputs(ramps)
    mean_first = head.from_embedding(head.mean_embedding) + head.from_inputs(mean_ramps)
    (middle,), (from_embedding,) = (
        [layer for layer in layers if isinstance(layer, nn.Linear)] for layers in (head.mlp, head.from_embedding)
    )
    slopes = weights @ head.out.weight * _slope(middle(first.relu()), middle(mean_first.relu()))
    slopes = slopes @ middle.weight * _slope(first, mean_first)
    through_ramps = (slopes @ head.from_inputs.weight * (ramps - mean_ramps)).view(len(inputs), -1, inputs.shape[1])
    of_embedding = slopes @ from_embedding.weight * (embedding - head.mean_embedding)
    return weights @ head.linear.weight * inputs + through_ramps.sum(1), of_embedding.sum(1)


def _slope(value: Tensor, mean: Tensor) -> Tensor:
    return ((value.relu() - mean.relu()) / (value - mean)).nan_to_num()
