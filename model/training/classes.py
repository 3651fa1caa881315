"""Trains, calibrates and tests one classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from model.evaluation.comparison import compare
from model.events import Array, Dataset
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints
from model.state.replay import replay
from model.state.stream import Queries
from model.state.view import View
from model.tasks.classes.calibration import minimise
from model.tasks.classes.counting import label_changes
from model.tasks.classes.examples import TEST, TRAIN, VALIDATION, Examples, SplitTimes
from model.tasks.classes.report import class_report, rule_scores
from model.tasks.classes.selection import choose_examples
from model.training.callbacks import Progress, TrainingCallback
from model.training.class_objectives import EncoderTuning, HeadTuning, Targets, ViewedExamples
from model.training.trainer import Trainer

MOST_EXAMPLES = {TRAIN: 60_000, VALIDATION: 40_000, TEST: 150_000}
HEAD_RATE = 2e-3
LINEAR_PRIOR = 10.0  # the precision of a normal prior on the linear model's weights
LEFT_OUT = -1  # the number of a class that is too rare to learn


class ClassTraining:
    """Adds one task to a model, with its examples.

    If the labels cannot give a classifier, it raises NothingToLearnError before it changes the model.
    """

    def __init__(
        self, predictor: Predictor, name: str, data: Dataset, split: SplitTimes | None, checkpoints: Checkpoints
    ) -> None:
        self.predictor, self.name, self.data, self.checkpoints = predictor, name, data, checkpoints
        config = predictor.config
        self.config, self.has_tuned_encoder = config.tasks[name], False
        spec, examples = choose_examples(data, config, name, split)
        if config.network.traces or self.config.label_inputs:
            spec = replace(spec, inputs=predictor.layout.class_inputs_for(name))
        torch.manual_seed(config.trainer.seed)
        self.task = predictor.add_classifier(spec)
        predictor.eval()

        examples = examples.cut(np.lexsort((examples.time, examples.after)))
        number_of = {value: number for number, value in enumerate(spec.classes)}
        target = np.array([number_of.get(value, LEFT_OUT) for value in examples.value.tolist()])
        # For each part and class, the share of the examples that is kept.
        self.kept_share = np.stack(
            [_share_to_keep(target[examples.part == part], len(spec.classes), n) for part, n in MOST_EXAMPLES.items()]
        )
        drawn = np.random.default_rng(config.trainer.seed).random(len(target)) < self.kept_share[examples.part, target]
        kept = drawn & (target != LEFT_OUT)
        self.examples, self.target, self.left_out = examples.cut(kept), target[kept], int(np.sum(target == LEFT_OUT))

    def fit_encoder(self, callback: TrainingCallback) -> None:
        """Train memory on the labels, along with the classifier."""
        predictor, finetune = self.predictor, self.predictor.config.finetune
        examples, targets = self.examples.of_part(TRAIN), self._targets(TRAIN)
        self._initialise(ViewedExamples(self._view(predictor, examples), targets))
        objective = EncoderTuning(predictor, self.task, self.data, self.checkpoints, examples, targets)
        parameters = [*self._parameters(), *predictor.memory.parameters()]
        Trainer(predictor, objective, parameters, finetune.finetune_epochs, finetune.finetune_rate, callback).fit()
        self.has_tuned_encoder = True

    def fit_head(self, callback: TrainingCallback) -> dict[str, Any]:
        """Train the classifier over frozen memory, calibrate it, and return its report."""
        callback.on_progress(Progress("reading labels"))
        train, validation, test = self._viewed_parts()
        self._initialise(train)
        objective = HeadTuning(self.task, self.checkpoints, train, validation)
        trainer = Trainer(self.predictor, objective, self._parameters(), self.config.class_epochs, HEAD_RATE, callback)
        trainer.fit(may_keep_start=True)
        if validation.size:
            self.task.calibration.fit(validation.logits_in_chunks(self.task, self.checkpoints), validation.targets.loss)
        self.checkpoints.freeze(self.task)

        spec = self.task.spec
        report: dict[str, Any] = {"question": spec.question, "classes": spec.classes, "left_out": self.left_out}
        if validation.size:
            report["validation_auc"] = self._report(VALIDATION, validation)["auc"]
        return report | (self._report(TEST, test) if test.size else {"auc": None, "examples": 0})

    @torch.no_grad()
    def compare(self, serving: Predictor) -> dict[str, Any] | None:
        """Compare on the test examples that the serving model did not learn from, if it answers the same question."""
        ours, theirs = self.task.spec, serving.description.tasks.get(self.name)
        usual = ours.classes[0]
        if not theirs or theirs.question != ours.question or usual not in theirs.classes:
            return None
        examples = self.examples.cut((self.examples.part == TEST) & (self.examples.time > theirs.trained_through))
        if not len(examples.time):
            return None

        def risk(predictor: Predictor) -> Array:
            task = predictor.classifier(self.name)
            log_probabilities = task(self._view(predictor, examples)).log_softmax(1)
            return -log_probabilities[:, task.spec.classes.index(usual)].cpu().numpy()

        return compare("auc", examples.value != usual, risk(self.predictor), risk(serving))

    def _view(self, predictor: Predictor, examples: Examples) -> View:
        """Replay the log under a model, and gather what each example sees."""
        table = predictor.table()
        stream = table.stream(self.data.events[: examples.after[-1]])
        changes = label_changes(predictor.description.tasks[self.name], table, self.data.labels)
        queries = Queries(table.admit(examples.node)[:, None], examples.time, examples.after)
        return View.join(list(replay(table, stream._replace(label_changes=changes), queries)))

    def _targets(self, part: int) -> Targets:
        in_part = self.examples.part == part
        checkpoints_before = np.searchsorted(self.checkpoints.time, self.examples.time[in_part])
        arrays = (self.target[in_part], checkpoints_before, np.log(self.kept_share[part]).astype(np.float32))
        return Targets(*(torch.from_numpy(array).to(self.predictor.device) for array in arrays))

    def _viewed_parts(self) -> list[ViewedExamples]:
        view = self._view(self.predictor, self.examples)
        part_of = torch.from_numpy(self.examples.part).to(self.predictor.device)
        return [ViewedExamples(view.select(part_of == part), self._targets(part)) for part in (TRAIN, VALIDATION, TEST)]

    def _initialise(self, train: ViewedExamples) -> None:
        """Start from the link task's encoder, and from a fitted linear model of the inputs."""
        task, linear = self.task, self.task.head.linear
        if not self.has_tuned_encoder:
            task.encoder.load_state_dict(self.predictor.links.encoder.state_dict())
        task.fit_ranges(train.view)
        inputs = task.head_inputs(task.clamped(train.view))
        task.head.standardise.fit(inputs)
        inputs = task.head.standardise(inputs)
        nn.init.zeros_(linear.weight)
        minimise(
            lambda: train.targets.loss(linear(inputs)) + LINEAR_PRIOR / len(inputs) * linear.weight.square().sum(),
            list(linear.parameters()),
        )

    def _parameters(self) -> list[nn.Parameter]:
        evolution = self.task.evolution.parameters() if self.task.evolution else ()
        return [*self.task.encoder.parameters(), *evolution, *self.task.head.network_parameters()]

    def _report(self, part: int, viewed: ViewedExamples) -> dict[str, Any]:
        target = viewed.targets.classes.cpu().numpy()
        probabilities = viewed.logits_in_chunks(self.task, self.checkpoints).double().softmax(1).cpu().numpy()
        inputs = dict(
            zip(self.predictor.layout.node_inputs, viewed.view.node_inputs[:, 0].cpu().numpy().T, strict=True)
        )
        rules = rule_scores(self.task.spec, self.examples.of_part(part), inputs, self.data.labels)
        return class_report(target, probabilities, 1 / self.kept_share[part, target], self.config.alert_budget, rules)


def _share_to_keep(target: Array, classes: int, most: int) -> Array:
    """The share of each class to keep so that at most `most` examples stay. The largest classes are thinned first."""
    counts, cap = np.bincount(target[target != LEFT_OUT], minlength=classes), most
    while np.minimum(counts, cap).sum() > most:
        cap = cap * 9 // 10
    return np.minimum(1, cap / counts.clip(1))
