"""Gives a model its classifier: picks the examples, trains, calibrates and tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from model.evaluation.classes import class_metrics, ranking
from model.evaluation.comparison import compare
from model.events import Array, Dataset
from model.labels.examples import TEST, TRAIN, VALIDATION, Cuts, Examples
from model.labels.known import known_at, reports
from model.labels.selection import choose_lesson, question_for
from model.lookup import newest_before
from model.predictor import Predictor
from model.pretrain.checkpoints import Checkpoints
from model.state.replay import replay
from model.state.stream import Queries
from model.state.view import View
from model.traces.activity import COUNT, IDLE
from model.training.class_objectives import Answers, EncoderTuning, HeadTuning, all_logits
from model.training.fit import Fit
from model.training.watch import Progress, Watch

MOST_EXAMPLES = {TRAIN: 60_000, VALIDATION: 40_000, TEST: 150_000}
HEAD_RATE = 2e-3
LINEAR_PRIOR = 10.0  # the precision of a normal prior on the linear model's weights
CALIBRATION_PRIOR = 10.0


class Classification:
    """Raises NothingToLearnError, before it changes the model, when the labels cannot give a classifier."""

    def __init__(self, predictor: Predictor, data: Dataset, cuts: Cuts | None, checkpoints: Checkpoints) -> None:
        self.predictor, self.data, self.checkpoints = predictor, data, checkpoints
        config = predictor.config
        lesson, classes = choose_lesson(data, config, cuts)
        torch.manual_seed(config.seed)
        predictor.add_classifier(question_for(lesson, classes, data.events, config))
        predictor.eval()

        examples = lesson.examples.cut(np.lexsort((lesson.examples.time, lesson.examples.after)))
        number = {name: at for at, name in enumerate(classes)}
        target = np.array([number.get(name, -1) for name in examples.value.tolist()])
        self.shares = {
            part: _shares(target[examples.part == part], len(classes), most) for part, most in MOST_EXAMPLES.items()
        }
        chance = np.stack(list(self.shares.values()))[examples.part, target]
        kept = (target >= 0) & (np.random.default_rng(config.seed).random(len(target)) < chance)
        self.examples, self.target = examples.cut(kept), target[kept]
        self.left_out = int(np.sum(target < 0))

    def _answers(self, part: int) -> Answers:
        which = self.examples.part == part
        taken = np.searchsorted(self.checkpoints.time, self.examples.time[which])
        arrays = (self.target[which], taken, np.log(self.shares[part]).astype(np.float32))
        return Answers(*(torch.from_numpy(array).to(self.predictor.nodes.device) for array in arrays))

    def _views(self, predictor: Predictor, examples: Examples) -> View:
        table = predictor.table()
        stream = predictor.stream(table, self.data.events[: examples.after[-1]])
        stream = stream._replace(reports=reports(predictor, table, self.data.labels))
        queries = Queries(table.admit(examples.node)[:, None], examples.time, examples.after)
        return View.join(list(replay(predictor, table, stream, queries)))

    def _begin(self, view: View, answers: Answers) -> None:
        """Start from the link task's embedding, and from a fitted linear model of the traces."""
        head = self.predictor.class_head
        if not self.predictor.config.class_encoder or not head.out.weight.any():
            self.predictor.classes.encoder.load_state_dict(self.predictor.links.encoder.state_dict())
        head.note_ranges(view)
        head.standardise.fit(head.facts(view))
        facts = head.standardise(head.facts(view))
        nn.init.zeros_(head.linear.weight)
        _minimise(
            lambda: answers.loss(head.linear(facts)) + LINEAR_PRIOR / len(facts) * head.linear.weight.square().sum(),
            list(head.linear.parameters()),
        )

    def _parameters(self) -> list[nn.Parameter]:
        head = self.predictor.class_head
        own = [weight for name, weight in head.named_parameters() if not name.startswith("linear.")]
        return [*self.predictor.classes.parameters(), *own]

    def fit_encoder(self, watch: Watch) -> None:
        predictor, config = self.predictor, self.predictor.config
        examples, answers = self.examples.cut(self.examples.part == TRAIN), self._answers(TRAIN)
        self._begin(self._views(predictor, examples), answers)
        objective = EncoderTuning(predictor, self.data.events, self.data.labels, self.checkpoints, examples, answers)
        parameters = [*self._parameters(), *predictor.memory.parameters()]
        Fit(predictor, objective, parameters, config.finetune_epochs, config.finetune_rate, watch).run()

    def fit_head(self, watch: Watch) -> dict[str, Any]:
        """Returns the report."""
        predictor, config, checkpoints = self.predictor, self.predictor.config, self.checkpoints
        watch.note(Progress("reading labels"))
        view = self._views(predictor, self.examples)
        train, validation, test = (
            (view.select(torch.from_numpy(self.examples.part == part).to(view.states.device)), self._answers(part))
            for part in (TRAIN, VALIDATION, TEST)
        )
        del view
        self._begin(*train)
        objective = HeadTuning(predictor, checkpoints, train, validation)
        Fit(predictor, objective, self._parameters(), config.class_epochs, HEAD_RATE, watch).run(may_keep_start=True)
        if len(validation[1].target):
            self._calibrate(all_logits(predictor, checkpoints, *validation), validation[1])
        checkpoints.freeze(predictor.classes)

        assert predictor.question
        question = predictor.question
        report: dict[str, Any] = {"question": question.text, "classes": question.classes, "left_out": self.left_out}
        if len(validation[1].target):
            report["validation_auc"] = self._graded(VALIDATION, *validation)["auc"]
        return report | (self._graded(TEST, *test) if len(test[1].target) else {"auc": None, "examples": 0})

    @torch.no_grad()
    def compare(self, serving: Predictor) -> dict[str, Any] | None:
        """On the test examples that the serving model did not learn from, if it answers the same question."""
        ours, theirs = self.predictor.question, serving.question
        if not ours or not theirs or ours.text != theirs.text or ours.classes[0] not in theirs.classes:
            return None
        examples = self.examples.cut((self.examples.part == TEST) & (self.examples.time > theirs.through))
        if not len(examples.time):
            return None
        new, old = (
            -model.classify(self._views(model, examples)).log_softmax(1)[:, usual].cpu().numpy()
            for model, usual in ((self.predictor, 0), (serving, theirs.classes.index(ours.classes[0])))
        )
        return compare("auc", examples.value != ours.classes[0], new, old)

    def _calibrate(self, logits: Tensor, answers: Answers) -> None:
        """One temperature and a bias for each class, drawn towards no change where validation has few cases."""
        change = nn.Parameter(logits.new_zeros(1 + logits.shape[1]))
        prior = CALIBRATION_PRIOR / len(logits)
        centre = logits.mean(0)

        def calibrated() -> Tensor:
            return (logits - centre) * change[0].exp() + centre + change[1:]

        _minimise(lambda: answers.loss(calibrated()) + prior * change.square().sum(), [change])
        scale = change[0].detach().exp()
        shift = centre * (1 - scale) + change[1:].detach()
        self.predictor.class_head.calibration.copy_(torch.stack([scale.expand_as(shift), shift]))

    def _graded(self, part: int, view: View, answers: Answers) -> dict[str, Any]:
        predictor, examples = self.predictor, self.examples.cut(self.examples.part == part)
        budget, target = predictor.config.alert_budget, answers.target.cpu().numpy()
        probabilities = all_logits(predictor, self.checkpoints, view, answers).double().softmax(1).cpu().numpy()
        weight, inputs = 1 / self.shares[part][target], view.node_inputs[:, 0].cpu().numpy()

        assert predictor.question
        alerts = self.data.labels[self.data.labels.value != predictor.question.classes[0]]
        known = known_at(alerts, predictor.config)
        order = np.argsort(known)
        flagged = newest_before(alerts.node[order], examples.node, np.searchsorted(known[order], examples.time)) >= 0
        rules = {"longest_idle": inputs[:, IDLE], "fewest_events": -inputs[:, COUNT]}
        report = class_metrics(target, probabilities, weight, budget) | {"alert_budget": budget}
        if flagged.any():
            rules["blocklist"], rest = flagged, ~flagged
            report["never_flagged"] = ranking(target[rest] > 0, probabilities[rest, 1:].sum(1), weight[rest], budget)
        return report | {"rules": {name: ranking(target > 0, 1.0 * s, weight, budget) for name, s in rules.items()}}


def _shares(target: Array, classes: int, most: int) -> Array:
    """The share of each class to keep so that at most `most` examples stay, taken from the largest classes."""
    counts = np.bincount(target[target >= 0], minlength=classes)
    cap = most
    while np.minimum(counts, cap).sum() > most:
        cap = cap * 9 // 10
    return np.minimum(1, cap / counts.clip(1))


def _minimise(loss: Callable[[], Tensor], parameters: list[nn.Parameter]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)
