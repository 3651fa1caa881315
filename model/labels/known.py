"""What was known when."""

import numpy as np

from model.config import Config
from model.events import SECOND, UNSTATED, Array, Labels
from model.predictor import Predictor
from model.state.stream import NO_REPORTS
from model.state.table import Table
from model.traces.reports import REPORT


def known_at(labels: Labels, config: Config) -> Array:
    """A label that does not say when it became known is taken to have needed the whole of `label_delay`."""
    late = labels.time + int(config.label_delay * SECOND)
    return np.where(labels.known == UNSTATED, late, np.maximum(labels.known, labels.time))


def standing(labels: Labels, config: Config, cutoff: int) -> Labels:
    """The labels known before `cutoff`, less those corrected by then, in the order of the times they describe."""
    labels = labels[known_at(labels, config) < cutoff]
    labels = labels[np.lexsort((labels.event, labels.node, labels.time))]
    corrected = (np.diff(labels.time) == 0) & (np.diff(labels.node) == 0) & (np.diff(labels.event) == 0)
    return labels[np.append(~corrected, True)[: len(labels)]]


def reports(predictor: Predictor, table: Table, labels: Labels) -> Array:
    """The labels as inputs to the model, in the order in which they became known."""
    if not predictor.question or not predictor.question.reported or not len(labels):
        return NO_REPORTS
    labels = labels[labels.value != labels.replaces]
    changes = np.zeros((len(labels), 2, 2), REPORT)  # by role, then the count taken back and the one added
    changes["row"] = table.admit(np.column_stack([labels.partner, labels.node]))[:, :, None]
    changes["time"], changes["role"] = known_at(labels, predictor.config)[:, None, None], [[0], [1]]
    for kind, name in enumerate(predictor.question.reported):
        for side, (values, change) in enumerate([(labels.replaces, -1), (labels.value, 1)]):
            changes["kind"][values == name, :, side], changes["change"][values == name, :, side] = kind, change
    changes["change"][labels.partner == labels.node, 0] = 0
    changes = changes[changes["change"] != 0]
    return changes[np.argsort(changes["time"], kind="stable")]
