"""An outage shows everywhere at once, names its remedy, and ends by itself."""

import asyncio
import http.client
import json
import re
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import psycopg
import pytest
import sqlalchemy
from redis.crc import key_slot

from app import limits
from app.errors import ConflictError, InvalidError
from app.health import Staleness
from app.loops import Failures, Loop
from app.memory.sharing import store_name
from app.memory.store import hash_names
from app.serving.lists import ListQuery
from app.serving.recommend import Recommendation
from app.settings import Settings
from app.sql import database as databases
from app.sql.database import Database
from app.sql.engines import parse_url
from benchmarks import servers
from benchmarks.relay import Relay
from benchmarks.servers import until
from model.ids import node_keys
from tests.deployments import ADMIN, END, HISTORY, Deployment, assert_parity, awkward, refusal


def problem(client):
    return client.get("/status").json()["problem"] or ""


def metric(client, name):
    return float(re.search(f"^{re.escape(name)} (.*)", client.get("/metrics").text, re.M)[1])


def assert_heals(client):
    until(lambda: not problem(client) and client.get("/health/ready").is_success, 30)
    assert client.post("/events", json=awkward(1)).json()["applied"]
    assert_parity(client)


@pytest.mark.slow
def test_a_full_redis_shows_on_every_replica_and_in_every_account(deploy, trained_backup):
    with servers.redis_server() as redis:
        deployment = deploy(redis_url=redis.url, max_stale_seconds=1.5, lease_seconds=2).restore(trained_backup)
        with deployment.serve() as holder, deployment.serve() as other:
            assert (problem(holder), metric(holder, "cpdg_problem")) == ("", 0)
            redis.client.config_set("maxmemory", 1)
            deployment.append(awkward(5))
            for client in (holder, other):
                until(lambda client=client: not client.get("/health/ready").is_success)
                until(lambda client=client: "raise its maxmemory" in refusal(client.get("/health/ready"), 503))
                status = client.get("/status").json()
                assert (status["ready"], status["lag"], status["model"]) == (False, 5, "v1")
                assert min(status["stale_seconds"], metric(client, "cpdg_stale_seconds")) >= 1.5
                assert (metric(client, "cpdg_problem"), metric(client, "cpdg_ready")) == (1, 0)
            assert metric(holder, 'cpdg_loop_retries_total{loop="apply"}') >= 2
            assert "raise its maxmemory" in deployment.command("models")
            redis.client.config_set("maxmemory", 0)
            assert_heals(other)


def test_after_a_failover_it_leaves_the_demoted_redis(deploy, trained_backup):
    with (
        servers.redis_server() as old,
        servers.redis_server() as new,
        Relay(old.url) as relay,
        deploy(redis_url=relay.url).restore(trained_backup).serve() as client,
    ):
        old.client.replicaof("127.0.0.1", servers.free_port())
        until(lambda: "read-only replica" in problem(client))
        client.post("/events", json=awkward(5))
        relay.target = new.port
        assert_heals(client)
        until(lambda: new.client.dbsize() == 1)  # The old build is dropped after the switch.


def test_it_leaves_postgresql_connections_that_have_gone_silent(deploy, trained_backup, postgres_server, monkeypatch):
    for function in (Database.read, Database.write, Database.frozen):
        monkeypatch.setattr(getattr(function, "__wrapped__", function), "__defaults__", (2,))
    monkeypatch.setattr("app.sql.async_database.AsyncDatabase.read.__defaults__", (2,))
    monkeypatch.setattr("app.sql.async_database.AsyncDatabase.write.__defaults__", (2,))
    with (
        Relay(postgres_server.new_database()) as relay,
        deploy(database_url=relay.url).restore(trained_backup).serve() as client,
    ):
        relay.silence()
        relay.silent = False
        client.deployment.close()  # The test's own connections are silent too.
        assert "database" in until(lambda: problem(client))
        assert client.get("/score?src=u1&dst=i1").is_success
        until(lambda: client.post("/events", json=awkward(1)).is_success, 30)
        assert_heals(client)


def test_with_no_room_for_a_rebuild_it_says_how_much_and_drops_the_erased_record(deploy, trained_backup):
    with servers.redis_server() as redis:
        deployment = deploy(redis_url=redis.url).restore(trained_backup)
        deployment.append([{"src": f"n{n}", "dst": "i1", "time": END} for n in range(4000)])
        with deployment.serve() as client:
            (name,) = redis.client.keys()
            redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 3_500_000)
            client.delete("/admin/nodes?node=u3", headers=ADMIN).raise_for_status()
            assert not redis.client.hexists(name, node_keys(["u3"]).tobytes())
            assert re.search(r"needs 1[01]\.\d MB .* by at least \d\.\d MB", until(lambda: problem(client)))
            assert client.post("/events", json={"src": "u1", "dst": "i1", "time": END}).json()["applied"]
            assert client.get("/score?src=u3&dst=i1").json()["cold"] == ["u3"]
            redis.client.config_set("maxmemory", 0)
            deployment.await_version(client)
            assert_heals(client)


