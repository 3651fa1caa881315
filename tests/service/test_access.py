import stat

import pytest

from app.api.guard import Guard
from app.errors import ForbiddenError, InvalidError
from app.settings import Settings
from tests.deployments import ADMIN

EVENT = {"src": "a", "dst": "b"}


def test_admin_routes_always_need_the_admin_key(deploy):
    with deploy(api_key="api-secret").serve() as client:
        paths = client.get("/openapi.json").json()["paths"]
        calls = [(method, path) for path, methods in paths.items() for method in methods if path.startswith("/admin")]
        assert len(calls) >= 10
        for method, path in calls:
            for key in (None, "wrong", "api-secret"):
                assert (
                    client.request(method, path, headers={"Authorization": f"Bearer {key}"} if key else {}).status_code
                    == 401
                )
        assert client.get("/admin/jobs", headers=ADMIN).json() == []


def test_an_api_key_guards_all_but_the_probes_and_the_pages(deploy, capsys):
    with deploy(api_key="api-secret").serve() as client:
        for path in ("/status", "/metrics", "/score?src=a&dst=b", "/console/../status", "/nothing"):
            assert client.get(path).status_code == 401
        assert client.post("/events", json=EVENT).headers["www-authenticate"] == "Bearer"
        assert (
            client.post(
                "/events", json=EVENT, headers={"Authorization": "Bearer api-secret", "Host": "cpdg.example"}
            ).status_code
            == 200
        )
        assert [client.get(path).status_code for path in ("/health/live", "/", "/docs")] == [200] * 3
        assert "secret" not in client.get("/status", headers=ADMIN).text + capsys.readouterr().err


def test_a_generated_admin_key_is_private_and_lasts(deploy):
    deployment = deploy(admin_key=None)
    for _ in range(2):
        with deployment.serve() as client:
            file = deployment.settings.admin_key_file
            assert (
                client.get("/admin/jobs", headers={"Authorization": f"Bearer {file.read_text().strip()}"}).status_code
                == 200
            )
            assert client.get("/admin/jobs", headers={"Authorization": "Bearer "}).status_code == 401
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"X-Forwarded-For": "203.0.113.9"}, 403),
        ({"Forwarded": "for=203.0.113.9"}, 403),
        ({"Via": "1.1 proxy"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_without_a_key_a_web_page_can_neither_write_nor_read(deploy, headers, status):
    with deploy().serve() as client:
        response = client.post(
            "/events", content='{"src": "a", "dst": "b"}', headers={"Content-Type": "application/json"} | headers
        )
        assert response.status_code == status
        assert "access-control-allow-origin" not in response.headers
        assert client.get("/status", headers=headers).status_code == (403 if status == 403 else 200)
        assert client.get("/status").json()["events"] == (status == 200)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"set": {"widht": 8}}, "widht: is not a known key"),
        ({"set": {"width": 10**6}}, "width: Input should be less than or equal to 512"),
        ({"set": {"eta": 100, "hops": 5}}, "at most 2000"),
        ({"set": {"backbone": "gcn"}}, "'tgn', 'jodie' or 'dyrep'"),
        ({"set": {"learning_rate": "nan"}}, "learning_rate"),
        ({"set": {"churn": True}}, "needs a label_horizon"),
        ({"set": {"churn": True, "label_horizon": 7}}, "label_horizon=7 needs a unit: 7d"),
        ({"pretrained": "/tmp/model.safetensors"}, "pretrained: is not a known key"),
        ({"mode": "finetune"}, "train in full first"),
        ({"version": "../../x"}, "there is no version"),
    ],
)
def test_a_bad_training_request_is_refused_at_once(deploy, body, message):
    with deploy().serve() as client:
        response = client.post("/admin/retrain", json=body, headers=ADMIN)
        assert 400 < response.status_code < 500
        assert message in response.json()["detail"]
        assert client.get("/admin/jobs", headers=ADMIN).json() == []


def test_a_proxy_that_adds_no_header_is_known_by_its_old_protocol(deploy):
    with pytest.raises(ForbiddenError, match="came through a proxy"):
        Guard(None, deploy().settings).check("/status", {b"host": b"127.0.0.1:8000"}, "1.0")
    Guard(None, deploy(api_key="k").settings).check("/status", {b"via": b"proxy", b"authorization": b"Bearer k"}, "1.0")


def test_a_mistyped_setting_is_refused(monkeypatch):
    monkeypatch.setenv("CPDG_APIKEY", "secret")
    with pytest.raises(InvalidError, match="did you mean CPDG_API_KEY"):
        Settings.load()
