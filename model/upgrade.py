"""The present formats of model files and snapshots, and all that is known of the earlier ones.

A format 1 file did not describe itself, so its layout and the order of its inputs are written out here.
"""

import itertools
from typing import Any

import numpy as np

from model.config import grouped
from model.errors import check_format
from model.events import SECOND, Array
from model.features import value_hash
from model.times import EARLIEST

MODEL_FORMAT, SNAPSHOT_FORMAT = 2, 2

Arrays = dict[str, Array]
About = dict[str, Any]

LATER_SETTINGS = {
    "labels_from": "",
    "from_base": False,
    "base_only": False,
    "ranker": True,
    "example_share": 1.0,
    "meeting_rates": True,
    "trees": True,
    "cuda_graphs": False,
    "target_kinds": [],
    "ignore_attributes": [],
}


def may_lack_checksum(about: About) -> bool:
    return about["format"] == 1


def upgraded_model(arrays: Arrays, about: About, *, bipartite: bool = False) -> tuple[Arrays, About]:
    """A model file's contents in the present format. The model goes on giving the answers that it gave."""
    check_format("this model", about["format"], MODEL_FORMAT)
    if about["format"] == MODEL_FORMAT:
        return arrays, about
    settings, question = about["config"], about["question"]
    reads_inputs = settings["traces"] or settings["label_inputs"]
    blocks = ["activity"]
    if reads_inputs:
        blocks += ["partners", "transitions", "paths"]
    if reads_inputs and question:
        blocks += ["label_counts:default"]
    texts = {name: list(map(value_hash, values)) for name, values in about["features"]["texts"].items()}
    model = {
        "config": grouped(settings | LATER_SETTINGS),
        "clock": about["clock"],
        "features": {"numbers": about["features"]["numbers"], "texts": texts, "plain_numbers_only": True},
        "kinds": {"names": [], "targets": []},
        "attributes": [],
        "longest_window": 0,
        "blocks": blocks,
        "bipartite": bipartite,
        "trained_through": about["through"],
        "memory_since": EARLIEST,
        "sides": ["user", "item"] if bipartite else ["source", "destination"],
        "two_sided": None,
        "no_links": "",
        "tasks": {"default": _task_spec(question, settings, reads_inputs)} if question else {},
        "untrained_tasks": {} if question else {"default": about["no_classifier"]},
    }
    inputs = {"node": _under("activity", ACTIVITY), "pair": PAIR_INPUTS if reads_inputs else [], "ranker": []}
    return _weights(arrays, reads_inputs), {"format": 2, "model": model, "inputs": inputs}


def upgraded_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """A version's report, with its one classifier as the task `default`."""
    tasks = {"default": metrics["classify"]} if "classify" in metrics else {}
    untrained = {"default": metrics["no_classifier"]} if "no_classifier" in metrics else {}
    return {"tasks": tasks, "untrained_tasks": untrained} | metrics


def upgraded_snapshot(about: About) -> About:
    """A snapshot's description in the present format. Its bytes stay as they are."""
    check_format("this snapshot", about["format"], SNAPSHOT_FORMAT)
    if about["format"] == SNAPSHOT_FORMAT:
        return about
    fields = {name: (kind.base.str, kind.shape, offset) for name, (kind, offset, *_) in (RECORD.fields or {}).items()}
    fields["memory"] = ("<f4", (about["state_size"],), RECORD.itemsize)
    return {"format": 2, "record": {"size": RECORD.itemsize + 4 * about["state_size"], "fields": fields}}


def _task_spec(question: About, settings: About, reads_inputs: bool) -> About:
    return {
        "name": "default",
        "question": question["text"],
        "classes": question["classes"],
        "inputs": CLASS_INPUTS if reads_inputs else [],
        "on_events": question["at_event"] or settings["label_state"] == "before",
        "at_event": question["at_event"],
        "trained_through": question["through"],
        "labels_from": "default",
        "counted_classes": question["reported"],
        "label_delay": int(settings["label_delay"] * SECOND),
        "labels_wait": False,
        "learned_sources": True,
        "learned_destinations": True,
        "newcomer_rates": None,
        "tree_share": 0.0,
        "threshold": None,
    }


TASK = "tasks.task:default"
RENAMED = {  # The first prefix that matches counts.
    "links.encoder.activity.": "links.encoder.inputs.",
    "link_head.": "links.head.",
    "classes.encoder.activity.": f"{TASK}.encoder.inputs.",
    "classes.": f"{TASK}.",
    "class_head.embedded.": f"{TASK}.head.from_embedding.",
    "class_head.factual.": f"{TASK}.head.from_inputs.",
    "class_head.node_range": f"{TASK}.node_range",
    "class_head.class_range": f"{TASK}.class_range",
    "class_head.": f"{TASK}.head.",
    "": "",
}


