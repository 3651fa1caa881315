"""The shape of a training run's report, as `--json` prints it and the admin API gives it."""

from typing import NotRequired, TypedDict


class LinkFigures(TypedDict):
    """True links against one kind of false link."""

    auc: float
    ap: float
    events: int


class LinkTests(LinkFigures):
    """The figures against random destinations, and those of the harder tests."""

    new_nodes: NotRequired[LinkFigures]
    past_partners: NotRequired[LinkFigures]


class LinkReport(LinkTests):
    rules: dict[str, LinkTests]
    validation_ap: float | None
    validation_ndcg: NotRequired[float | None]  # of top-10 lists, of all destinations and of new ones together
    ranker_trust: NotRequired[float]  # the ranker's share in a link's logit
    mrr: NotRequired[float]
    hits_at_10: NotRequired[float]
    ranked_against: NotRequired[int]
    ranked_events: NotRequired[int]


class TopFigures(TypedDict):
    """Means over the sources that had something to find. Coverage is the share of destinations in their lists."""

    recall: float
    ndcg: float
    coverage: float
    sources: int


class ListTests(TypedDict):
    all: TopFigures | None
    new: TopFigures | None  # What a source had before is left out of both its list and the truth.


class RecommendReport(ListTests):
    """One list for each source at the start of the test part, against the destinations that it has in that part."""

    k: int
    rivals: dict[str, ListTests]


class MeetingReport(TypedDict):
    """The share of some pairs that had met before, which meet again within so many seconds of the test's start."""

    seconds: float
    pairs: int
    predicted_rate: float
    observed_rate: float


class KindReport(TypedDict):
    """The empty name stands for events with no kind, and for rare kinds."""

    targets: list[str]  # They are what is tested, and what a query is about when it names no kind.
    others: list[str]


class Ranking(TypedDict):
    """How well a score puts the cases to alert on first. Precision and recall are at the alert budget."""

    auc: float | None
    ap: NotRequired[float | None]
    precision: NotRequired[float | None]
    recall: NotRequired[float | None]


ReliabilityBin = TypedDict(
    "ReliabilityBin", {"from": float, "to": float, "cases": float, "predicted": float, "observed": float}
)


class AlertFigures(TypedDict):
    """What a threshold that was set before the test part did in it."""

    alert_rate: float
    precision: float | None
    recall: float | None


class ClassFigures(TypedDict, total=False):
    """These are left out if no example fell in the test part."""

    positives: int
    auc_interval: list[float]
    observed_rate: float
    predicted_rate: float
    log_loss: float
    calibration_error: float
    reliability: list[ReliabilityBin]
    alert_budget: float
    at_threshold: AlertFigures  # only in a backtest
    never_flagged: Ranking
    rules: dict[str, Ranking]


class ClassReport(Ranking, ClassFigures):
    question: str
    classes: list[str]
    examples: int
    left_out: NotRequired[int]  # the cases whose classes were too rare to learn
    validation_auc: NotRequired[float | None]
    tree_share: NotRequired[float]  # of the logits; the rest is the network's
    threshold: NotRequired[float]  # the probability of any class but the first, from which a case raises an alert


class Comparison(TypedDict):
    """The new model and the serving one, on the same cases."""

    metric: str
    new: float
    serving: float
    cases: int
    clearly_worse: bool


class Comparisons(TypedDict):
    link: Comparison | None
    recommend: NotRequired[Comparison | None]
    classify: Comparison | None
    tasks: NotRequired[dict[str, Comparison | None]]


class EventCounts(TypedDict):
    finetune: int
    validation: int
    test: int
    strays: NotRequired[int]


class Losses(TypedDict):
    """The mean loss of each epoch."""

    pretrain: list[float]
    finetune: list[float]


class Speed(TypedDict):
    pretrain_events_per_s: float
    finetune_events_per_s: float
    seconds: float
    device: str
    ranks: int
    unused_gpu: NotRequired[str | None]


class BaseFit(TypedDict):
    """What the base model was fitted to."""

    events: int
    erasures: NotRequired[int]  # how often the log had been rewritten


class Report(TypedDict):
    base: NotRequired[BaseFit]  # If it is there, nothing was learned, and the figures are the base model's.
    link: NotRequired[LinkReport]
    recommend: NotRequired[RecommendReport]  # It needs a source with events both before the test part and in it.
    within: NotRequired[MeetingReport]
    kinds: NotRequired[KindReport]
    attributes: NotRequired[dict[str, str]]  # the type of each that is an input
    late_attributes: NotRequired[list[str]]  # They came after the events that it learned from, and so are no input.
    no_links: NotRequired[str]
    tasks: NotRequired[dict[str, ClassReport]]
    untrained_tasks: NotRequired[dict[str, str]]  # why each has no classifier
    classify: NotRequired[ClassReport]  # the task that answers when none is named
    no_classifier: NotRequired[str]
    retrained_task: NotRequired[str]  # If it is there, all other figures are those of the version that was kept.
    comparison: NotRequired[Comparisons]
    events: EventCounts
    losses: Losses
    speed: Speed
