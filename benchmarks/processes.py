"""Real `cpdg` processes, for benchmarks and for tests."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import httpx2
import psutil

from benchmarks.servers import Process, free_port, until

ADMIN_KEY = "admin-secret"


def cpdg(environment: dict[str, str], *arguments: object) -> Any:
    """Run a command to its end, and return what it reports."""
    command = [sys.executable, "-m", "cpdg", *map(str, arguments), "--json"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout)


class PeakMemory:
    """Watches the memory of a process and its children that cannot be paged out, which is all but mapped files."""

    def __init__(self, pid: int) -> None:
        self.process, self.gigabytes, self._done = psutil.Process(pid), 0.0, threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def _watch(self) -> None:
        while not self._done.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = [each.memory_info() for each in (self.process, *self.process.children(recursive=True))]
                self.gigabytes = max(self.gigabytes, sum(size.rss - size.shared for size in sizes) / 1e9)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


def train(environment: dict[str, str], *settings: str) -> tuple[float, float]:
    """The seconds that `cpdg train` takes, and its peak memory in GB that cannot be paged out."""
    began, options = time.perf_counter(), [part for each in settings for part in ("--set", each)]
    command = [sys.executable, "-m", "cpdg", "train", "--preset", "default", "--activate", "always", *options]
    child = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    with PeakMemory(child.pid) as peak:
        assert child.wait() == 0
    return time.perf_counter() - began, peak.gigabytes


class Command(Process):
    def __init__(self, environment: dict[str, str], *arguments: object, log: Path | None = None) -> None:
        streams = {"stderr": log.open("a")} if log else {}
        super().__init__([sys.executable, "-m", "cpdg", *map(str, arguments)], env=os.environ | environment, **streams)

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            self.child.send_signal(signal.SIGCONT)
            self.child.terminate()
            self.child.wait(30)
        self.kill()


class Api(Command):
    def __init__(self, environment: dict[str, str], *arguments: object, log: Path | None = None) -> None:
        self.port = free_port()
        super().__init__(environment, "serve", "--port", self.port, *arguments, log=log)
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {ADMIN_KEY}"}, timeout=60, trust_env=False
        )

    def wait_for(self, probe: str, seconds: float = 120) -> "Api":
        until(lambda: self.client.get(f"/health/{probe}").is_success, seconds, httpx2.TransportError)
        return self

    def job(self, number: int) -> dict[str, Any]:
        return self.client.get(f"/admin/jobs/{number}").raise_for_status().json()

    def finish(self, number: int, seconds: float = 180) -> dict[str, Any]:
        return until(lambda: (job := self.job(number))["state"] not in ("queued", "running") and job, seconds)


def all_ended(processes: list[psutil.Process]) -> bool:
    def ended(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(ended, processes))
