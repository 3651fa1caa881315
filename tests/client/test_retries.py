"""A faulty network stands between the client and a real server."""

import time
from email.utils import formatdate

import httpx
import pytest

from benchmarks.servers import free_port
from cpdg_client import ApiError, Client, CpdgError, UnreachableError


class Faulty(httpx.HTTPTransport):
    """Each fault takes one request: a response stands in for the server's, and an error loses the server's."""

    def __init__(self, *faults):
        super().__init__()
        self.faults = list(faults)

    def handle_request(self, request):
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, httpx.Response):
            return fault
        response = super().handle_request(request)
        if fault:
            response.close()
            raise fault
        return response


@pytest.fixture
def sleeps(monkeypatch):
    """The client's own, which take no time."""
    slept = []
    monkeypatch.setattr("cpdg_client.clients.time", type("Time", (), {"sleep": slept.append}))
    return slept


def through(cpdg, *faults):
    return Client(str(cpdg._http.base_url), admin_key="admin-secret", transport=Faulty(*faults))


def test_a_lost_answer_stores_no_event_twice_and_repeats_no_erasure(new, sleeps):
    twins, lost = [{"src": "a", "dst": "b"}] * 2, httpx.ReadTimeout("lost")
    stored = through(new, lost, httpx.Response(502)).send(twins)
    assert (stored.accepted, stored.duplicates, len(sleeps), new.status().events) == (0, 2, 2, 2)
    assert new.send(twins).accepted == 2 and "id" not in twins[0]
    with pytest.raises(UnreachableError, match="gave no answer: lost"):
        through(new, lost).erase("a")
    new.send({"src": "c", "dst": "d"})
    with pytest.raises(UnreachableError):
        through(new, lost).send_labels({"node": "c", "label": "fraud"})
    assert new.status().labels == 1


def test_it_waits_as_long_as_it_is_asked_to_unless_that_is_too_long(new, sleeps):
    def busy(after):
        return httpx.Response(429, headers={"Retry-After": after})

    assert through(new, busy("7"), busy(formatdate(time.time() + 20, usegmt=True))).status().events == 0
    assert 7 <= sleeps[0] <= 7.1 and 10 < sleeps[1] <= 20.2
    with pytest.raises(ApiError, match="429 Too Many Requests"):
        through(new, busy("3600")).status()
    assert len(sleeps) == 2


def test_what_is_no_server_of_ours_gets_a_plain_error(new):
    with pytest.raises(CpdgError, match="did not answer as a CPDG server does"):
        through(new, httpx.Response(200, text="<html>")).status()
    absent = Client(f"http://user:secret@127.0.0.1:{free_port()}", retry_for=0)
    with pytest.raises(UnreachableError, match=r"^http://127.0.0.1:\d+/status gave no answer"):
        absent.status()
    assert not absent.is_live()
    with pytest.raises(ValueError, match="must begin with http"):
        Client("localhost:8000")
