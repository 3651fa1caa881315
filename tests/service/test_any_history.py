"""Whatever is sent, imported, corrected, undone and erased, the service agrees with a plain model of the log."""

import contextlib
import itertools
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from app.errors import ConflictError
from benchmarks.streams import dataset
from model.events import NO_EVENT, Labels
from model.ids import node_keys
from model.state.advance import look
from model.state.replay import apply
from model.tasks.classes.counting import label_changes
from model.times import parse_time
from tests.deployments import ADMIN, END, HISTORY

HTTP = "HTTP"
SOURCES, DESTINATIONS = ["u1", "u2", "newcomer"], ["i7", "i14", "new item"]
PAIRS = [list(pair) for pair in itertools.product([*SOURCES, "u3"], DESTINATIONS)]

ids = st.integers(0, 11).map(lambda n: f"e{n}")
classes = st.sampled_from(["big", "small"])
contents = st.fixed_dictionaries(
    {
        "src": st.sampled_from(SOURCES),
        "dst": st.sampled_from(DESTINATIONS),
        "time": st.sampled_from([END - 50_000, END - 100, END, END + 1, END + 500, END + 9000]),
        "amount": st.sampled_from([5.0, 500.0]),
        "label": st.none() | classes,
    }
)
batches = st.dictionaries(ids, contents, min_size=1, max_size=4)


@dataclass(eq=False)
class Entry:
    """An event or a label, and the imports (or HTTP) that sent it."""

    content: dict
    senders: set = field(default_factory=set)
    ends: tuple = ()  # of a label's event


def as_event(content):
    return {name: content[name] for name in ("src", "dst", "time", "label")} | {
        "features": {"amount": content["amount"]}
    }


