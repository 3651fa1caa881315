"""The examples in /docs. Each runs as given, and every call that would change something has `dry_run` filled in."""

from typing import Any

from fastapi.openapi.models import Example

SOURCE, DESTINATION, EVENT_ID = "alice", "book-9", "order-881"

Examples = dict[str, Any]  # request bodies, by what they show

EVENT = {"src": SOURCE, "dst": DESTINATION, "id": EVENT_ID, "features": {"amount": 12.5}}
EVENTS: Examples = {"One event, now": EVENT, "Several": [{"src": src, "dst": DESTINATION} for src in (SOURCE, "bob")]}
STREAM = '{"src": "alice", "dst": "book-9"}\n{"src": "bob", "dst": "book-9"}\n'
LABELS: Examples = {
    "On an event": {"event": EVENT_ID, "label": "fraud"},
    "On a node": {"node": SOURCE, "label": "left"},
}
SCORE: Examples = {"Two candidates": {"pairs": [[SOURCE, DESTINATION], [SOURCE, "book-10"]]}}
RECOMMEND: Examples = {
    "Five new ones": {"src": SOURCE, "k": 5, "exclude_seen": True, "deny": [DESTINATION]},
    "For a visitor's basket, with reasons": {"events": [{"dst": DESTINATION}], "exclude_seen": True, "explain": True},
}
SIMILAR: Examples = {"Five, with their attributes": {"node": DESTINATION, "k": 5, "attributes": True}}
AUDIENCE: Examples = {"Those who have not had it": {"dst": DESTINATION, "exclude_seen": True}}
BOOK = {"title": "A Book of Nine Tales", "tags": ["fiction", "short"], "price": 12.5, "in_stock": True}
NODES: Examples = {
    "An item": {"node": DESTINATION, "side": "item", "attributes": BOOK},
    "Several": [
        {"node": SOURCE, "side": "user", "attributes": {"plan": "basic"}},
        {"node": "book-10", "side": "item", "hidden": True},
    ],
}
NODE_STREAM = '{"node": "book-9", "side": "item", "attributes": {"in_stock": false}}\n'
CLASSIFY: Examples = {
    "Several nodes": {"nodes": [SOURCE, "bob"]},
    "What if": {"event": {"src": SOURCE, "dst": DESTINATION, "features": {"amount": 950}}, "explain": True},
    "What if, for each": {"events": [{"src": src, "dst": DESTINATION} for src in (SOURCE, "bob")]},
}
RETRAIN: Examples = {
    "With the serving version's settings": {},
    "With a task for churn": {"set": {"tasks": {"churn": {"churn": True, "label_horizon": "30d"}}}},
}


def one(value: object) -> dict[str, Example]:
    """The one example of a parameter."""
    return {"example": Example(value=value)}


def for_body(bodies: Examples) -> dict[str, Example]:
    return {title: Example(summary=title, value=body) for title, body in bodies.items()}
