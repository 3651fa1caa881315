"""Structured logs and Prometheus metrics."""

import logging
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily, Metric
from structlog.stdlib import ProcessorFormatter

REGISTRY = CollectorRegistry()
LATENCIES = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)

REQUEST_SECONDS = Histogram(
    "cpdg_request_seconds", "Time to answer a request", ["route", "status"], buckets=LATENCIES, registry=REGISTRY
)
ACCEPTED_EVENTS = Counter("cpdg_accepted_events", "Events stored through POST /events", registry=REGISTRY)
APPLIED_EVENTS = Counter("cpdg_applied_events", "Events applied to node memory", registry=REGISTRY)
UNKNOWN_FEATURES = Counter(
    "cpdg_unknown_feature_events", "Applied events with a feature that the model does not know", registry=REGISTRY
)
QUERIED_NODES = Counter("cpdg_queried_nodes", "Nodes named in queries", registry=REGISTRY)
COLD_NODES = Counter("cpdg_cold_nodes", "Nodes named in queries that had no event", registry=REGISTRY)
LOOP_RETRIES = Counter("cpdg_loop_retries", "Failed steps of background loops", ["loop"], registry=REGISTRY)
SCORES = Counter("cpdg_scores", "Link scores served, by the tenth that they fall in", ["from"], registry=REGISTRY)
SCORES_BY_TENTH = [SCORES.labels(f"{tenth / 10}") for tenth in range(10)]


def note_scores(scores: list[float]) -> None:
    tenths = [int(score * 9.999) for score in scores]
    for tenth in set(tenths):
        SCORES_BY_TENTH[tenth].inc(tenths.count(tenth))


class Gauge(NamedTuple):
    """A figure from /status. With a `label` it has a value for each key of a dictionary. Two take pairs as keys."""

    name: str
    meaning: str
    value: Any
    label: str | tuple[str, str] | None = None

    def collect(self) -> Iterable[Metric]:
        if self.label:
            has_one = isinstance(self.label, str)
            family = GaugeMetricFamily(self.name, self.meaning, labels=[str(self.label)] if has_one else self.label)
            for key, value in self.value.items():
                if value is not None:
                    family.add_metric([key] if has_one else key, value)
            yield family
        elif self.value is not None:
            yield GaugeMetricFamily(self.name, self.meaning, value=self.value)


def exposition(gauges: list[Gauge]) -> bytes:
    counted = REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        counted = CollectorRegistry()
        multiprocess.MultiProcessCollector(counted)  # type: ignore[no-untyped-call]
    return generate_latest(counted) + b"".join(generate_latest(gauge) for gauge in gauges)


def configure_logs() -> None:
    """One JSON object a line on standard error, or plain lines at a terminal."""
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    ending = (
        [plain] if sys.stderr.isatty() else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    logger = logging.Logger("cpdg")  # unlike print, it does not raise when the disk is full
    logger.addHandler(logging.StreamHandler())
    logging.raiseExceptions = False
    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *ending]
    structlog.configure(processors=processors, logger_factory=lambda *_: logger)
    libraries = logging.StreamHandler()
    libraries.setFormatter(ProcessorFormatter(processors=[ProcessorFormatter.remove_processors_meta, *processors]))
    logging.basicConfig(handlers=[libraries])
