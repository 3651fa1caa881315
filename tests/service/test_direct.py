"""The short way to the busiest routes must behave as FastAPI's own does."""

from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException
from starlette.testclient import TestClient

from app.api import direct
from tests.deployments import END

EVENT = {"src": "u3", "dst": "i7", "time": END}
CALLS = [
    ("GET", "/score?src=u3&dst=i7", None),
    ("GET", "/score?src=u3&dst=new%20one&explain=true&time=2023-11-20T10:00:00+01:00", None),
    ("GET", "/score?src=u3", None),
    ("GET", "/score?src=&dst=i7", None),
    ("GET", "/score?src=u3&dst=i7&explain=perhaps", None),
    ("GET", "/score?src=u3&src=u4&dst=i7", None),
    ("GET", "/score?src=u3&dst=i7&Time=1", None),
    ("POST", "/score", {"pairs": [["u3", "i7"], ["u4", 9]]}),
    ("POST", "/score", {"pairs": []}),
    ("GET", "/classify?node=u3&task=default", None),
    ("GET", "/classify?node=u3&task=other", None),
    ("GET", "/classify?node=u3&task=a%20b", None),
    ("POST", "/classify", {"nodes": ["u3", "nobody"]}),
    ("POST", "/classify", {"event": EVENT | {"features": {"kind": "rare", "x": 1}}}),
    ("POST", "/classify", {}),
    ("GET", "/embedding?node=%C3%A9", None),
    ("POST", "/events?dry_run=true", [EVENT, EVENT | {"label": "Big"}]),
    ("POST", "/events", {"src": "u3"}),
    ("POST", "/labels", {"event": "nothing", "label": "big"}),
    ("GET", "/labels", None),
]


def test_both_ways_give_the_same_answers(deploy, trained_backup, monkeypatch):
    deployment, answers = deploy().restore(trained_backup), []
    assert {path.partition("?")[0] for _, path, _ in CALLS} == direct.BUSIEST
    for busiest in (direct.BUSIEST, set()):
        monkeypatch.setattr(direct, "BUSIEST", busiest)
        with deployment.serve() as client:
            responses = [client.request(method, path, json=body) for method, path, body in CALLS]
        answers.append([(each.status_code, each.headers["content-type"], each.json()) for each in responses])
    assert answers[0] == answers[1]
    assert {status for status, _, _ in answers[0]} == {200, 207, 422}


def deny():
    raise HTTPException(403)


async def plain() -> int:
    return 1


async def guarded(user: Annotated[None, Depends(deny)]) -> int:
    return 1


async def with_header(token: Annotated[str, Header()]) -> int:
    return 1


@pytest.mark.parametrize("where", ["app", "include", "router", "route", "parameter", "header"])
def test_a_route_with_a_dependency_that_would_not_run_is_refused(where):
    def at(place):
        return [Depends(deny)] if place == where else []

    api, router = FastAPI(dependencies=at("app")), APIRouter(dependencies=at("router"))
    router.get("/score", dependencies=at("route"))({"parameter": guarded, "header": with_header}.get(where, plain))
    api.include_router(router, dependencies=at("include"))
    api.add_middleware(direct.Direct, api=api)
    with pytest.raises(TypeError, match="take it out of BUSIEST"):
        TestClient(api).get("/score")
