"""HTTP load from wrk, and the empty endpoint that is the limit for any FastAPI service."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fastapi import FastAPI, Response
from starlette.types import Receive, Scope, Send

from benchmarks.servers import Process, program

SCRIPT = """
local requests, at = {}, 0
init = function()
  for line in io.lines("%s") do
    local path, body = line:match("([^\t]*)\t(.*)")
    local method, headers = body == "" and "GET" or "POST", {["Content-Type"] = "application/json"}
    requests[#requests + 1] = wrk.format(method, path, headers, body ~= "" and body or nil)
  end
end
request = function() at = at %% #requests + 1; return requests[at] end
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  local rate, median, p99 = summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99)
  io.write(string.format("\\n[%%f, %%f, %%f, %%d]", rate, median / 1e3, p99 / 1e3, failed))
end
"""

empty = FastAPI()


@empty.get("/empty")
async def nothing() -> dict[str, float]:
    return {"score": 0.5}


async def unrouted(scope: Scope, receive: Receive, send: Send) -> None:
    """The same answer with no FastAPI at all, which is the limit for the routes that skip its router."""
    if scope["type"] == "http":
        await Response(b'{"score":0.5}', media_type="application/json")(scope, receive, send)


def empty_server(port: int, application: str) -> Process:
    options = ["--port", str(port), "--log-level", "warning", "--no-access-log"]
    return Process([sys.executable, "-m", "uvicorn", f"benchmarks.load:{application}", *options])


class Load(NamedTuple):
    rate: float
    median: float  # milliseconds
    p99: float


def load(url: str, requests: list[tuple[str, object]], clients: int, seconds: int = 3) -> Load:
    """Each request is a path and a body, or None for GET. They are sent round and round."""
    with TemporaryDirectory() as folder:
        listed, script = Path(folder, "requests"), Path(folder, "script.lua")
        listed.write_text("".join(f"{path}\t{'' if body is None else json.dumps(body)}\n" for path, body in requests))
        script.write_text(SCRIPT % listed)
        command = [program("wrk"), "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script), url]
        *measured, failed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1])
    assert not failed, f"{failed} requests to {requests[0][0]} failed"
    return Load(*measured)
