"""Fits a classifier's trees with LightGBM. Shapes: E examples, I inputs, C classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from model.events import Array
from model.tasks.classes.trees import LEAF, Trees

MOST_CLASSES = 16  # Each class needs trees of its own.
MOST_TREES, MOST_ROUNDS, PATIENCE = 3000, 600, 30
SETTINGS = {
    "learning_rate": 0.08,
    "num_leaves": 8,
    "min_data_in_leaf": 40,
    "min_sum_hessian_in_leaf": 2,
    "feature_fraction": 0.3,
    "lambda_l2": 20,
    "bin_construct_sample_cnt": 50_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class TreeExamples(NamedTuple):
    inputs: Array  # [E, I]
    classes: Array  # [E]
    offsets: Array  # [E, C] the log of the share of each class that was kept, where the example was drawn


def fit_trees(
    train: TreeExamples, validation: TreeExamples | None, rounds: int, seed: int, show: Callable[[float], None]
) -> Trees:
    """With `validation` it stops at the best round, and `rounds` is the most. `show` hears the share done."""
    import lightgbm

    count = train.offsets.shape[1]
    weights = np.exp(-train.offsets[np.arange(len(train.classes)), train.classes])
    bias = np.log(np.bincount(train.classes, weights, count) + 0.5)
    bias, is_binary = bias - bias[0], count == 2

    def dataset(examples: TreeExamples, reference: Any = None) -> Any:
        start = bias + examples.offsets
        start = start[:, 1] - start[:, 0] if is_binary else start
        return lightgbm.Dataset(examples.inputs, examples.classes, reference, init_score=start)

    objective = {"objective": "binary"} if is_binary else {"objective": "multiclass", "num_class": count}
    settings = SETTINGS | objective | {"seed": seed, "num_threads": torch.get_num_threads()}
    training = dataset(train)
    callbacks: list[Callable[..., None]] = [lambda step: show(step.iteration / rounds)]
    if validation:
        callbacks.append(lightgbm.early_stopping(PATIENCE, verbose=False))
    held_back = [dataset(validation, training)] if validation else []
    fitted = lightgbm.train(settings, training, rounds, held_back, callbacks=callbacks).dump_model()["tree_info"]
    outputs = np.ones(len(fitted), np.int64) if is_binary else np.arange(len(fitted)) % count
    return _flattened([tree["tree_structure"] for tree in fitted], bias, outputs)


def most_rounds(classes: int) -> int:
    return min(MOST_ROUNDS, MOST_TREES // classes)


def rounds_of(trees: Trees) -> int:
    return int(np.sum(trees.outputs == 1))


def _flattened(structures: list[dict[str, Any]], bias: Array, outputs: Array) -> Trees:
    """LightGBM gives each tree as nested dictionaries."""
    nodes: list[tuple[Any, ...]] = []  # Each has its input, threshold, children and value.

    def add(node: dict[str, Any]) -> tuple[int, float, int]:
        """Returns the node's number, its mean leaf value, and its examples."""
        if "leaf_value" in node:
            split, mean, examples = (LEAF, 0.0, (0, 0)), node["leaf_value"], node.get("leaf_count", 0) + 1
        else:
            children: Any
            children, means, sizes = zip(add(node["left_child"]), add(node["right_child"]), strict=True)
            split = node["split_feature"], node["threshold"], children
            mean, examples = np.average(means, weights=sizes), sum(sizes)
        nodes.append((*split, mean))
        return len(nodes) - 1, mean, examples

    roots = np.array([add(structure)[0] for structure in structures])
    return Trees(bias, roots, outputs, *map(np.array, zip(*nodes, strict=True)))
