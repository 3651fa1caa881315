"""A deployment of real processes, the faults that it can be made to suffer, and the checks after each."""

import contextlib
import os
import random
import resource
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import httpx2
import psutil
from sqlalchemy import select

from app.memory.builds import BuildName
from app.sql import trimming
from app.sql.head import change_head, read_head
from app.sql.tables import events
from benchmarks import servers
from benchmarks.fault_traffic import Traffic
from benchmarks.processes import Api, Command
from benchmarks.relay import Relay
from benchmarks.servers import until
from tests.deployments import HISTORY, QUICK, Deployment, assert_parity

LEASE_SECONDS = 2
KEPT_SECONDS = 12 * 3600  # by the trimmed shape, whose events come a minute apart
SWITCH_SECONDS = 1  # for every replica to open a new build
S3_OUTAGE_SECONDS = 60


def pause(processes: list[psutil.Process]) -> None:
    for which, seconds in ((signal.SIGSTOP, LEASE_SECONDS + 1.5), (signal.SIGCONT, 0)):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(which)
        time.sleep(seconds)


def restart(process: servers.Process) -> None:
    process.kill()
    time.sleep(0.3)
    process.start()


class Harness:
    def __init__(self, stack: contextlib.ExitStack, shape: str, seed: int, log: Path | None) -> None:
        self.random, settings = random.Random(seed), {"lease_seconds": LEASE_SECONDS, "snapshot_after_events": 2000}
        self.faults = {
            "kill the API": self.kill_api,
            "pause the API": self.pause_api,
            "kill the trainer": self.kill_trainer,
            "pause the trainer": self.pause_trainer,
        }
        self.shown: dict[str, str] = {}  # what `problem` said of each fault
        if shape == "trimmed":
            settings["keep_events_for"] = f"{KEPT_SECONDS}s"
        if shape in ("embedded", "redis", "trimmed"):
            self.faults["fill the disk"] = self.fill_disk
            self.faults["damage the snapshot"] = self.damage_snapshot
            self.faults["damage the model"] = self.damage_model
        elif shape == "proxied":
            self.faults = {}
            settings |= self.start_proxied(stack)
        else:
            postgres = stack.enter_context(servers.postgres_server())
            settings["database_url"] = postgres.new_database()
            self.faults["kill PostgreSQL"] = lambda: restart(postgres)
            self.faults["pause PostgreSQL"] = lambda: pause([me := psutil.Process(postgres.child.pid), *me.children()])
        if shape == "cluster":
            cluster = stack.enter_context(servers.redis_cluster())
            settings |= {"redis_url": cluster.url, "redis_cluster": True}
            self.faults["lose a primary"] = lambda: cluster.lose_primary(
                self.random.choice(cluster.primaries()), lambda: time.sleep(0.5)
            )
            self.faults["move a slot"] = lambda: cluster.move_slot(
                *sorted(cluster.primaries(), key=lambda node: -node.client.dbsize())[::2]
            )
        elif shape in ("redis", "trimmed", "production"):
            redis = stack.enter_context(servers.redis_server())
            settings["redis_url"] = redis.url
            self.faults["kill Redis"], self.faults["empty Redis"] = lambda: restart(redis), redis.client.flushall
            self.faults["pause Redis"] = lambda: pause([psutil.Process(redis.child.pid)])

        self.deployment = Deployment(Path(stack.enter_context(TemporaryDirectory())), **settings)
        stack.callback(self.deployment.close)
        self.deployment.append(HISTORY)
        self.deployment.train()
        environment = self.deployment.settings.environment()
        self.apis = [
            stack.enter_context(Api(environment, "--no-trainer", log=log))
            for _ in range(1 if shape == "embedded" else 2)
        ]
        self.trainer = stack.enter_context(Command(environment, "worker", log=log))
        self.traffic = Traffic(self.apis, 60 if shape == "trimmed" else 1)
        self.recover()

    def start_proxied(self, stack: contextlib.ExitStack) -> dict[str, str]:
        """Each server stands behind a relay, as it would behind a host name or a load balancer."""
        postgres = stack.enter_context(servers.postgres_server())
        database = stack.enter_context(Relay(stack.enter_context(servers.pgbouncer(postgres.new_database()))))
        pair = [stack.enter_context(servers.redis_server()) for _ in range(2)]
        for server in pair:
            server.client.execute_command("ACL SETUSER app on >secret ~cpdg:* +@all -@dangerous")
        pair[1].client.replicaof("127.0.0.1", pair[0].port)
        redis, variables = stack.enter_context(Relay(pair[0].url)), stack.enter_context(servers.s3_server())
        s3 = stack.enter_context(Relay(variables["AWS_ENDPOINT_URL"]))
        stack.enter_context(mock.patch.dict(os.environ, variables | {"AWS_ENDPOINT_URL": s3.url}))

        def silence_database() -> None:
            database.silence()
            self.expect_problem("database")
            database.silent = False
            self.deployment.close()  # The harness's own connections are silent too.

        def demote_redis() -> None:
            pair.reverse()
            pair[0].client.replicaof("NO", "ONE")
            pair[1].client.replicaof("127.0.0.1", pair[0].port)
            self.expect_problem("read-only replica")
            redis.target = pair[0].port

        def fill_redis() -> None:
            pair[0].client.config_set("maxmemory", 1)
            self.expect_problem("maxmemory")
            pair[0].client.config_set("maxmemory", 0)

        def stop_s3() -> None:
            port, s3.target = s3.target, None
            s3.cut()
            time.sleep(S3_OUTAGE_SECONDS)
            self.expect_problem("CPDG_MODELS_URL")
            s3.target, self.ended = port, time.monotonic()

        self.faults |= {"silence PostgreSQL": silence_database, "demote Redis": demote_redis, "fill Redis": fill_redis}
        self.faults["stop S3 in a job"] = lambda: self._while_training(stop_s3)
        return {"database_url": database.url, "redis_url": redis.url.replace("//", "//app:secret@")}

    def expect_problem(self, words: str, apis: list[Api] | None = None) -> None:
        for api in apis or self.apis:
            self.shown[words] = until(
                lambda api=api: words in (said := str(api.client.get("/status").json()["problem"])) and said,
                tolerate=httpx2.TransportError,
            )

    def damage_snapshot(self) -> None:
        """The servers stop first, or one might be writing a newer snapshot."""
        for api in self.apis:
            api.kill()
        for file in self.deployment.storage.root.glob("*/snapshots/*/*.safetensors"):
            file.write_bytes(file.read_bytes()[:1000])
        with self.deployment.database.write() as connection:
            change_head(connection, build=None)
        for api in self.apis:
            api.start()

    def damage_model(self) -> None:
        file = self.deployment.storage.model_file(self.deployment.head().version)
        whole = file.read_bytes()
        file.write_bytes(whole[:1000])
        restart(self.apis[0])
        self.expect_problem("is damaged", self.apis[:1])
        file.write_bytes(whole)

    def kill_api(self) -> None:
        restart(self.random.choice(self.apis))

    def pause_api(self) -> None:
        pause(self.random.choice(self.apis).family())

    def _while_training(self, fault: Callable[[], None]) -> None:
        api, request = (
            self.apis[0],
            {"set": QUICK | {"pretrain_epochs": 4, "newest_events": 3000}, "activate": "always"},
        )
        number = api.client.post("/admin/retrain", json=request).json()["id"]
        until(lambda: (job := api.job(number))["losses"] or job["finished"])
        fault()
        assert (job := api.finish(number))["state"] == "succeeded", job["error"]

    def kill_trainer(self) -> None:
        self._while_training(
            self.random.choice([lambda: restart(self.trainer), lambda: self.trainer.family()[-1].kill()])
        )

    def pause_trainer(self) -> None:
        self._while_training(lambda: pause(self.trainer.family()))

    def fill_disk(self) -> None:
        """A file size limit of nothing makes every write fail, as on a full disk, and needs no privileges."""
        for limit, seconds in ((0, 2), (resource.RLIM_INFINITY, 0)):
            for command in (*self.apis, self.trainer):
                resource.prlimit(command.child.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(seconds)

    def recover(self) -> None:
        def caught_up(api: Api) -> bool:
            status = api.client.get("/status").json()
            serves = status["model"] == self.deployment.head().version
            return serves and status["lag"] == 0 and status["ready"] and not status["problem"]

        until(lambda: all(map(caught_up, self.apis)), 90, Exception)

    def await_trim(self) -> None:
        """Until no trim is due or under way, and memory has been made again from what is kept."""

        def is_over() -> bool:
            with self.deployment.database.frozen() as connection:
                head, due = read_head(connection), trimming.due_before(connection, self.deployment.settings.keep_events)
            return due is None and not head.trimming and BuildName.of(head.build).erasures == head.erasures

        until(is_over, 90)
        time.sleep(SWITCH_SECONDS)
        self.recover()

    def log_is_what_was_acknowledged(self) -> bool:
        """Each event is there once, unless it is old enough to have been trimmed."""
        with self.deployment.database.read() as connection:
            stored = Counter(connection.scalars(select(events.c.id).where(events.c.id.is_not(None))))
        times = self.traffic.acknowledged
        since = max(times.values(), default=0) - KEPT_SECONDS if self.deployment.settings.keep_events else 0
        return Counter(name for name, time in times.items() if time >= since) <= stored <= Counter(times.keys())

    def suffer(self, name: str) -> float:
        """Returns the seconds from the fault's end to full service."""
        with self.traffic.flowing():
            time.sleep(self.random.uniform(0.1, 0.5))
            self.ended = None  # A fault that goes on waiting after its cause is over sets this itself.
            self.faults[name]()
            ended = self.ended or time.monotonic()
            time.sleep(0.3)
        self.recover()
        seconds = time.monotonic() - ended
        if self.deployment.settings.keep_events:
            self.await_trim()
        assert self.log_is_what_was_acknowledged(), f"after '{name}' the log is not what was acknowledged"
        for api in self.apis:
            until(lambda: assert_parity(api.client, deployment=self.deployment), 10, httpx2.HTTPStatusError)  # noqa: B023
        assert set(self.traffic.statuses) <= {200, 503, "no answer"}, self.traffic.statuses
        return seconds
