"""All the calls together, with those that need the admin key."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

from cpdg_client import answers
from cpdg_client.errors import ApiError, TrainingError
from cpdg_client.queries import Queries
from cpdg_client.sending import Sending
from cpdg_client.steps import Steps, call
from cpdg_client.values import Id

POLL_SECONDS = 0.25
SECONDS_WITHOUT_TRAINER = 30


class Calls[Mode](Sending[Mode], Queries[Mode]):
    """With `dry_run`, a call changes nothing, and returns or raises what it would have."""

    @call
    def retrain(
        self,
        set: Mapping[str, Any] | None = None,
        *,
        task: str | None = None,
        preset: Literal["default", "quick", "base", "paper"] | None = None,
        mode: Literal["full", "finetune"] = "full",
        version: str | None = None,
        activate: Literal["auto", "always", "never"] = "auto",
        dry_run: bool = False,
    ) -> Steps[Job[Mode]]:
        """Queue a training job. `set` has its settings, such as {"tasks.churn": {"churn": True, ...}}."""
        body = {"set": set, "task": task, "preset": preset, "mode": mode, "version": version, "activate": activate}
        record = yield from self._change(answers.JobRecord, "POST", "/admin/retrain", dry_run, body=body)
        return Job(self, record.id, record)

    @call
    def job(self, number: int) -> Steps[Job[Mode]]:
        """A job as it stands."""
        return Job(self, number, (yield from self._job_record(number)))

    @call
    def jobs(self) -> Steps[list[answers.JobRecord]]:
        """The training jobs, newest first."""
        return self._ask(list[answers.JobRecord], "GET", "/admin/jobs")

    @call
    def cancel(self, job: int, *, dry_run: bool = False) -> Steps[answers.JobRecord]:
        """Stop a job that waits or runs."""
        return self._change(answers.JobRecord, "POST", f"/admin/jobs/{job:d}/cancel", dry_run)

    @call
    def models(self) -> Steps[list[answers.Version]]:
        """The versions, newest first."""
        return self._ask(list[answers.Version], "GET", "/admin/models")

    @call
    def activate(self, version: str, *, dry_run: bool = False) -> Steps[answers.Activation]:
        """Switch to a version."""
        name = quote(version, safe="").replace(".", "%2E")
        return self._change(answers.Activation, "POST", f"/admin/models/{name}/activate", dry_run)

    @call
    def rollback(self, *, dry_run: bool = False) -> Steps[answers.Activation]:
        """Switch to the version that served before this one."""
        return self._change(answers.Activation, "POST", "/admin/models/rollback", dry_run, repeatable=False)

    @call
    def erase(self, node: Id, *, dry_run: bool = False) -> Steps[answers.Removed]:
        """Erase a node's events, labels and attributes for good."""
        return self._change(answers.Removed, "DELETE", "/admin/nodes", dry_run, {"node": node}, repeatable=False)

    @call
    def events(self, node: Id | None = None, *, oldest: bool = False, limit: int = 20) -> Steps[list[answers.Event]]:
        """The newest or the oldest events, of the whole log or of one node."""
        return self._ask(list[answers.Event], "GET", "/admin/events", {"node": node, "oldest": oldest, "limit": limit})

    @call
    def delete_event(
        self, id: Id | None = None, *, offset: int | None = None, dry_run: bool = False
    ) -> Steps[answers.Removed]:
        """Erase one event, by its id or its offset."""
        query = {"id": id, "offset": offset}
        return self._change(answers.Removed, "DELETE", "/admin/events", dry_run, query, repeatable=False)

    @call
    def imports(self) -> Steps[list[answers.Import]]:
        """The files that were imported, oldest first."""
        return self._ask(list[answers.Import], "GET", "/admin/imports")

    @call
    def undo_import(self, number: int, *, dry_run: bool = False) -> Steps[answers.Removed]:
        """Erase what only this import had."""
        return self._change(answers.Removed, "DELETE", f"/admin/imports/{number:d}", dry_run, repeatable=False)

    def _job_record(self, number: int) -> Steps[answers.JobRecord]:
        return self._ask(answers.JobRecord, "GET", f"/admin/jobs/{number:d}")

    def _change[T](
        self, answer: type[T], method: str, path: str, dry_run: bool, query: dict[str, Any] | None = None, **more: Any
    ) -> Steps[T]:
        if not dry_run:
            return (yield from self._ask(answer, method, path, query, **more))
        trial = yield from self._ask(answers.DryRun[answer], method, path, (query or {}) | {"dry_run": True}, **more)  # type: ignore[valid-type]
        if trial.would is None:
            raise ApiError(trial.refused or "", 409)
        return trial.would


@dataclass
class Job[Mode]:
    """A training job. `record` is as it was last read."""

    _calls: Calls[Mode] = field(repr=False)
    id: int
    record: answers.JobRecord

    @property
    def _mode(self) -> Mode:
        return self._calls._mode

    def _run(self, steps: Steps[Any]) -> Any:
        return self._calls._run(steps)

    @call
    def wait(self, timeout: float = math.inf) -> Steps[answers.JobRecord]:
        """Wait until the job has ended and, if its version was activated, until that answers.

        Raises TrainingError if it did not succeed, and TimeoutError after so many seconds, though the job goes on.
        """
        began = trainer_seen = time.monotonic()
        while True:
            self.record = job = yield from self._calls._job_record(self.id)
            status = yield from self._calls._ask(answers.Status, "GET", "/status")
            if job.state in ("failed", "cancelled"):
                raise TrainingError(job.error or f"job {self.id} was cancelled")
            if job.state == "succeeded" and (status.model == job.version or status.activated != job.version):
                return job
            trainer_seen = time.monotonic() if status.trainer or job.finished else trainer_seen
            if time.monotonic() > trainer_seen + SECONDS_WITHOUT_TRAINER:
                raise TrainingError(
                    f"job {self.id} is waiting, but no trainer is running: start one with `cpdg worker`"
                )
            if time.monotonic() > began + timeout:
                raise TimeoutError(
                    f"job {self.id} is {job.state} after {timeout:g} s: {status.problem or 'it goes on'}"
                )
            yield POLL_SECONDS
