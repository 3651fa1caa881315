"""Trains, calibrates and tests one classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from model.description import TaskSpec
from model.evaluation.comparison import compare
from model.events import NOTHING, Array, Dataset, Events
from model.inputs.layout import class_blocks
from model.precision import join
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints
from model.state.view import View
from model.tasks.classes.alerts import recent_cases, threshold_for
from model.tasks.classes.calibration import minimise
from model.tasks.classes.examples import FOREVER, RECENT, SPARE, TEST, TRAIN, VALIDATION, Examples, SplitTimes
from model.tasks.classes.labels import standing
from model.tasks.classes.report import alert_figures, class_report, rule_scores
from model.tasks.classes.selection import choose_examples
from model.training import boosting
from model.training.callbacks import Progress, TrainingCallback
from model.training.class_examples import LEFT_OUT, Sample, read_samples, views_of
from model.training.class_objectives import CHUNK, EncoderTuning, HeadTuning, Targets, ViewedExamples
from model.training.older import NO_OLDER, OlderEvents
from model.training.trainer import Trainer

MOST_EXAMPLES = {TRAIN: 60_000, VALIDATION: 40_000, TEST: 150_000, RECENT: 20_000, SPARE: 0}
MOST_FOR_TREES, MOST_TREE_INPUTS = 300_000, 60_000_000  # training examples, and those times their inputs
HEAD_RATE = 2e-3
LINEAR_PRIOR = 10.0  # the precision of a normal prior on the linear model's weights
TREE_SHARES = (0.99, 0.75, 0.5, 0.25, 0.0)  # Trees alone give many cases one score, which no threshold can part.
HORIZON_TREE_SHARE = 0.75  # A horizon is validated on other nodes, not later times, which flatters the trees.
# The trees' validation loss may be this many times the best, as only they go on to learn from the newest labels.
TREES_LEEWAY = 1.02


def _labelled(task: TaskSpec, data: Dataset, events: Events) -> Array:
    """The nodes that have a class to alert on by the end of these events."""
    labels = data.labels[(data.labels.task == task.labels_from) & (data.labels.time <= events.time[-1])]
    labels = standing(labels, task.label_delay, FOREVER)
    return labels.node[labels.value != task.classes[0]]


class ClassTraining:
    """Adds one task to a model, with its examples.

    If the labels cannot give a classifier, it raises NothingToLearnError before it changes the model.
    """

    def __init__(
        self,
        predictor: Predictor,
        name: str,
        data: Dataset,
        split: SplitTimes | None,
        checkpoints: Checkpoints,
        older: OlderEvents = NO_OLDER,
    ) -> None:
        self.older = older
        self.predictor, self.name, self.data, self.checkpoints = predictor, name, data, checkpoints
        config, seed = predictor.config, predictor.config.trainer.seed
        self.config, self.is_backtest, self.has_tuned_encoder = config.tasks[name], split is not None, False
        model = predictor.description
        spec, examples = choose_examples(data, config, name, split, model.memory_since)
        predictor.add_blocks(class_blocks(config, name, model.features, model.kinds, model.attributes))
        if config.network.traces or self.config.label_inputs:
            has_partners = bool((data.events.src != data.events.dst).any())
            spec = replace(spec, inputs=predictor.layout.class_inputs_for(name, has_partners=has_partners))
        torch.manual_seed(seed)
        self.task = predictor.add_classifier(spec)
        predictor.eval()

        self.tested = examples.of_part(TEST).in_order()  # None of these is thinned.
        earlier = data.events.before(int(self.tested.time.min())) if split and len(self.tested.time) else data.events
        gone = NOTHING if self.config.churn or not self.config.label_horizon else _labelled(spec, data, earlier)
        examples = Examples.join([examples, recent_cases(spec, earlier, gone, seed, model.memory_since)]).in_order()
        number_of = {value: number for number, value in enumerate(spec.classes)}
        classes = np.array([number_of.get(value, LEFT_OUT) for value in examples.value.tolist()])
        self.left_out, count = int(np.sum(classes == LEFT_OUT)), len(spec.classes)
        self.has_trees = self.config.trees and config.network.traces and count <= boosting.MOST_CLASSES
        self.sample = self.tree_sample = Sample.draw(examples, classes, count, MOST_EXAMPLES, seed)
        if self.has_trees:
            most = np.clip(MOST_TREE_INPUTS // self.task.head.linear.in_features, MOST_EXAMPLES[TRAIN], MOST_FOR_TREES)
            self.tree_sample = Sample.draw(
                examples, classes, count, MOST_EXAMPLES | {TRAIN: int(most), SPARE: int(most) // 2}, seed
            )

    def fit_encoder(self, callback: TrainingCallback) -> None:
        """Train memory on the labels, along with the classifier."""
        predictor, finetune = self.predictor, self.predictor.config.finetune
        examples, targets = self.sample.examples.of_part(TRAIN), self._targets(TRAIN)
        self._initialise(ViewedExamples(View.join(list(views_of(predictor, self.name, self.data, examples))), targets))
        objective = EncoderTuning(predictor, self.task, self.data, self.checkpoints, examples, targets)
        parameters = [*self._parameters(), *predictor.memory.parameters()]
        Trainer(predictor, objective, parameters, finetune.finetune_epochs, finetune.finetune_rate, callback).fit()
        self.has_tuned_encoder = True

    def fit_head(self, serving: Predictor | None, callback: TrainingCallback) -> tuple[dict[str, Any], Any]:
        """Train the classifier over frozen memory. Returns its report, and its comparison with the serving model's.

        The newest examples tell the most. So once they have been used to choose and to test, the trees are fitted
        again to all that a backtest does not test on.
        """
        callback.on_progress(Progress("reading labels"))
        inputs, view = read_samples(self.predictor, self.name, self.data, self.tree_sample, self.sample, self.older)
        part_of = torch.from_numpy(self.sample.examples.part).to(self.predictor.device)
        train, validation, test, recent = (
            ViewedExamples(view.select(part_of == part), self._targets(part))
            for part in (TRAIN, VALIDATION, TEST, RECENT)
        )
        del view
        self._fit_network(train, validation, callback)
        del train

        spec = self.task.spec
        report: dict[str, Any] = {"question": spec.question, "classes": spec.classes, "left_out": self.left_out}
        if validation.size:
            if self.has_trees:
                self._fit_trees(inputs, validation, callback)
            self.task.calibration.fit(validation.logits_in_chunks(self.task, self.checkpoints), validation.targets.loss)
            report["validation_auc"] = self._report(VALIDATION, validation)["auc"]
        if self.is_backtest:
            self._finish(inputs, [TRAIN, VALIDATION], recent, callback)
        report |= self._report(TEST, test) if test.size else {"auc": None, "examples": 0}
        comparison = self._compare(serving, test) if serving else None
        if not self.is_backtest:
            self._finish(inputs, [TRAIN, VALIDATION, SPARE, TEST], recent, callback)
        return report | {"tree_share": self.task.spec.tree_share, "threshold": self.task.spec.threshold}, comparison

    def _fit_network(self, train: ViewedExamples, validation: ViewedExamples, callback: TrainingCallback) -> None:
        self._initialise(train)
        objective = HeadTuning(self.task, self.checkpoints, train, validation)
        trainer = Trainer(self.predictor, objective, self._parameters(), self.config.class_epochs, HEAD_RATE, callback)
        trainer.fit(may_keep_start=True)
        self.checkpoints.freeze(self.task)
        with torch.no_grad():
            some = self.task.clamped(train.view.select(slice(None, None, 1 + train.size // CHUNK)))
            self.task.head.mean_embedding.copy_(join([*self.task.enhanced(some)]).mean(0))

    def _boost(self, inputs: Array, parts: list[int], rounds: int | None, callback: TrainingCallback) -> None:
        """With no number of rounds, validation chooses it."""
        sample, stage = self.tree_sample, "trees" if rounds is None else "trees, on all labels"

        def examples(*parts: int) -> boosting.TreeExamples:
            which = np.isin(sample.examples.part, parts)
            offsets = np.log(sample.kept_share)[sample.examples.part[which]]
            return boosting.TreeExamples(inputs[which], sample.classes[which], offsets)

        self.task.trees = boosting.fit_trees(
            examples(*parts),
            None if rounds else examples(VALIDATION),
            rounds or boosting.most_rounds(len(self.task.spec.classes)),
            self.predictor.config.trainer.seed,
            lambda done: callback.on_progress(Progress(stage, done=done)),
        )

    def _fit_trees(self, inputs: Array, validation: ViewedExamples, callback: TrainingCallback) -> None:
        """Give the trees the highest share in the logits that does about best on validation."""
        network = validation.logits_in_chunks(self.task, self.checkpoints)
        self._boost(inputs, [TRAIN], None, callback)
        trees = self.task.tree_logits(validation.view)
        shares = [share for share in TREE_SHARES if share <= HORIZON_TREE_SHARE or not self.config.label_horizon]
        losses = {share: float(validation.targets.loss(torch.lerp(network, trees, share))) for share in shares}
        share = max(share for share, loss in losses.items() if loss <= TREES_LEEWAY * min(losses.values()))
        self.predictor.describe_task(self.name, tree_share=share)
        if not share:
            self.task.trees = None

    def _finish(self, inputs: Array, parts: list[int], recent: ViewedExamples, callback: TrainingCallback) -> None:
        """Fit the trees to these parts, and set the alert threshold."""
        if self.task.trees:
            self._boost(inputs, parts, boosting.rounds_of(self.task.trees), callback)
            examples = self.tree_sample.examples
            newest = examples.time[np.isin(examples.part, parts)].max()
            self.predictor.describe_task(self.name, trained_through=int(newest))
        threshold = threshold_for(1 - self._probabilities(recent)[:, 0], self.config.alert_budget)
        self.predictor.describe_task(self.name, threshold=threshold)

    @torch.no_grad()
    def _compare(self, serving: Predictor, test: ViewedExamples) -> dict[str, Any] | None:
        """Compare on the test examples that the serving model did not learn from, if it answers the same question."""
        ours, theirs = self.task.spec, serving.description.tasks.get(self.name)
        usual, tested = ours.classes[0], self.sample.examples.of_part(TEST)
        if not theirs or theirs.question != ours.question or usual not in theirs.classes:
            return None
        if not (is_unseen := tested.time > theirs.trained_through).any():
            return None
        examples, task = tested.cut(is_unseen), serving.classifier(self.name)
        logits = torch.cat([task(view) for view in views_of(serving, self.name, self.data, examples)])
        their_usual = logits.double().softmax(1)[:, theirs.classes.index(usual)].cpu().numpy()
        return compare("auc", examples.value != usual, -self._probabilities(test)[is_unseen, 0], -their_usual)

    def _targets(self, part: int) -> Targets:
        _, examples, classes, kept_share = self.sample
        in_part = examples.part == part
        checkpoints_before = np.searchsorted(self.checkpoints.time, examples.time[in_part])
        arrays = (classes[in_part], checkpoints_before, np.log(kept_share[part]).astype(np.float32))
        return Targets(*(torch.from_numpy(array).to(self.predictor.device) for array in arrays))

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

    def _probabilities(self, viewed: ViewedExamples) -> Array:
        return viewed.logits_in_chunks(self.task, self.checkpoints).double().softmax(1).cpu().numpy()

    def _report(self, part: int, viewed: ViewedExamples) -> dict[str, Any]:
        spec, target, probabilities = self.task.spec, viewed.targets.classes.cpu().numpy(), self._probabilities(viewed)
        inputs = dict(
            zip(self.predictor.layout.node_inputs, viewed.view.node_inputs[:, 0].cpu().numpy().T, strict=True)
        )
        rules = rule_scores(spec, self.sample.examples.of_part(part), inputs, self.data.labels)
        weight = 1 / self.sample.kept_share[part, target]
        report = class_report(target, probabilities, weight, self.config.alert_budget, rules)
        if spec.threshold is not None:
            report["at_threshold"] = alert_figures(target > 0, 1 - probabilities[:, 0] >= spec.threshold, weight)
        return report
