"""Fails when the client and the server's OpenAPI schema part ways."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import httpx
import msgspec
import pytest

from app import limits
from app.api.factory import create_app
from app.settings import Settings
from app.sql.trial_events import MOST_TRIAL_EVENTS
from cpdg_client import Client, frames, queries, sending
from cpdg_client.connection import Connection

EVENT, TIME = {"src": "a", "dst": "b"}, {"time": 1}
LISTED = {"offset": 1, "allow": [1], "deny": [2], "where": {"a": 1}, "max_per": "a:1", "attributes": True, **TIME}
DRY = {"dry_run": True}

# Each call, with every option that it has.
CALLS = {
    "send": {"events": [EVENT], "bipartite": True, "allow_gap": True, **DRY},
    "send_labels": {"labels": [{"node": "a", "label": "b"}], "allow_gap": True, **DRY},
    "send_nodes": {"nodes": [{"node": "a"}], **DRY},
    "score": {**EVENT, "kind": "k", "within": 1, "explain": True, **TIME},
    "scores": {"pairs": [(1, 2)], "kind": "k", "within": 1, **TIME},
    "recommend": {"src": 1, "events": [], "kind": "k", **LISTED},
    "similar": {"node": 1, **LISTED},
    "audience": {"dst": 1, "within": 1, "kind": "k", **LISTED},
    "classify": {"node": 1, "task": "t", "explain": True, **TIME},
    "classify_many": {"nodes": [1], "task": "t", **TIME},
    "what_if": {"event": EVENT, "task": "t", **TIME},
    "what_ifs": {"events": [EVENT], "task": "t", **TIME},
    "embedding": {"node": 1, **TIME},
    "neighbourhood": {"node": 1},
    "node": {"node": 1},
    "label_counts": {"task": "t"},
    "retrain": {"set": {}, "task": "t", "preset": "base", "version": "v1", **DRY},
    "job": {"number": 1},
    "cancel": {"job": 1, **DRY},
    "activate": {"version": "1", **DRY},
    "rollback": DRY,
    "erase": {"node": 1, **DRY},
    "events": {"node": 1},
    "delete_event": {"id": 1, "offset": 1, **DRY},
    "undo_import": {"number": 1, **DRY},
    **{name: {} for name in ("status", "is_live", "is_ready", "metrics", "jobs", "models", "imports")},
}
POSTED_INSTEAD = {("get", path) for path in ("/recommend", "/similar", "/audience")}


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    return create_app(Settings(home=tmp_path_factory.mktemp("schema"), _env_file=None)).openapi()


class AskedError(Exception):
    """It carries a call's first request, and ends the call."""


def first_request(name, options):
    """The method and path as the schema writes them, the request, and the type that its answer is read as."""
    answers = []

    class Recording(Client):
        def _ask(self, answer, *arguments, **more):
            answers.append(answer)
            return super()._ask(answer, *arguments, **more)

    def refuse(request):
        raise AskedError(request)

    with pytest.raises(AskedError) as asked:
        getattr(Recording(transport=httpx.MockTransport(refuse)), name)(**options)
    request = asked.value.args[0]
    return (request.method.lower(), re.sub(r"/1\b", "/{}", request.url.path)), request, next(iter(answers), None)


def operations(schema):
    paths = schema["paths"].items()
    return {(method, re.sub(r"{\w+}", "{}", path)): each for path, methods in paths for method, each in methods.items()}


def alternatives(node, document):
    """The plain schemas that a schema allows, with references followed."""
    if "$ref" in node:
        *_, folder, name = node["$ref"].split("/")
        return alternatives(document.get("components", document)[folder][name], document)
    return [each for option in node.get("anyOf", ()) for each in alternatives(option, document)] or [node]


def keys_of(node, document):
    """The keys of any object that it allows, by itself or in a list."""
    plain = [
        each for option in alternatives(node, document) for each in alternatives(option.get("items", option), document)
    ]
    return {key for each in plain for key in each.get("properties", ())}


