"""The summary of a file and the report of a training run, as lines for people to read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

DEFAULT_TASK = "default"  # The model's own constant would import NumPy, which --help should not wait for.
INITIALS = ("auc", "ap", "ndcg")
RIVALS = {"trending": "trending", "most_frequent": "its own most frequent", "item_to_item": "EASE, with trend"}


def _some(items: Sequence[object], total: int) -> str:
    return ", ".join(map(str, items)) + (", ..." if total > len(items) else "")


def file_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"{summary['file']} ({summary['format']})"
    yield from (f"  {name:<11}{text}" for name, text in _file_facts(summary))
    if summary.get("dry_run"):
        yield "  Nothing was stored: this was a dry run."


def _file_facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    typed = [f"{name} ({kind})" for name, kind in summary.get("feature_types", {}).items()]
    named_as = "attributes" if "attributes" in summary["columns"] else "features"
    for role, columns in (summary["columns"] | ({named_as: typed} if typed else {})).items():
        if columns:
            yield role, columns if isinstance(columns, str) else _some(columns[:12], len(columns))
    filtered, shift = summary["filtered_out"], summary.get("shifted_by_days")
    yield "rows", f"{summary['rows']:,}" + (f", and {filtered:,} filtered out" if filtered else "")
    if "distinct_dst" in summary:
        kinds = "two kinds of node" if summary["bipartite"] else "one kind of node"
        yield "nodes", f"{summary['distinct_src']:,} sources and {summary['distinct_dst']:,} destinations, {kinds}"
    elif "distinct_src" in summary:
        yield "nodes", f"{summary['distinct_src']:,}, and the events have no destination"
    elif "known_nodes" in summary:
        yield (
            "nodes",
            f"{summary['known_nodes']:,} are in the log, and {summary['rows'] - summary['known_nodes']:,} are new",
        )
    if summary["first"]:
        yield "span", f"{summary['first']} to {summary['last']}" + (f", shifted by {shift:,} days" if shift else "")
    for bad in summary["bad_rows"]:
        yield "unusable", f"{bad['rows']:,}: {bad['reason']} (line {_some(bad['lines'], bad['rows'])})"
    if summary.get("unmatched"):
        yield "left out", f"{summary['unmatched']:,} match no event or node"
    if "matched" in summary:
        yield (
            "matched",
            f"{summary['matched']:,} are in the log already, {summary['differing']:,} of them with other values",
        )
    if "import" in summary:
        yield "stored", "{accepted:,} as import {import}; {duplicates:,} were there already".format_map(summary)
        if summary["replaced"]:
            yield "replaced", f"{summary['replaced']:,} events now have the file's values"
        if summary["erased"]:
            yield "left out", f"{summary['erased']:,} are from before their node was erased"
        if reshaped := summary.get("reshaped"):
            kinds = "two kinds" if summary["bipartite"] else "one kind"
            yield "earlier", f"the log's {reshaped:,} events now have {kinds} of node too"
        if moved := summary.get("moved_back"):
            yield "earlier", f"{moved:,} trial events count as of this log's end, so that they age no node"
        if summary["unknown_features"]:
            yield "new", f"the serving version does not read {', '.join(summary['unknown_features'][:12])}: retrain"
        if summary["unknown_kinds"]:
            yield (
                "new",
                f"the serving version does not know the kinds {', '.join(summary['unknown_kinds'][:12])}: retrain",
            )
        if summary["unknown_tasks"]:
            yield "new", f"no serving task learns from the labels of {', '.join(summary['unknown_tasks'][:12])}"
        if summary["rejected"]:
            yield "rejected", f"{summary['rejected']:,}, such as: {summary['rejections'][0]}"
            if summary["columns"].get("event") and not summary["accepted"] + summary["duplicates"]:
                yield "", "No label matched. Events have ids only if they were imported with --id."


def _table(title: str, rows: Mapping[str, Any], *keys: str) -> Iterator[str]:
    yield f"  {title:<36}" + "".join(f"{key.upper() if key in INITIALS else key.replace('_', ' '):>11}" for key in keys)
    for name, results in rows.items():
        if results:
            cells = ("-" if results[key] is None else f"{results[key]:.4f}" for key in keys)
            yield f"  {name:<36}" + "".join(f"{cell:>11}" for cell in cells)


def _rules(results: Mapping[str, Any]) -> dict[str, Any]:
    return {f"rule: {name.replace('_', ' ')}": rule for name, rule in results["rules"].items()}


def headline_figures(metrics: Mapping[str, Any]) -> list[str]:
    lists = metrics.get("recommend", {}).get("all") or {}
    figures = {"link AP": metrics.get("link", {}).get("ap"), "NDCG@10": lists.get("ndcg")}
    for task, classes in metrics["tasks"].items():
        figures["class AUC" if task == DEFAULT_TASK else f"{task} AUC"] = classes["auc"]
    origin = [f"the base model, fitted to {metrics['base']['events']:,} events"] if "base" in metrics else []
    return origin + [f"{name} {value:.4f}" for name, value in figures.items() if value]


def metric_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    speed = metrics["speed"]
    effort = "{seconds:.0f} s on {device}"
    if task := metrics.get("retrained_task"):
        yield from _class_lines(task, metrics["tasks"][task])
        yield "Memory, links and any other tasks are kept as they were."
    else:
        yield from _whole_model_lines(metrics)
        if "base" in metrics:
            effort += ", to fit the base model with no gradient step"
        elif "link" in metrics:
            effort += "; pre-training {pretrain_events_per_s:,.0f}"
            effort += " and fine-tuning {finetune_events_per_s:,.0f} events a second"
    if speed["unused_gpu"]:
        yield f"It trained on the CPU: {speed['unused_gpu']}."
    yield effort.format_map(speed)


def _whole_model_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    if strays := metrics["events"]["strays"]:
        yield f"Left out of training, as their times lie far from all the rest: {strays:,} of the events."
        yield "  One that is the newest sets the present, and so ages every node. See `cpdg events` and `delete-event`."
    if kinds := metrics.get("kinds"):
        targets, others = (", ".join(name or "(any other)" for name in kinds[part]) for part in ("targets", "others"))
        yield f"Target kinds, which are predicted and tested: {targets}." + (f" Also read: {others}." if others else "")
    if attributes := metrics.get("attributes"):
        yield f"Attributes read: {', '.join(f'{name} ({kind})' for name, kind in attributes.items())}."
    if late := metrics.get("late_attributes"):
        yield f"Not read, as they came after the events to learn from: {_some(late[:12], len(late))}."
        yield "  If they held all along, import them again with --from-start, and retrain."
    if "link" in metrics:
        yield from _link_lines(metrics["link"])
    else:
        yield f"No links: {metrics['no_links']}." if "no_links" in metrics else "The log is too small to test on."
    if "recommend" in metrics:
        yield from _list_lines(metrics["recommend"])
    if within := metrics.get("within"):
        rates = "{predicted_rate:.2%} were predicted to meet again, and {observed_rate:.2%} did".format_map(within)
        yield f"Within {within['seconds'] / 86400:.3g} days, of {within['pairs']:,} pairs that had met, {rates}."
    for task, classes in metrics["tasks"].items():
        yield from _class_lines(task, classes)
    for task, reason in metrics["untrained_tasks"].items():
        yield f"No classifier{'' if task == DEFAULT_TASK else f' for {task}'}: {reason}."


def _link_lines(link: Mapping[str, Any]) -> Iterator[str]:
    yield "Links"
    parts = {"  new nodes only": link.get("new_nodes"), "  against past partners": link.get("past_partners")}
    yield from _table(f"{link['events']:,} test events", {"CPDG": link, **parts, **_rules(link)}, "auc", "ap")
    if "mrr" in link:
        yield "  MRR {mrr:.4f} and hits@10 {hits_at_10:.4f}, against {ranked_against:,} negatives".format_map(link)


def _list_lines(lists: Mapping[str, Any]) -> Iterator[str]:
    yield f"Recommendations: each source's top {lists['k']} as the test part begins, against what it has in that part"
    rows = {"CPDG": lists} | {f"rival: {RIVALS[name]}": rival for name, rival in lists["rivals"].items()}
    for kind, title in (("all", "any destination"), ("new", "new to the source")):
        if lists[kind]:
            figures = {name: row[kind] for name, row in rows.items()}
            yield from _table(f"{lists[kind]['sources']:,} sources, {title}", figures, "recall", "ndcg", "coverage")


def _class_lines(task: str, classes: Mapping[str, Any]) -> Iterator[str]:
    title = "Classes" if task == DEFAULT_TASK else f"Task {task}, with the classes"
    yield f"{title} {_some(classes['classes'][:10], len(classes['classes']))}. {classes['question']}"
    if classes["left_out"]:
        yield f"  Cases left out, as their classes are too rare to learn: {classes['left_out']:,}. See `cpdg labels`."
    if not classes["examples"]:
        yield "  No labels fell in the test part."
        return
    rows = {"CPDG": classes, "  never-flagged nodes only": classes.get("never_flagged"), **_rules(classes)}
    title = "{examples:,} cases, {positives:,} positive".format_map(classes)
    yield from _table(title, rows, "auc", "ap", "precision", "recall")
    usual, budget = classes["classes"][0], 100 * classes["alert_budget"]
    yield f"  Positive is any class but {usual!r}. Precision and recall are for alerts on the top {budget:g}%."
    if "threshold" in classes:
        yield f"  A case raises an alert from a risk of {classes['threshold']:.4g}, set to keep to that share."
    if decided := classes.get("at_threshold"):
        yield from _table("In the test part", {"at that threshold": decided}, "alert_rate", "precision", "recall")
    if "auc_interval" in classes:
        yield "  AUC's 95% interval is {:.3f} to {:.3f}.".format(*classes["auc_interval"])
    bins = {"{from:g} to {to:g}: {cases:,.0f} cases".format_map(row): row for row in classes["reliability"]}
    yield from _table(f"Reliability; mean error {classes['calibration_error']:.4f}", bins, "predicted", "observed")
