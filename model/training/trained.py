"""What a training run gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from model.events import Dataset
from model.inference import GraphState
from model.predictor import Predictor
from model.tasks.classes.examples import Examples


class Tested(NamedTuple):
    """Each classifier's test cases, and the log that they refer to."""

    log: Dataset
    cases: dict[str, Examples]


@dataclass(frozen=True)
class TrainedModel:
    predictor: Predictor
    pretrained: Predictor | None
    state: GraphState  # after every event and label
    report: dict[str, Any]  # in the shape of model.reports.Report
    tested: Tested | None = None