def _weights(arrays: Arrays, reads_inputs: bool) -> Arrays:
    weights = {}
    for name, array in arrays.items():
        old = next(prefix for prefix in RENAMED if name.startswith(prefix))
        weights[RENAMED[old] + name.removeprefix(old)] = array
    if (calibration := weights.pop(f"{TASK}.head.calibration", None)) is not None:
        weights[f"{TASK}.calibration.scale"], weights[f"{TASK}.calibration.shift"] = calibration
        weights[f"{TASK}.head.mean_embedding"] = np.zeros_like(weights[f"{TASK}.head.from_embedding.1.weight"][0])
        if not reads_inputs:
            weights[f"{TASK}.class_range"] = np.zeros((2, 0), np.float32)
    return weights


# The record of format 1, with each field under the name that it has now. Memory followed it.
RECORD = np.dtype(
    [
        ("history.key", "<i8"),
        ("history.count", "<i8"),
        ("history.first", "<i8"),
        ("history.last", "<i8"),
        ("activity.last_as", "<i8", 2),
        ("label_counts:default.last", "<i8", (2, 2)),
        ("history.partner_key", "<i8", 32),
        ("history.partner_last", "<i8", 32),
        ("partners.heat", "<u2", 32),
        ("history.partner_count", "<u2", (32, 2)),
        ("history.known", "<i4"),
        ("label_counts:default.count", "<i4", (2, 2)),
        ("history.in_interval", "<i4"),
        ("history.distinct", "<i4"),
        ("activity.novelty", "<f4"),
        ("history.count_as", "<f4", 2),
        ("activity.decayed", "<f4", (2, 6)),
        ("activity.rhythm", "<f4", (2, 2)),
        ("transitions.step", "<f4"),
        ("transitions.weight", "<f4", (8, 16)),
        ("history.recent_gap", "<f4", 16),
        ("transitions.token", "<u2", (8, 16)),
        ("history.recent_partner", "u1", 16),
        ("history.recent_role", "u1", 16),
    ],
    align=True,
)


def _under(prefix: str, *axes: list[str]) -> list[str]:
    return [".".join([prefix, *parts]) for parts in itertools.product(*axes)]


def _back(count: int) -> list[str]:
    return [f"back_{n}" for n in range(count)]


ROLES, PERIODS, CLASSES = ["as_destination", "as_source"], ["day", "week"], ["class_1", "class_2"]
ACTIVITY = [
    *("seen", "idle", "age", "events", "partners", "novelty", "last_as_source"),
    *_under("events_as", ROLES),
    *_under("idle_as", ROLES),
    *("gap.newest", "gap.second", "age_of.event_4", "age_of.event_8", "age_of.event_16"),
    *_under("decayed", ROLES, [f"scale_{n}" for n in range(1, 7)]),
    *_under("rhythm", PERIODS),
]
PARTNER = [
    "met",
    *_under("meetings", ROLES),
    *("recency", "heat", "rank", "share"),
    *_under("recent_meetings", ROLES),
    "recency_when_active",
    *_under("periodic", PERIODS),
    *_under("recency_as", ROLES),
    "quick_repeat",
    *_under("in_event", _back(8)),
]
TRANSITIONS = ["went_to", "went_back", "came_by", "came_within", *_under("came_from", _back(5))]
PATHS = [
    *("two_hop", "shared", "shared_recency", "peers", "three_hop", "peer_recency", "reached", "three_hop_share"),
    *("two_hop_weight", "three_hop_weight", *_under("three_hop_by", _back(4))),
]
PAIR_INPUTS = [
    *_under("partners", ["source", "candidate"], PARTNER),
    *_under("transitions", ["count", "percent"], TRANSITIONS),
    *_under("paths", PATHS),
]
CLASS_INPUTS = [
    *_under("activity.partner", ACTIVITY),
    *_under("partners.newest", PARTNER),
    *(
        f"label_counts:default.{whose}.{what}.{counted}.{role}"
        for whose, counted, role in itertools.product(["own", "partner"], CLASSES, ROLES)
        for what in ("any", "count", "share", "recency")
    ),
    *_under("label_counts:default.nearby", CLASSES, ROLES, [f"met_{role}" for role in ROLES]),
]
