"""A classifier's test figures, beside those of rules that need no training."""

from typing import Any

import numpy as np

from model.description import TaskSpec
from model.events import Array, Labels
from model.lookup import newest_before
from model.tasks.classes.examples import Examples
from model.tasks.classes.labels import known_at
from model.tasks.classes.metrics import class_metrics, ranking


def rule_scores(task: TaskSpec, examples: Examples, inputs: dict[str, Array], labels: Labels) -> dict[str, Array]:
    """How risky each rule finds each example. `inputs` has the examples' node inputs, by name."""
    rules = {"longest_idle": inputs["activity.idle"], "fewest_events": -inputs["activity.events"]}
    alerts = labels[(labels.task == task.labels_from) & (labels.value != task.classes[0])]
    known = known_at(alerts, task.label_delay)
    order = np.argsort(known)
    flagged = newest_before(alerts.node[order], examples.node, np.searchsorted(known[order], examples.time)) >= 0
    return rules | {"blocklist": flagged} if flagged.any() else rules


def class_report(
    target: Array, probabilities: Array, weight: Array, budget: float, rules: dict[str, Array]
) -> dict[str, Any]:
    report = class_metrics(target, probabilities, weight, budget) | {"alert_budget": budget}
    if "blocklist" in rules:
        rest = ~rules["blocklist"]
        report["never_flagged"] = ranking(target[rest] > 0, probabilities[rest, 1:].sum(1), weight[rest], budget)
    by_rule = {name: ranking(target > 0, scores.astype(float), weight, budget) for name, scores in rules.items()}
    return report | {"rules": by_rule}


def alert_figures(truth: Array, is_alert: Array, weight: Array) -> dict[str, float | None]:
    alerts, positives, caught = (float(weight[which].sum()) for which in (is_alert, truth, is_alert & truth))
    return {
        "alert_rate": alerts / float(weight.sum()),
        "precision": caught / alerts if alerts else None,
        "recall": caught / positives if positives else None,
    }
