"""The calls that ask the model, and change nothing."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import httpx
import msgspec

from cpdg_client import answers
from cpdg_client.connection import Connection
from cpdg_client.frames import Row
from cpdg_client.steps import Steps, call
from cpdg_client.values import Duration, Id, Time

ROWS_A_QUERY, COSTLY_ROWS_A_QUERY = 10_000, 1000  # The second is the server's limit for what-ifs and reasons.


class ListOptions(TypedDict, total=False):
    """What every list takes besides `k`."""

    offset: int
    allow: Sequence[Id]
    deny: Sequence[Id]
    where: Mapping[str, Any]  # such as {"in_stock": True, "price": {"lte": 20}}
    max_per: str | Sequence[str]  # such as "brand:2"
    attributes: bool  # whether each item comes with its attributes
    time: Time


class Queries[Mode](Connection[Mode]):
    @call
    def score(
        self,
        src: Id,
        dst: Id,
        *,
        kind: str | None = None,
        within: Duration | None = None,
        explain: bool = False,
        time: Time | None = None,
    ) -> Steps[answers.Score]:
        """How likely `dst` is as the next partner of `src`. `within` adds the probability that they meet by then."""
        query = {"src": src, "dst": dst, "kind": kind, "within": within, "explain": explain or None, "time": time}
        return self._ask(answers.Score, "GET", "/score", query)

    @call
    def scores(
        self,
        pairs: Iterable[Sequence[Id]],
        *,
        kind: str | None = None,
        within: Duration | None = None,
        time: Time | None = None,
    ) -> Steps[answers.Scores]:
        """The same for many pairs of a source and a destination."""
        body = {"pairs": list(pairs), "kind": kind, "within": within, "time": time}
        return self._in_parts(answers.Scores, "/score", body, "pairs", ROWS_A_QUERY)

    @call
    def recommend(
        self,
        src: Id | None = None,
        k: int = 10,
        *,
        events: Iterable[Row] | None = None,
        kind: str | None = None,
        exclude_seen: bool = False,
        explain: bool = False,
        **options: Unpack[ListOptions],
    ) -> Steps[answers.Recommendations]:
        """The best destinations for a source, or for a visitor, as if any `events` had just happened."""
        body = {"src": src, "k": k, "events": None if events is None else list(events), "kind": kind, **options}
        body |= {"exclude_seen": exclude_seen, "explain": explain}
        return self._ask(answers.Recommendations, "POST", "/recommend", body=body)

    @call
    def similar(self, node: Id, k: int = 10, **options: Unpack[ListOptions]) -> Steps[answers.SimilarNodes]:
        """The nodes of the same side that go with this one."""
        return self._ask(answers.SimilarNodes, "POST", "/similar", body={"node": node, "k": k, **options})

    @call
    def audience(
        self,
        dst: Id,
        k: int = 10,
        *,
        within: Duration | None = None,
        kind: str | None = None,
        exclude_seen: bool = False,
        **options: Unpack[ListOptions],
    ) -> Steps[answers.Audience]:
        """The sources that are likeliest to meet this destination soon."""
        body = {"dst": dst, "k": k, "within": within, "kind": kind, "exclude_seen": exclude_seen, **options}
        return self._ask(answers.Audience, "POST", "/audience", body=body)

    @call
    def classify(
        self, node: Id, task: str | None = None, *, explain: bool = False, time: Time | None = None
    ) -> Steps[answers.Classification]:
        """A node's class probabilities. `task` may be left out when there is one."""
        query = {"node": node, "task": task, "explain": explain or None, "time": time}
        return self._ask(answers.Classification, "GET", "/classify", query)

    @call
    def classify_many(
        self, nodes: Iterable[Id], task: str | None = None, *, explain: bool = False, time: Time | None = None
    ) -> Steps[answers.Verdicts[answers.NodeVerdict]]:
        """The same for many nodes, with an entry in `results` for each."""
        body = {"nodes": list(nodes), "task": task, "explain": explain, "time": time}
        most = COSTLY_ROWS_A_QUERY if explain else ROWS_A_QUERY
        return self._in_parts(answers.Verdicts[answers.NodeVerdict], "/classify", body, "nodes", most)

    @call
    def what_if(
        self, event: Row, task: str | None = None, *, explain: bool = False, time: Time | None = None
    ) -> Steps[answers.WhatIf]:
        """The class of an event's source, as if the event had happened. Nothing is stored."""
        body = {"event": event, "task": task, "explain": explain, "time": time}
        return self._ask(answers.WhatIf, "POST", "/classify", body=body)

    @call
    def what_ifs(
        self, events: Iterable[Row], task: str | None = None, *, explain: bool = False, time: Time | None = None
    ) -> Steps[answers.Verdicts[answers.EventVerdict]]:
        """The same for many events, which do not see each other."""
        body = {"events": list(events), "task": task, "explain": explain, "time": time}
        return self._in_parts(answers.Verdicts[answers.EventVerdict], "/classify", body, "events", COSTLY_ROWS_A_QUERY)

    @call
    def embedding(self, node: Id, *, time: Time | None = None) -> Steps[answers.Embedding]:
        """A node's embedding. Only those of one version are comparable."""
        return self._ask(answers.Embedding, "GET", "/embedding", {"node": node, "time": time})

    @call
    def neighbourhood(self, node: Id, *, attributes: bool = False) -> Steps[answers.Neighbourhood]:
        """A node's activity and its newest partners."""
        return self._ask(answers.Neighbourhood, "GET", "/neighbourhood", {"node": node, "attributes": attributes})

    @call
    def node(self, node: Id) -> Steps[answers.Node]:
        """A node's attributes."""
        return self._ask(answers.Node, "GET", "/nodes", {"node": node})

    @call
    def label_counts(self, task: str | None = None) -> Steps[answers.LabelCounts]:
        """How many labels stand in each class."""
        return self._ask(answers.LabelCounts, "GET", "/labels", {"task": task})

    @call
    def status(self) -> Steps[answers.Status]:
        """The log's size, the version that serves, and any problem."""
        return self._ask(answers.Status, "GET", "/status")

    @call
    def is_live(self) -> Steps[bool]:
        """Whether the server answers at all. It is asked once."""
        return self._probe("/health/live")

    @call
    def is_ready(self) -> Steps[bool]:
        """Whether it can answer queries. It is asked once."""
        return self._probe("/health/ready")

    @call
    def metrics(self) -> Steps[str]:
        """The Prometheus metrics, as text."""
        return self._ask(str, "GET", "/metrics")

    def _in_parts[T: answers.Answer](
        self, answer: type[T], path: str, body: dict[str, Any], key: str, most: int
    ) -> Steps[T]:
        """Ask about the rows under `key`, so many at a time. If the version changes midway, it starts again."""
        bodies = [body | {key: rows} for rows in itertools.batched(body[key], most, strict=False)] or [body]
        parts: list[T] = []
        while len(parts) < len(bodies):
            part = yield from self._ask(answer, "POST", path, body=bodies[len(parts)])
            parts = [*parts, part] if not parts or part.model == parts[0].model else []
        lists = [name for name in parts[0].__struct_fields__ if isinstance(getattr(parts[0], name), list)]
        joined = {name: [each for part in parts for each in getattr(part, name)] for name in lists}
        return msgspec.structs.replace(parts[0], **joined | {"cold": list(dict.fromkeys(joined["cold"]))})

    def _probe(self, path: str) -> Steps[bool]:
        outcome = yield self._request("GET", path, None)
        return isinstance(outcome, httpx.Response) and outcome.is_success
