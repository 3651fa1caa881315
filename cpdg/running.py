"""Commands that run until they are stopped."""

import contextlib
import os
import signal
import threading
from typing import Annotated

from typer import Option

from cpdg.shared import load_settings
lazy from app.telemetry import configure_logs
lazy from cpdg.demo import run_demo
lazy from cpdg.server import run_server
lazy from workers.trainer import work

Port = Annotated[int, Option(min=1, max=65535)]


def demo(port: Port = 8000) -> None:
    """Train on real messages, serve, and stream the rest in."""
    with contextlib.suppress(KeyboardInterrupt):
        run_demo(port)


def serve(
    host: Annotated[str, Option(help="Any but a loopback address needs CPDG_API_KEY.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, Option(min=1, help="API processes. More than one needs CPDG_REDIS_URL.")] = 1,
    trainer: Annotated[bool, Option(help="Run a trainer beside the API.")] = True,
) -> None:
    """Run the API, with a trainer beside it."""
    with contextlib.suppress(KeyboardInterrupt):
        run_server(load_settings(), host, port, workers, trainer=trainer)


def worker(attached: Annotated[bool, Option(hidden=True)] = False) -> None:
    """Run a trainer alone."""

    def stop_with_parent() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGTERM)

    if attached:
        threading.Thread(target=stop_with_parent, daemon=True).start()
    configure_logs()
    with contextlib.suppress(KeyboardInterrupt):
        work(load_settings())