def test_a_loop_has_a_time_limit_backs_off_and_counts(monkeypatch):
    failures, pauses, sleep = Failures("test"), [], asyncio.sleep

    async def noting(seconds):
        pauses.append(seconds)
        loop.stopping = failures.retries == 7
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", noting)
    loop = Loop(failures, lambda: sleep(60), 0, lambda: 0.001)
    asyncio.run(loop.run())
    assert pauses[::2] == [0.25, 0.5, 1, 2, 4, 8, 8]
    assert "a step of the test loop took over" in failures.error


@pytest.mark.parametrize("second", ["no Redis", "another Redis", "both in process"])
def test_a_second_server_with_other_memory_is_refused(deploy, trained_backup, redis_server, second):
    first = deploy(redis_url=None if second == "both in process" else redis_server.url, lease_seconds=1)
    url = f"{redis_server.url}/1" if second == "another Redis" else None
    with first.restore(trained_backup).serve() as client:
        until(lambda: "serving" in first.command("models"))
        with pytest.raises(ConflictError, match="one CPDG_REDIS_URL"):
            Deployment(first.settings.home, redis_url=url, lease_seconds=1).serve().__enter__()
        if url:
            alias = redis_server.url.replace("127.0.0.1", "localhost")
            with Deployment(first.settings.home, redis_url=alias).serve() as same:
                assert not problem(same)
        assert client.post("/events", json=awkward(1)).json()["applied"]


@pytest.mark.slow
def test_behind_pgbouncer_and_as_a_restricted_redis_user(deploy, trained_backup, postgres_server):
    with servers.pgbouncer(postgres_server.new_database()) as url, servers.redis_server() as redis:
        redis.client.execute_command("ACL SETUSER app on >secret ~cpdg:* +@all -@dangerous")
        deployment = deploy(database_url=url, redis_url=redis.url.replace("//", "//app:secret@")).restore(
            trained_backup
        )
        with deployment.serve() as client:
            for at, event in enumerate(awkward(40)):
                assert client.post("/events", json=event | {"id": at}).json()["applied"]
            deployment.train()
            client.delete("/admin/nodes?node=u2", headers=ADMIN).raise_for_status()
            deployment.await_version(client)
            assert_heals(client)
            assert not any(loop["retries"] for loop in client.get("/status").json()["loops"].values())
        with psycopg.connect(url, autocommit=True) as neighbour:
            shown = {
                neighbour.execute("SHOW idle_in_transaction_session_timeout", prepare=False).fetchone()
                for _ in range(8)
            }
        assert shown == {("0",)}


def test_only_a_writer_has_a_limit_on_its_pauses(deploy):
    database, limit = deploy("production").database, "SHOW idle_in_transaction_session_timeout"
    with database.read() as reading, database.write() as writing:
        assert [each.exec_driver_sql(limit).scalar() for each in (reading, writing)] == ["0", "5s"]
    with database.write(databases.BULK) as importing:
        assert importing.exec_driver_sql(limit).scalar() == "37500ms"


@pytest.mark.parametrize("primaries", [2, 3, 4, 6, 8, 16])
def test_partitions_spread_evenly_over_a_clusters_primaries(primaries):
    owners = Counter(key_slot(name.encode()) * primaries // 16384 for name in hash_names("d", "v1.0.1", cluster=True))
    assert len(owners) == primaries
    assert max(owners.values()) - min(owners.values()) <= 1


def test_queries_behind_one_that_redis_did_not_answer_do_not_each_wait(
    deploy, trained_backup, redis_server, monkeypatch
):
    monkeypatch.setattr("app.memory.redis_client.TIMEOUT_SECONDS", 0.5)
    with Relay(redis_server.url) as relay, deploy(redis_url=relay.url).restore(trained_backup).serve() as client:
        recommender, before = client.app.state.service.recommender, len(relay.sockets)

        async def ask():
            relay.silence()
            asked = (recommender.recommend(Recommendation(f"u{n}"), ListQuery()) for n in range(10))
            return await asyncio.gather(*asked, return_exceptions=True)

        assert all("Redis is not available" in str(error) for error in client.portal.call(ask))
        assert len(relay.sockets) - before <= 2 * 2
        until(lambda: not client.deployment.command("models", "--json")["models"][0]["serving"])
        relay.silent = False
        assert_heals(client)


def test_a_query_on_a_hub_reads_a_bounded_part_of_its_history(one_client, monkeypatch):
    monkeypatch.setattr("app.serving.trends.TREND_SECONDS", 0)  # Or the trend might be read in the counted call.
    deployment, steps = one_client.deployment, []

    def count_steps(connection, *_):
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(None), 1000)

    def steps_of_a_query():
        steps.clear()
        items = one_client.get("/recommend?src=hub&exclude_seen=true&k=100").json()["items"]
        assert sorted(item["dst"] for item in items) == [f"i{n}" for n in range(20, 30)]
        return len(steps)

    def work(more):
        """The least of several counts, since the server's own loops read the database too."""
        deployment.append([{"src": "hub", "dst": f"i{n % 20}", "time": END} for n in range(more)])
        deployment.await_version(one_client)
        return min(steps_of_a_query() for _ in range(5))

    sqlalchemy.event.listen(one_client.app.state.service.database.blocking.engine, "engine_connect", count_steps)
    assert work(6000) * 2 > work(30_000)


