"""The console in a real Chromium, at desktop and phone width."""

import contextlib
import re
import signal
from dataclasses import asdict

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from app.sql import jobs, versions
from app.training_requests import Retrain, request_training
from benchmarks import servers
from benchmarks.processes import ADMIN_KEY, Api
from benchmarks.servers import free_port, program, until
from model.training.callbacks import Progress
from tests.deployments import END, HISTORY

MARKUP = "<img src=x onerror=alert(1)>"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser", "google-chrome"))
        page, problems = browser.new_page(viewport=DESKTOP), []
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on(
            "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(sent.url)
        )
        expect.set_options(timeout=30_000)
        yield page
        assert problems == []


def enter(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def assert_plain_and_usable(page):
    """At both widths, nothing lies off the screen or is too small to read."""
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        page.wait_for_function(
            "() => [...document.querySelectorAll('.graph')].every(g => g.clientWidth == g.parentNode.clientWidth)"
        )
        for element in page.locator("button, input, td, .graph text").all():
            if box := element.bounding_box():
                assert 0 <= box["x"] <= box["x"] + box["width"] <= size["width"]
        assert all(label.bounding_box()["height"] >= 11 for label in page.locator(".graph text").all())
        assert not re.search(r"NaN|undefined|null|`|\b1 (events|labels)|\{'", page.locator("body").inner_text())


@pytest.mark.slow
def test_from_an_empty_install_to_a_node_page_on_two_workers(deploy, page):
    deployment = deploy("production")
    with Api(deployment.settings.environment(), "--no-trainer", "--workers", 2) as api:
        page.goto(api.wait_for("live").url)
        expect(page.locator("#next")).to_contain_text("cpdg import")
        events = [{**event, "label": MARKUP} if event.get("label") == "big" else event for event in HISTORY]
        api.client.post("/events", json=[*events, {"src": "u1", "dst": MARKUP, "time": END}])
        expect(page.locator("#next")).to_contain_text("Train a model")
        expect(page.locator("#next")).not_to_contain_text("Retrain")
        expect(page.locator("#tiles")).to_contain_text("1,501")
        expect(page.locator("#jobs")).to_contain_text("Enter the admin key")

        enter(page, "Key", ADMIN_KEY)
        page.get_by_role("button", name="Retrain").dblclick()
        expect(page.locator("#next")).to_contain_text("no trainer is running")
        expect(page.get_by_role("button", name="Retrain")).to_be_disabled()
        assert_plain_and_usable(page)
        page.get_by_role("button", name="Cancel job 1").click()
        expect(page.locator("#jobs")).to_contain_text("cancelled")
        assert len(api.client.get("/admin/jobs").json()) == 1

        for _ in range(2):
            deployment.train()
        expect(page.locator("#state")).to_have_text("serving v2")
        expect(page.locator("#jobs polyline")).to_have_count(6)
        page.get_by_role("button", name="Roll back to v1").dblclick(delay=100)
        expect(page.get_by_role("button", name="Roll back to v2")).to_be_enabled()
        expect(page.locator("#state")).to_have_text("serving v1")
        assert deployment.head().version == "v1"
        api.client.post("/events", json=[event | {"time": END + 1} for event in events[:50]])
        expect(page.locator(".watch")).to_contain_text("of 50; the budget is 1%")
        expect(page.locator(".watch figure")).to_have_count(3)
        assert_plain_and_usable(page)

        enter(page, "Node id", "u1 ")
        expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()
        expect(page.locator("main")).to_contain_text(f"Effect on {MARKUP}")
        assert_plain_and_usable(page)
        page.locator(".graph a", has_text=MARKUP).locator("circle").click()
        expect(page.locator("#node")).to_contain_text("0 events as source and 1 as destination")
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert page.locator("img").count() == 0
        page.goto(api.url)
        expect(page.locator("#tiles")).to_contain_text(" ms")

        for process in (family := api.family()):
            process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#state")).to_have_text("no answer", timeout=10_000)
            expect(page.locator("#notice")).to_contain_text("out of date")
            expect(page.get_by_role("button", name="Retrain")).to_be_disabled()
        finally:
            for process in family:
                process.send_signal(signal.SIGCONT)
        expect(page.locator("#state")).to_have_text("serving v1")


@pytest.mark.slow
def test_keys_failures_restarts_and_what_must_stay_untouched(deploy, trained_backup, page):
    deployment, port = deploy(api_key="api-secret").restore(trained_backup), free_port()
    with contextlib.ExitStack() as server:
        server.enter_context(deployment.listen(port))
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#notice")).to_contain_text("Enter the API key")
        for wrong, where in (("wrong", "#notice"), (f"“{ADMIN_KEY}”", "#notice"), ("api-secret", "#versions")):
            enter(page, "Key", ADMIN_KEY)
            expect(page.locator("#versions")).to_contain_text("v1")
            enter(page, "Key", wrong)
            expect(page.locator(where)).to_contain_text("That key was refused")
            assert page.locator("table").count() == 0

        enter(page, "Key", ADMIN_KEY)
        with deployment.database.write() as connection:
            jobs.claim(connection, request_training(connection, Retrain()).id, 600)
        (cancel := page.get_by_role("button", name="Cancel job 2")).focus()
        page.evaluate("getSelection().selectAllChildren(document.querySelector('#versions td'))")
        element = cancel.element_handle()
        for stage in ("first stage", "second stage"):
            with deployment.database.write() as connection:
                jobs.change(connection, 2, progress=asdict(Progress(stage, done=0.5)))
                request_training(connection, Retrain(set={"seed": len(stage)}))
            expect(page.locator("#jobs")).to_contain_text(stage)
        assert page.evaluate("button => button === document.activeElement", element)
        assert page.evaluate("getSelection().toString()").startswith("v1")

        deployment.train(activate="never", pretrain_epochs=0)
        deployment.storage.model_file("v2").unlink()
        page.get_by_role("button", name="Activate v2").click()
        expect(page.get_by_role("alert").last).to_contain_text("model.safetensors is missing")
        with deployment.database.write() as connection:
            versions.activate(connection, "v2")
        expect(page.locator("#state")).to_have_text("serving v1, with a problem")
        expect(page.locator("#versions .badge")).to_have_text(["cannot serve", "serving"])
        assert_plain_and_usable(page)
        page.get_by_role("button", name="Roll back to v1").click()
        expect(page.locator("#state")).to_have_text("serving v1")

        bucket = 'cpdg_request_seconds_bucket{{le="{}",route="/score",status="200"}} {}\n'
        for total, shown in ((900, "≤ 1 ms"), (3, "≤ 5 ms")):  # The counters begin again with the server.
            body = bucket.format(0.001 if total > 3 else 0.005, total) + bucket.format("+Inf", total)
            page.route("**/metrics", lambda route, _, body=body: route.fulfill(body=body))
            expect(page.locator("#tiles")).to_contain_text(shown)
        server.close()
        expect(page.locator("#state")).to_have_text("no answer")
        expect(page.locator("main")).to_have_class("outdated")


def test_the_node_page_shows_only_the_node_asked_for_and_advice_follows_a_failure(deploy, page):
    deployment = deploy(bipartite=True)
    deployment.append([{"src": n % 9, "dst": n % 8, "time": n} for n in range(300)])
    with deployment.database.write() as connection:
        jobs.change(connection, request_training(connection, Retrain()).id, state="failed", error="run `this` first")
    with deployment.listen() as (port, client):
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#next")).to_contain_text("Enter the admin key above to see why")
        enter(page, "Key", ADMIN_KEY)
        expect(page.locator("#next")).to_contain_text("Run this first.")
        deployment.train()
        until(lambda: client.get("/health/ready").is_success)

        enter(page, "Node id", "7")
        expect(page.locator("h1")).to_have_text("user:7")
        waiting = []
        page.route("**/neighbourhood?node=item*", lambda route: waiting.append(route))
        page.locator("#node").get_by_role("link", name="item:7").click()
        expect(page.locator("#node")).to_have_text("item:7Loading…")
        enter(page, "Node id", "3")
        expect(page.locator("h1")).to_have_text("user:3")
        with page.expect_response("**/similar?node=item*"):
            waiting[0].continue_()
        expect(page.locator("h1")).to_have_text("user:3")


@pytest.mark.parametrize("strips", ["/", ""])
@pytest.mark.slow
def test_behind_a_proxy_under_a_path_prefix(deploy, trained_backup, page, strips):
    deployment = deploy(root_path="ml/cpdg/", api_key="api-secret").restore(trained_backup)
    with (
        deployment.listen() as (port, _),
        servers.nginx(f"location /ml/cpdg/ {{ proxy_pass http://127.0.0.1:{port}{strips}; }}") as url,
    ):
        page.goto(f"{url}/ml/cpdg/")
        enter(page, "Key", "api-secret")
        expect(page.locator("#state")).to_have_text("serving v1")
        with httpx2.Client(
            base_url=f"{url}/ml/cpdg", headers={"Authorization": "Bearer api-secret"}, trust_env=False
        ) as client:
            assert [client.get(path).status_code for path in ("/score?src=u1&dst=i1", "/admin/jobs")] == [200, 401]

        page.get_by_role("link", name="API").click()
        assert try_it_out(page, "api-secret", "#operations-events-post_events_events_post") == [200]


def try_it_out(page, key, operations):
    """Presses Execute in /docs with nothing changed, and returns the statuses."""
    page.get_by_role("button", name="Authorize").click()
    page.locator(".auth-container input").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Close").click()
    statuses = []
    for operation in page.locator(operations).all():
        operation.locator("button").first.dispatch_event("click")
        operation.get_by_role("button", name="Try it out").dispatch_event("click")
        with page.expect_response(lambda response: response.request.resource_type == "fetch") as sent:
            operation.get_by_role("button", name="Execute").click()
        assert sent.value.json()["dry_run"] if "dry_run" in sent.value.url else sent.value.ok
        statuses.append(sent.value.status)
    return statuses


@pytest.mark.slow
def test_try_it_out_works_and_changes_nothing(deploy, trained_backup, page):
    deployment = deploy().restore(trained_backup)
    with deployment.listen() as (port, client):
        until(lambda: client.get("/health/ready").is_success)
        before = deployment.head()
        page.goto(f"http://127.0.0.1:{port}/docs")
        statuses = try_it_out(page, ADMIN_KEY, ".opblock-post, .opblock-delete")
        assert (len(statuses), set(statuses), deployment.head()) == (15, {200, 202}, before)


def test_without_a_key_a_default_nginx_is_refused(deploy):
    with deploy().listen() as (port, _), servers.nginx(f"location / {{ proxy_pass http://127.0.0.1:{port}; }}") as url:
        assert "came through a proxy" in httpx2.get(f"{url}/status", trust_env=False).json()["detail"]


@pytest.mark.slow
def test_an_items_page_has_titles_and_similar_items(deploy, shop_backup, page):
    with deploy().restore(shop_backup).listen() as (port, client):
        until(lambda: client.get("/health/ready").is_success)
        client.post("/nodes", json={"node": "item:8", "attributes": {"title": MARKUP}})
        page.goto(f"http://127.0.0.1:{port}/#node=user:2")
        expect(page.locator("section", has_text="Recommendations")).to_contain_text("for every day")
        expect(page.locator(".graph")).to_contain_text("Fine ")
        page.goto(f"http://127.0.0.1:{port}/#node=item:8")
        expect(page.locator("#node h1")).to_have_text(MARKUP)
        expect(page.locator("section", has_text="Attributes")).to_contain_text("gift, sale")
        assert_plain_and_usable(page)
        page.locator("section", has_text="Similar items").get_by_role("link").first.click()
        expect(page.locator("#node h1")).to_contain_text("Fine lamps")
