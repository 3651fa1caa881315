"""The console in a real Chromium, and the API under Schemathesis, against one real server."""

import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.processes import Api
from benchmarks.servers import program
from tests.deployments import END, HISTORY, Deployment

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser", "google-chrome")
        ).new_page()
        problems = []
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or problems.append(request.url),
        )
        expect.set_options(timeout=30_000)
        yield page
        assert problems == []


def test_the_console_from_an_empty_install_to_a_node_page(deploy, page):
    deployment = deploy()
    with Api(deployment.settings.environment(), "--no-trainer") as api:
        page.goto(api.wait_for("live").url)
        expect(page.locator("#next")).to_contain_text("cpdg import")
        events = [{**event, "label": MARKUP} if event.get("label") == "big" else event for event in HISTORY]
        api.client.post("/events", json=[*events, {"src": "u1", "dst": MARKUP, "time": END}])
        expect(page.locator("#next")).to_contain_text("Train a model")
        expect(page.locator("#tiles")).to_contain_text("1,501")
        expect(page.locator("#jobs")).to_contain_text("Enter the admin key")

        page.get_by_label("Key").fill("admin-secret")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Retrain").click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#jobs")).to_contain_text("cancelled")

        for _ in range(2):
            deployment.train()
        expect(page.locator("#state")).to_have_text("serving v2")
        expect(page.locator("#jobs polyline")).to_have_count(6)
        page.get_by_role("button", name="Roll back").click()
        expect(page.locator("#state")).to_have_text("serving v1")

        page.get_by_label("Node id").fill("u1")
        page.keyboard.press("Enter")
        expect(page.get_by_role("cell", name=MARKUP).first).to_be_visible()
        page.locator(".graph a", has_text=MARKUP).locator("circle").click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert page.locator("img").count() == 0
        page.goto(api.url)
        expect(page.locator("#tiles")).to_contain_text(" ms")

        page.goto(f"{api.url}/docs")
        expect(page.get_by_text("/recommend").first).to_be_visible()


def test_schemathesis_finds_no_server_error(tmp_path, trained_backup):
    deployment = Deployment(tmp_path / "home").restore(trained_backup)
    with Api(deployment.settings.environment(), "--no-trainer") as api:
        command = [Path(sys.executable).with_name("st"), "run", f"{api.wait_for('ready').url}/openapi.json"]
        options = "--checks not_a_server_error --max-examples 20 --seed 1 --phases examples,coverage,fuzzing --no-color"
        done = subprocess.run(
            [*command, *options.split(), "-H", "Authorization: Bearer admin-secret"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-6000:]
