import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.memory.redis_client import RedisClient
from app.memory.store import FencedError, Position, RedisStore, UnsoundError, hash_names
from benchmarks import servers
from benchmarks.servers import until
from model.errors import FormatError
from model.inputs.layout import InputLayout
from model.state.table import record_type
from tests.deployments import END, assert_parity, awkward

RECORD = record_type(InputLayout(["activity"], []), 4)
A, B, C = (Position(offset, 0, False) for offset in (1, 2, 3))
KEYS = np.arange(1, 40) << 16


def records(count):
    made = np.zeros(len(KEYS), RECORD)
    made["history"]["key"], made["history"]["count"] = KEYS, count
    return made


@pytest.fixture(params=[1, 3])
def with_store(request, redis_server):
    def run(scenario):
        async def main():
            redis = RedisClient(redis_server.url, cluster=False)
            async with redis.raw:
                store = RedisStore(
                    redis, hash_names(request.node.name, "v1.0.1", cluster=True)[: request.param], RECORD
                )
                await store.write(1, None, A, records(1))
                await scenario(store)

        asyncio.run(main())

    return run


async def counts(store):
    position, found = await store.read(KEYS)
    assert len(found) == len(KEYS)
    return position, set(found["history"]["count"])


def test_a_write_that_is_repeated_is_applied_once_and_a_stale_one_never(with_store):
    async def scenario(store):
        await store.write(1, A, B, records(2))
        await store.write(1, A, B, records(99))
        assert await counts(store) == (B, {2})
        await store.write(1, B, C, records(3))
        with pytest.raises(UnsoundError):
            await store.write(1, A, B, records(2))
        await store.take_over(2)
        with pytest.raises(FencedError):
            await store.write(1, C, Position(4, 0, False), records(4))
        assert await counts(store) == (C, {3})

    with_store(scenario)


def test_the_next_updater_finishes_a_batch_that_reached_only_some_partitions(with_store):
    async def scenario(store):
        guarded, calls = store._guarded, []

        async def dying(commands):
            calls.append(commands)
            await guarded(commands[:1])
            if len(calls) == 2 or len(store.hashes) == 1:
                raise ConnectionError

        store._guarded = dying
        with pytest.raises(ConnectionError):
            await store.write(1, A, B, records(2))
        store._guarded = guarded
        assert (await store.read(KEYS) is None) == (len(store.hashes) > 1)
        await store.take_over(2)
        assert await counts(store) == (B, {2})

    with_store(scenario)


def test_records_of_a_newer_format_are_refused(with_store):
    async def scenario(store):
        await store.redis.raw.hset(store.hashes[0], "head", b"\x09\x00anything")
        with pytest.raises(FormatError, match=r"format 9.*upgrade"):
            await store.position()

    with_store(scenario)


def test_while_redis_is_down_events_are_kept_and_afterwards_memory_is_rebuilt(deploy, trained_backup):
    with servers.redis_server() as redis, deploy(redis_url=redis.url).restore(trained_backup).serve() as client:
        assert_parity(client)
        redis.kill()
        receipt = client.post("/events", json=awkward(30)).json()
        assert (receipt["accepted"], receipt["applied"]) == (30, False)
        refused = client.get("/score?src=u1&dst=i1")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert not client.get("/status").json()["ready"]
        redis.start()
        client.deployment.await_version(client)
        assert_parity(client)


def test_a_rewound_redis_is_never_served_from(deploy, trained_backup):
    with servers.redis_server() as redis, deploy(redis_url=redis.url).restore(trained_backup).serve() as client:
        redis.client.save()
        client.post("/events", json=awkward(30))
        expected = client.get("/score?src=u3&dst=i21").json()
        redis.kill()
        redis.start()
        answer = until(lambda: (response := client.get("/score?src=u3&dst=i21")).is_success and response.json())
        assert (answer["score"], answer["time"]) == (pytest.approx(expected["score"], abs=1e-5), expected["time"])


def test_a_server_that_evicts_is_refused(deploy, trained_backup):
    with servers.redis_server("--maxmemory-policy", "allkeys-lru") as redis:
        with deploy(redis_url=redis.url).restore(trained_backup).serve(wait=False) as client:
            until(lambda: "use noeviction" in client.get("/health/ready").json()["detail"])
        assert redis.client.dbsize() == 0


def test_replicas_read_each_others_writes_switch_together_and_pass_on_the_lease(deploy, trained_backup):
    deployment = deploy("production").restore(trained_backup)

    def write_here_and_read_there(here, there, node):
        for count in range(1, 6):
            assert here.post("/events", json={"src": node, "dst": "i0", "time": END + count}).json()["applied"]
            assert there.get("/neighbourhood", params={"node": node}).json()["events"] == count

    with contextlib.ExitStack() as holder:
        first = holder.enter_context(deployment.serve())
        with deployment.serve() as second:
            write_here_and_read_there(first, second, "a")
            write_here_and_read_there(second, first, "b")
            deployment.train(width=8)
            until(lambda: first.get("/score?src=a&dst=b").raise_for_status().json()["model"] == "v2")
            assert second.get("/score?src=a&dst=b").json()["model"] == "v2"
            for event in awkward(20):
                second.post("/events", json=event)
                second.get("/score", params={"src": event["src"], "dst": event["dst"]})
            for client in (first, second):  # Or the late event might be put in order between the two answers.
                deployment.await_order(client)
            assert assert_parity(first) == pytest.approx(assert_parity(second), abs=1e-5)
            holder.close()
            write_here_and_read_there(second, second, "c")


@pytest.mark.slow
def test_a_cluster_with_a_password_and_tls_survives_a_moved_slot_and_a_lost_primary(deploy, trained_backup):
    with (
        servers.redis_cluster() as cluster,
        deploy(redis_url=cluster.url, redis_cluster=True).restore(trained_backup).serve() as client,
    ):

        def send(seed):
            for event in awkward(40, seed):
                assert client.post("/events", json=event).json()["accepted"] == 1

        first, second, third = cluster.primaries()
        assert all(node.client.dbsize() for node in (first, second, third))
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send, 1)
            cluster.move_slot(first, second)
        sending.result()
        client.deployment.await_version(client)
        assert_parity(client)

        before = client.deployment.head().build
        cluster.lose_primary(third, lambda: send(2))
        send(3)
        until(lambda: client.deployment.head().build != before)
        client.deployment.await_version(client)
        assert_parity(client)
        with client.deployment.serve() as uncached:
            assert_parity(uncached)


def test_a_new_version_that_does_not_fit_leaves_the_old_one_working(deploy, trained_backup):
    with servers.redis_server() as redis, deploy(redis_url=redis.url).restore(trained_backup).serve() as client:
        redis.client.config_set("maxmemory", 1)
        client.deployment.train(width=8)
        until(lambda: "no room" in str(client.get("/status").json()["loops"]["rebuild"]["error"]))
        assert client.get("/score?src=u1&dst=i1").json()["model"] == "v1"
        redis.client.config_set("maxmemory", 0)
        until(lambda: client.post("/events", json=awkward(1)).json()["applied"])
        client.deployment.await_version(client)
        until(lambda: redis.client.dbsize() == 1)
        assert_parity(client)