def test_streams_cannot_crowd_out_other_calls_and_an_idle_one_ends(deploy, monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_A_STREAM_MAY_IDLE", 1.5)
    monkeypatch.setattr(limits, "STREAMS_AT_ONCE", 1)
    with deploy().listen() as (port, client):
        stream = http.client.HTTPConnection("127.0.0.1", port)
        stream.putrequest("POST", "/events")
        stream.putheader("Content-Type", "application/x-ndjson")
        stream.putheader("Transfer-Encoding", "chunked")
        stream.endheaders(b'17\r\n{"src": 1, "dst": 2}\n\n\n\r\n')
        until(lambda: client.get("/status").json()["events"])
        second = client.post("/events", content="", headers={"Content-Type": "application/x-ndjson"})
        assert "streams are open already" in refusal(second, 429)
        assert client.post("/events", json={"src": 1, "dst": 2}).is_success
        monkeypatch.setattr(limits, "REQUESTS_AT_ONCE", 0)
        assert [client.get(path, headers=ADMIN).status_code for path in ("/labels", "/status", "/admin/jobs")] == [
            429,
            200,
            200,
        ]
        ended = stream.getresponse()
        assert (ended.status, ended.will_close) == (408, True)
        assert b"send again from line 2" in ended.read()


def test_databases_that_are_not_as_expected_work_or_get_one_line(deploy, postgres_server, tmp_path):
    def prepared(statement, options=""):
        url = postgres_server.new_database(options)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement)
        return url

    ascii_only = deploy(database_url=prepared("SELECT", "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"))
    ascii_only.append([{"src": "用户", "dst": "é"}])
    assert ascii_only.command("events", "--json")["events"][0]["src"] == "用户"
    shared = prepared("CREATE TABLE alembic_version (version_num text); CREATE SCHEMA own")
    visitor = f"visitor{servers.free_port()}"
    for url, message in [
        (prepared("SELECT", "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"), "create one in UTF8"),
        (shared, "another application's table alembic_version"),
        (
            prepared(f"CREATE USER {visitor}; REVOKE CREATE ON SCHEMA public FROM public").replace(
                "cpdg@", f"{visitor}@"
            ),
            "right to create",
        ),
    ]:
        with pytest.raises(InvalidError, match=message):
            Database(url)
    assert deploy(database_url=f"{shared}?options=-csearch_path=own").append(HISTORY[:1]).accepted == 1

    Database.of(Settings(home=tmp_path / "what? 100% #1")).close()
    file = tmp_path / "what? 100% #1" / "cpdg.sqlite"
    assert file.exists()
    file.write_text("not a database" * 100)
    with pytest.raises(InvalidError, match="restore a backup"):
        Database.in_folder(file.parent)


@pytest.mark.parametrize("password", ["p@ss", "p@ss/word", "p#a@b", "p?a@b@", "plain"])
def test_a_password_is_never_taken_for_the_host(password):
    url = parse_url(f"postgresql://cpdg:{password}@db.invalid/name?application_name=a@b")
    assert (url.password, url.host, url.query) == (password, "db.invalid", {"application_name": "a@b"})


def test_entries_that_a_database_failover_lost_are_not_waited_for(monkeypatch):
    staleness = Staleness()
    staleness.note(offset=10, applied=5)
    staleness.note(offset=5, applied=5)
    monkeypatch.setattr("app.health.time", SimpleNamespace(monotonic=lambda: 1e12))
    assert staleness.seconds(log_read=1e12) == (0, 0)


def test_two_databases_of_one_redis_are_two_stores():
    assert len({store_name(Settings(redis_url=f"redis://redis.invalid?db={number}")) for number in (1, 2)}) == 2


def test_a_librarys_errors_are_json_lines_too():
    script = "import app.telemetry, logging; app.telemetry.configure_logs(); logging.error('reset', exc_info=OSError())"
    line = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True).stderr)
    assert (line["event"], line["level"], line["exception"]) == ("reset", "error", "OSError")