def differences(theirs, schema, ours, own_schema, place=""):
    """How the client's type of an answer differs from the server's."""
    mine = {each.get("type"): each for each in alternatives(ours, own_schema)}
    if None in mine:  # It takes anything, or one of some values.
        if "enum" in mine[None] and (values := alternatives(theirs, schema)[0].get("enum")):
            yield from (f"{place} can be {value}" for value in set(values) ^ set(mine[None]["enum"]))
        return
    for option in alternatives(theirs, schema):
        kind = "number" if option.get("type") == "integer" and "integer" not in mine else option.get("type")
        if kind and kind not in mine:
            yield f"{place} can be {kind}"
        elif kind == "array":
            yield from differences(option["items"], schema, mine[kind].get("items", {}), own_schema, f"{place}[]")
        elif kind == "object" and "properties" in mine[kind] and "properties" in option:
            fields, own = option["properties"], mine[kind]["properties"]
            yield from (f"{place}.{key} is on one side only" for key in fields.keys() ^ own.keys())
            for key in set(mine[kind]["required"]) - set(option.get("required", ())):
                yield f"{place}.{key} may be absent"
            for key in fields.keys() & own.keys():
                yield from differences(fields[key], schema, own[key], own_schema, f"{place}.{key}")


def test_every_endpoint_and_parameter_has_its_call(schema):
    assert set(CALLS) == {name for name in dir(Client) if not name.startswith("_")} - {"close"}
    sent = {}
    for name, options in CALLS.items():
        operation, request, _ = first_request(name, options)
        body = msgspec.json.decode(request.content or b"{}")
        sent.setdefault(operation, set()).update(request.url.params, body if isinstance(body, dict) else ())
    for path, keys in (("/events", frames.EVENT_KEYS), ("/labels", frames.LABEL_KEYS), ("/nodes", frames.NODE_KEYS)):
        sent["post", path].update(keys, ["attributes"] * (path == "/nodes"))

    def taken(operation):
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        return {each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"} | keys_of(
            body, schema
        )

    wanted = {key: taken(operation) for key, operation in operations(schema).items()}
    assert all(wanted[method, path] <= wanted["post", path] for method, path in POSTED_INSTEAD)
    assert sent == {key: names for key, names in wanted.items() if key not in POSTED_INSTEAD}


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"is_live", "is_ready", "metrics"}))
def test_an_answer_has_the_schemas_fields_and_types(schema, name):
    operation, _, answer = first_request(name, {key: value for key, value in CALLS[name].items() if key != "dry_run"})
    responses = operations(schema)[operation]["responses"]
    theirs = (responses.get("202") or responses["200"])["content"]["application/json"]["schema"]
    ours = msgspec.json.schema(answer)
    found = [list(differences(each, schema, ours, ours)) for each in alternatives(theirs, schema)]
    assert min(found, key=len) == []
    assert all("properties" in each or "items" in each for each in alternatives(theirs, schema))


def test_a_changed_answer_is_noticed():
    ours = msgspec.json.schema(msgspec.defstruct("Answer", [("score", float), ("model", str)]))
    theirs = {
        "type": "object",
        "properties": {"score": {"type": "string"}, "model": {}, "new": {}},
        "required": ["score"],
    }
    assert set(differences(theirs, {}, ours, ours)) == {
        ".new is on one side only",
        ".model may be absent",
        ".score can be string",
    }


def test_it_keeps_to_the_servers_limits():
    assert (queries.ROWS_A_QUERY, queries.COSTLY_ROWS_A_QUERY) == (limits.ROWS_A_QUERY, limits.WHAT_IFS_A_QUERY)
    assert sending.MOST_TRIAL_EVENTS == MOST_TRIAL_EVENTS
    assert sending.BATCH_ROWS <= limits.EVENTS_A_REQUEST


def test_the_readme_names_every_call_and_option_of_a_client():
    page = (Path(__file__).parents[2] / "client" / "README.md").read_text()
    options = set(inspect.signature(Connection.__init__).parameters) - {"self", "url", "httpx_options"}
    assert [name for name in (*CALLS, *options) if not re.search(rf"`{name}\b", page)] == []


def test_it_needs_nothing_of_the_server_or_of_a_frame_library():
    code = "import sys, cpdg_client; print(*{'app', 'model', 'torch', 'numpy', 'pandas', 'polars'} & set(sys.modules))"
    folder = Path(__file__).parents[2] / "client"
    assert subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, check=True).stdout == b"\n"
