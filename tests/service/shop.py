"""A generated shop with kinds and a catalogue. Each user buys one category, views the next and dislikes the third."""

import numpy as np

from app import backup
from app.events.schema import NODE
from app.sql.describing import append_nodes
from benchmarks.skewed import START
from tests.deployments import Deployment, trusted_ranker

CATEGORIES = ["tea", "socks", "lamps", "games", "soap", "maps"]
KINDS = ["purchase", "view", "dislike"]
USERS, ITEMS = 240, 360


def category_of(name, shift=0):
    """An item's category; or for a user, that of the kind with this place among KINDS."""
    return CATEGORIES[(int(name.rpartition(":")[2]) + shift) % len(CATEGORIES)]


def item(number, category=None):
    category = category or category_of(str(number))
    attributes = {
        "title": f"Fine {category} for every day, edition {number}",
        "category": category,
        "brand": f"brand {number % 7}",
        "price": 5 + number % 50,
        "in_stock": number % 5 > 0,
        "tags": ["gift", "sale"][: number % 3],
    }
    return {"node": f"item:{number}", "attributes": attributes}


def _events(count=7000):
    """Purchases come in baskets. Users on the plan "trial" are labelled, and nothing but that tells them apart."""
    random, events = np.random.default_rng(0), []
    while len(events) < count:
        user, kind, time = (
            int(random.integers(USERS)),
            int(random.choice(3, p=[0.3, 0.45, 0.25])),
            START + 400 * len(events),
        )
        for drawn in random.choice(ITEMS // 6, 1 if kind else 3, replace=False):
            event = {"src": str(user), "dst": str(6 * drawn + (user + kind) % 6), "time": time, "kind": KINDS[kind]}
            events.append(event | {"label": "risky" if user % 11 < 2 else "ok"})
    return events


EVENTS = _events()
END = EVENTS[-1]["time"]
NODES = [
    *map(item, range(ITEMS)),
    *(
        {"node": f"user:{n}", "attributes": {"plan": "trial" if n % 11 < 2 else "paid", "age": 20 + n % 40}}
        for n in range(USERS)
    ),
]


def describe(deployment, nodes):
    with deployment.database.write() as connection:
        return append_nodes(connection, [NODE.validate_python(node) for node in nodes], True, atomic=True)


def trained_shop(folder):
    deployment = Deployment(folder / "home", bipartite=True)
    deployment.append(EVENTS)
    describe(deployment, NODES)
    with trusted_ranker(4):
        deployment.train(pretrain_epochs=2, ranker=True, meeting_rates=True)
    backup.back_up(deployment.settings, deployment.database, folder / "backup", lambda *_: None)
    deployment.close()
    return folder / "backup"


def listed(client, path, key=None, **body):
    """The ids in a list, asked for by POST."""
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    key = key or {"/recommend": "dst", "/similar": "node", "/audience": "src"}[path]
    return [each[key] for each in response.json()["items"]]
