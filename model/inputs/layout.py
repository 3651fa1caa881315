"""Puts a version's input blocks together: where each lies in a record, and the names of all the inputs."""

import importlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from model.config import Config
from model.content.encoder import Attribute
from model.content.tables import TOPICS
from model.errors import FormatError
from model.events import Array
from model.features import FeatureEncoder
from model.inputs import registry
from model.inputs.block import InputBlock
from model.inputs.dispatch import CALLS, CLASS, KINDS, NODE, PAIR, compile_block, readers_of
from model.inputs.history import HISTORY
from model.inputs.wording import PARTNER, Meaning
from model.kinds import Kinds

# A block that belongs to one task is listed as in label_counts:fraud, and one of a feature or an attribute
# as in amounts@price.
LISTED = re.compile(r"(?P<block>\w+)(:(?P<task>.*)|@(?P<feature>.*))?", re.S)
MOST_FEATURES = 8  # of each kind that get a block, since each adds to every node's record


def _registered() -> dict[str, InputBlock]:
    blocks = [importlib.import_module(module).BLOCK for module in registry.BLOCKS]
    by_name = {block.name: block for block in blocks}
    if len(by_name) < len(blocks):
        raise TypeError("two input blocks have the same name")
    return by_name


def _is_wanted(block: InputBlock, config: Config, kinds: Kinds, attributes: Sequence[Attribute]) -> bool:
    has_texts = any(each.type == "text" for each in attributes)
    is_there = {None: True, "kinds": kinds.are_inputs, "attributes": bool(attributes), "texts": has_texts}
    return block.wanted(config) and is_there[block.needs]


def shared_blocks(config: Config, kinds: Kinds, attributes: Sequence[Attribute]) -> list[str]:
    """The blocks that a new version with these settings starts with."""
    wanted = (block for block in _registered().values() if _is_wanted(block, config, kinds, attributes))
    return [block.name for block in wanted if not block.serves_classifiers]


def class_blocks(
    config: Config, task: str, features: FeatureEncoder, kinds: Kinds, attributes: Sequence[Attribute]
) -> list[str]:
    """The further blocks that a classifier reads."""
    names = []
    for name, block in _registered().items():
        if block.for_task:
            names += [f"{name}:{task}"] if block.for_task(config.tasks[task]) else []
        elif not _is_wanted(block, config, kinds, attributes):
            continue
        elif block.for_feature:
            names += [f"{name}@{feature}" for feature in features.most_telling(block.for_feature)[:MOST_FEATURES]]
        elif block.for_attribute:
            names += [f"{name}@{each.name}" for each in attributes if each.type == block.for_attribute]
        elif block.for_classes:
            names.append(name)
    return names


def _offsets(record: np.dtype[Any]) -> dict[str, int]:
    return {name: offset for name, (_, offset, *_) in (record.fields or {}).items()}


class PlacedBlock(NamedTuple):
    """A block as one version has it."""

    name: str
    block: InputBlock
    task: str | None
    feature: str | None  # or attribute

    def inputs(self, kind: int) -> dict[str, Meaning]:
        reader = readers_of(self.block).get(kind)
        inputs = reader.inputs if reader else ()
        return {
            f"{self.name}.{name}": meaning._replace(feature=self.feature or "")
            for each in inputs
            for name, meaning in each.meanings()
        }


class InputLayout:
    """The blocks of one version. Each dictionary of inputs gives meanings by name, in the order of the columns."""

    def __init__(self, names: Sequence[str], attributes: Sequence[Attribute]) -> None:
        registered, self.attributes = _registered(), [each.name for each in attributes]
        self.blocks: list[PlacedBlock] = []
        for name in names:
            if not (parts := LISTED.fullmatch(name)) or parts["block"] not in registered:
                raise FormatError(f"this model has the input block {name!r}, which this release lacks: upgrade cpdg")
            self.blocks.append(PlacedBlock(name, registered[parts["block"]], parts["task"], parts["feature"]))
        self.features = [
            placed.feature or "" for placed in self.blocks if placed.block.for_feature
        ]  # that blocks follow
        by_kind = [self._inputs(kind) for kind in KINDS]
        self.node_inputs, self.pair_inputs, self.class_inputs, self.ranker_inputs = by_kind
        self.widths = tuple(map(len, by_kind))
        states = [(placed.name, placed.block.state) for placed in self.blocks if placed.block.state]
        self.record_type = np.dtype([("history", HISTORY), *states], align=True)  # all of a record but its memory

    def _inputs(self, kind: int) -> dict[str, Meaning]:
        return {name: meaning for placed in self.blocks for name, meaning in placed.inputs(kind).items()}

    def names_for(self, *tasks: str | None) -> list[str]:
        """The names of the blocks that belong to these tasks. None stands for the shared blocks."""
        return [placed.name for placed in self.blocks if placed.task in tasks]

    def names_before_ranking(self) -> list[str]:
        """The shared blocks that pre-trained weights depend on."""
        return [placed.name for placed in self.blocks if placed.inputs(NODE) or placed.inputs(PAIR)]

    def class_inputs_for(self, task: str, *, has_partners: bool) -> list[str]:
        """A classifier reads the shared blocks and its own, and never another task's.

        In a log with no destinations a node is its own partner, so the inputs about partners would only mislead.
        """
        return [
            name
            for placed in self.blocks
            if placed.task in (None, task)
            for name, meaning in placed.inputs(CLASS).items()
            if has_partners or (meaning.about != PARTNER and placed.name != "partners")
        ]

    def counts_labels_of(self, task: str) -> list[int]:
        """The numbers of the blocks that take this task's labels."""
        return [at for at, placed in enumerate(self.blocks) if placed.task == task and placed.block.note_label]

    @cached_property
    def partner_kinds_offset(self) -> int:
        """Where a record has the kinds that its node has sent to each partner, or -1."""
        return _offsets(self.record_type).get("kinds", -1)  # They are the first field of that block's state.

    @cached_property
    def calls(self) -> Array:
        """The table by which compiled code calls the blocks."""
        rows, columns = [], [0] * len(self.widths)
        offsets = _offsets(self.record_type)
        for placed in self.blocks:
            feature, attribute = len(self.features) if placed.block.needs == "kinds" else -1, 0
            if placed.block.for_feature:
                feature = self.features.index(placed.feature or "")
            if placed.block.for_attribute:
                attribute = TOPICS + self.attributes.index(placed.feature or "")
            rows.append(compile_block(placed.block, offsets.get(placed.name, 0), feature, attribute, columns))
            columns = [column + len(placed.inputs(kind)) for kind, column in enumerate(columns)]
        return np.array(rows, CALLS)

    def __deepcopy__(self, memo: dict[int, object]) -> "InputLayout":
        return self  # It never changes.