class History(RuleBasedStateMachine):
    def __init__(self, deployment, folder):
        super().__init__()
        self.deployment, self.folder, self.server = deployment, folder, contextlib.ExitStack()
        self.client = self.server.enter_context(deployment.serve())
        self.base, self.events, self.labels = list(HISTORY), {}, []
        self.erased, self.imports, self.held, self.clock = set(), set(), [], itertools.count(END + 10_000)

    def arrive(self, batch, sender):
        for name, content in batch.items():
            if not {content["src"], content["dst"]} & self.erased:
                if name not in self.events:
                    back = [
                        each for each in self.held if each.content["event"] == name and each.ends[0] == content["src"]
                    ]
                    self.held, self.labels = [each for each in self.held if each not in back], self.labels + back
                self.events.setdefault(name, Entry(content)).senders.add(sender)

    def repeating(self, batch):
        """Where an id is taken, the event is sent again as it stands."""
        return {name: self.events[name].content if name in self.events else each for name, each in batch.items()}

    def run_import(self, *arguments):
        number = self.deployment.command("import", *arguments, "--json")["files"][0]["import"]
        self.imports.add(number)
        return number

    def import_events(self, batch, *options):
        lines = [",".join(str(each[key] or "") for key in each) + f",{name}" for name, each in batch.items()]
        header = ",".join([*next(iter(batch.values())), "n"])
        (path := self.folder / "events.csv").write_text("\n".join([header, *lines]))
        return self.run_import(path, "--id", "n", "--features", "amount", *options)

    @staticmethod
    def in_file_order(batch):
        ordered = sorted(batch.items(), key=lambda item: item[1]["time"])
        return {name: dict(sorted(content.items())) for name, content in ordered}

    @rule(batch=batches)
    def post_events(self, batch):
        batch = self.repeating(batch)
        self.client.post(
            "/events", json=[as_event(each) | {"id": name} for name, each in batch.items()]
        ).raise_for_status()
        self.arrive(batch, HTTP)

    @rule(batch=batches)
    def import_a_file(self, batch):
        batch = self.in_file_order(self.repeating(batch))
        self.arrive(batch, self.import_events(batch))

    @precondition(lambda self: self.events)
    @rule(data=st.data(), content=contents)
    def correct_an_event(self, data, content):
        name = data.draw(st.sampled_from(sorted(self.events)))
        entry = self.events[name]
        if content == entry.content or {content["src"], content["dst"]} & self.erased:
            return
        with pytest.raises(ConflictError):
            self.import_events({name: content})
        entry.senders.add(self.import_events({name: content}, "--replace"))
        entry.content = content

    @precondition(lambda self: self.events)
    @rule(data=st.data(), value=classes, by_file=st.booleans())
    def label_an_event(self, data, value, by_file):
        name, known = data.draw(st.sampled_from(sorted(self.events))), next(self.clock)
        earlier = [each for each in self.labels if each.content["event"] == name]
        if value == (earlier[-1].content["label"] if earlier else self.events[name].content["label"]):
            value = {"big": "small", "small": "big"}[value]
        label, sender = {"event": name, "label": value, "known": known}, HTTP
        if by_file:
            (path := self.folder / "labels.csv").write_text(f"event,label,known\n{name},{value},{known}")
            sender = self.run_import("--labels", path)
        else:
            assert self.client.post("/labels", json=label).json()["accepted"] == 1
        self.labels.append(Entry(label, {sender}))

    def ends(self, name):
        return self.events[name].content["src"], self.events[name].content["dst"]

    @rule(value=classes)
    def label_a_node(self, value):
        label = {"node": "u3", "time": END, "label": value, "known": next(self.clock)}
        if self.client.post("/labels", json=label).json()["accepted"]:
            self.labels.append(Entry(label | {"event": None}, {HTTP}))

    def remove_events(self, names):
        for label in [label for label in self.labels if label.content["event"] in names]:
            label.ends = self.ends(label.content["event"])
            self.labels.remove(label)
            self.held.append(label)
        for name in names:
            del self.events[name]

    @precondition(lambda self: self.imports)
    @rule(data=st.data())
    def undo_an_import(self, data):
        self.imports.remove(number := data.draw(st.sampled_from(sorted(self.imports))))
        self.client.delete(f"/admin/imports/{number}", headers=ADMIN).raise_for_status()
        for entry in (*self.events.values(), *self.labels, *self.held):
            entry.senders.discard(number)
        self.remove_events([name for name, entry in self.events.items() if not entry.senders])
        self.labels, self.held = ([label for label in some if label.senders] for some in (self.labels, self.held))

    @precondition(lambda self: self.events)
    @rule(data=st.data())
    def delete_an_event(self, data):
        name = data.draw(st.sampled_from(sorted(self.events)))
        self.client.delete("/admin/events", params={"id": name}, headers=ADMIN).raise_for_status()
        self.remove_events([name])

    @rule(node=st.sampled_from(["u2", "newcomer", "new item"]))
    def erase(self, node):
        if self.client.delete("/admin/nodes", params={"node": node}, headers=ADMIN).is_success:
            self.erased.add(node)
        self.base = [event for event in self.base if node not in (event["src"], event["dst"])]
        self.remove_events([name for name in self.events if node in self.ends(name)])
        self.held = [label for label in self.held if node not in label.ends]

    @rule()
    def restart(self):
        self.server.close()
        self.client = self.server.enter_context(self.deployment.serve())

    @torch.no_grad()
    def expected(self, time):
        """By one replay of the plain model in time order. No part of it is read from the service's log."""
        events = [*self.base, *(as_event(entry.content) for entry in self.events.values())]
        data, newest = dataset(events), max(event["time"] for event in events) * 10**6
        parts, standing = (
            [data.labels[data.labels.time < newest]],
            {n: e.content["label"] for n, e in self.events.items()},
        )
        for label in (entry.content for entry in self.labels):
            on = self.events[label["event"]].content if label["event"] else {"src": "u3", "dst": "u3", "time": END}
            node, partner = node_keys([on["src"], on["dst"]])
            value, replaces = (np.array([each], object) for each in (label["label"], standing.get(label["event"])))
            numbers = np.array([[node], [on["time"] * 10**6], [NO_EVENT], [label["known"] * 10**6], [partner]])
            parts.append(Labels(*numbers[:3], value, numbers[3], replaces, numbers[4], np.array(["default"], object)))
            standing[label["event"]] = label["label"]

        predictor = self.deployment.predictor("v1")
        table = predictor.table()
        stream = table.stream(data.in_time_order().events)
        apply(
            table, stream._replace(label_changes=label_changes(predictor.description.task(), table, Labels.join(parts)))
        )
        rows = table.admit(node_keys(itertools.chain(*PAIRS)).reshape(-1, 2))
        scores = predictor.link(look(table, rows, np.full(len(rows), time))).sigmoid()[:, 0]
        return scores, predictor.classifier("default")(
            look(table, rows[:, :1].copy(), table.histories["last"][rows[:, 0]])
        ).softmax(1)

    def teardown(self):
        with self.server:
            self.deployment.await_order(self.client)
            status = self.client.get("/status").json()
            assert (status["events"], status["labels"]) == (
                len(self.base) + len(self.events),
                len(self.labels + self.held),
            )
            links = self.client.post("/score", json={"pairs": PAIRS}).json()
            results = self.client.post("/classify", json={"nodes": [src for src, _ in PAIRS]}).json()["results"]
            scores, probabilities = self.expected(parse_time(links["time"]))
            np.testing.assert_allclose(links["scores"], scores, atol=1e-4)
            np.testing.assert_allclose(
                [list(each["probabilities"].values()) for each in results], probabilities, atol=1e-4
            )


@pytest.mark.parametrize("kind", [pytest.param("embedded", marks=pytest.mark.slow), "production"])
def test_any_history_gives_the_answers_of_a_plain_replay(deploy, trained_backup, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("app.memory.order.QUIET_SECONDS", 0.05)
    monkeypatch.setattr("app.memory.order.EVENTS_A_SECOND_OF_REST", 10**6)
    run_state_machine_as_test(
        lambda: History(deploy(kind, snapshot_after_events=5).restore(trained_backup), tmp_path),
        settings=settings(max_examples=5 if kind == "embedded" else 3, stateful_step_count=25),
    )
