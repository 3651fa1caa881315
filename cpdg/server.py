"""Starts uvicorn, and keeps a trainer running beside it."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator

import uvicorn

from app.errors import InvalidError
from app.housekeeping import open_database
from app.memory.sharing import refuse_another_store
from app.scratch import scratch_folder
from app.settings import Settings, is_loopback

DRAIN_SECONDS = 15
RESTART_SECONDS = 1


def check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InvalidError(
            f"cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}): choose another with --port"
        ) from None


@contextlib.contextmanager
def trainer_beside() -> Iterator[None]:
    """The trainer stops when its standard input ends, so not even a killed server leaves it behind."""
    stopping, (reading, writing) = threading.Event(), os.pipe()

    def keep_running() -> None:
        while not stopping.wait(RESTART_SECONDS):
            command = [sys.executable, "-P", "-m", "cpdg", "worker", "--attached"]
            subprocess.run(command, stdin=reading, start_new_session=True, check=False)

    thread = threading.Thread(target=keep_running, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        os.close(writing)
        thread.join(DRAIN_SECONDS)


def run_server(settings: Settings, host: str, port: int, workers: int, *, trainer: bool) -> None:
    if not is_loopback(host) and not settings.api_key:
        raise InvalidError(f"serving on {host} would open the API to the network: set CPDG_API_KEY first")
    if workers > 1 and not settings.redis_url:
        raise InvalidError("several workers must share node memory: set CPDG_REDIS_URL, or use one")
    check_address(host, port)
    with contextlib.closing(open_database(settings)) as database:  # Done here, so that a refusal is one clear line.
        asyncio.run(refuse_another_store(settings, database))
    settings.admin_secret()
    key = "CPDG_ADMIN_KEY" if settings.admin_key else settings.admin_key_file
    print(f"CPDG is starting at http://{host}:{port}{settings.root_path}; the admin key is in {key}", file=sys.stderr)

    os.environ.update(settings.environment(), PYTHONSAFEPATH="1")
    with contextlib.ExitStack() as stack:
        if trainer:
            stack.enter_context(trainer_beside())
        if workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(stack.enter_context(scratch_folder("cpdg-metrics-")))
        uvicorn.run(
            "app.api.factory:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=DRAIN_SECONDS,
            timeout_worker_healthcheck=60,
        )
