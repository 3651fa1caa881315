"""Private Redis, Redis Cluster, PostgreSQL and S3 servers on loopback, each stopped when its block ends."""

import atexit
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import psutil
import psycopg
import redis

OWN = Path(__file__).parent.parent / ".servers" / "bin"
GUARDED_USER = "guarded"


def program(*names: str) -> str:
    folders = [
        str(OWN),
        *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True),
        os.environ["PATH"],
        "/usr/sbin",
    ]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return found
    raise RuntimeError(f"{names[0]} is not installed; `make test` installs it")


def free_port() -> int:
    """Return a port that stays free for this process, even while its server is yet to start or is restarting.

    It lies below the range that outgoing connections use. Processes that run side by side, such as pytest's workers,
    keep off each other's ports by holding the UDP port of the same number until they end.
    """
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
            attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            atexit.register(attempt.pop_all().close)
            return port


def until(condition: Callable[[], Any], seconds: float = 60, tolerate: Any = ()) -> Any:
    """The condition's first true result."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except tolerate as error:
            last = error
        time.sleep(0.03)
    raise TimeoutError(f"still not so after {seconds} s: {last!r}")


class Process:
    """A child that can be killed and started again."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self.command, self.options = command, {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL} | options

    def start(self) -> None:
        self.child = subprocess.Popen(self.command, **self.options)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def family(self) -> list[psutil.Process]:
        me = psutil.Process(self.child.pid)
        return [me, *me.children(recursive=True)]

    def __enter__(self) -> Any:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Redis(Process):
    def __init__(self, folder: str, *arguments: str, tls: Path | None = None, password: str | None = None) -> None:
        self.port, self.connection = free_port(), {"host": "127.0.0.1", "password": password}
        listen = ["--port", str(self.port)]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        if tls:
            certificate = str(tls / "server.crt")
            listen = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no", "--tls-cluster", "yes"]
            listen += ["--tls-cert-file", certificate, "--tls-key-file", str(tls / "server.key")]
            listen += ["--tls-ca-cert-file", certificate, "--tls-replication", "yes"]
            self.url = f"{self.url.replace('redis:', 'rediss:')}?ssl_ca_certs={certificate}"
        secrets = ["--requirepass", password, "--masterauth", password] if password else []
        plain = ["--bind", "127.0.0.1", "--save", "", "--dir", folder, "--dbfilename", f"{self.port}.rdb"]
        super().__init__([program("redis-server"), *listen, *plain, *secrets, *arguments])
        self.client = redis.Redis.from_url(self.url, decode_responses=True)

    def start(self) -> None:
        super().start()
        until(self.client.ping, tolerate=redis.RedisError)


@contextlib.contextmanager
def redis_server(*arguments: str) -> Iterator[Redis]:
    with TemporaryDirectory() as folder, Redis(folder, *arguments) as server:
        yield server


class Cluster:
    """Three primaries with a replica each."""

    def __init__(self, nodes: list[Redis], buses: list[int]) -> None:
        self.nodes, self.url = nodes, nodes[0].url
        for at, node in enumerate(nodes[:3]):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", at * 16384 // 3, (at + 1) * 16384 // 3 - 1)
        for at, (node, bus) in enumerate(zip(nodes, buses, strict=True)):
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", at + 1) if at else None
            nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        for primary, replica in zip(nodes[:3], nodes[3:], strict=True):
            follow = ("CLUSTER", "REPLICATE", self.name(primary))
            until(lambda: replica.client.execute_command(*follow), tolerate=redis.ResponseError)  # noqa: B023
        self.settle()

    @staticmethod
    def name(node: Redis) -> str:
        return str(node.client.execute_command("CLUSTER", "MYID"))

    def settle(self) -> None:
        def sound(node: Redis) -> bool:
            info, members = node.client.info("replication"), node.client.execute_command("CLUSTER", "NODES")
            linked = info["role"] == "master" or info["master_link_status"] == "up"
            whole = members.count("slave") == 3 and "fail" not in members
            return linked and whole and "cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")

        until(lambda: all(map(sound, self.nodes)))

    def primaries(self) -> list[Redis]:
        return [node for node in self.nodes if node.client.info("replication")["role"] == "master"]

    def lose_primary(self, primary: Redis, meanwhile: Callable[[], object]) -> None:
        """It takes writes that its replica never gets, and dies. The replica takes over, and it comes back as one."""
        replica = next(n for n in self.nodes if n.client.info("replication").get("master_port") == primary.port)
        replica.client.config_set("masterauth", "wrong")
        replica.client.client_kill_filter(_type="master")
        meanwhile()
        primary.kill()
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        replica.client.config_set("masterauth", str(primary.connection["password"]))
        primary.start()
        self.settle()

    def move_slot(self, source: Redis, target: Redis) -> None:
        """One that holds node memory."""
        give, take = source.client.execute_command, target.client.execute_command
        slot = give("CLUSTER", "KEYSLOT", source.client.randomkey() or "")
        take("CLUSTER", "SETSLOT", slot, "IMPORTING", self.name(source))
        give("CLUSTER", "SETSLOT", slot, "MIGRATING", self.name(target))
        while keys := give("CLUSTER", "GETKEYSINSLOT", slot, 100):
            time.sleep(0.1)
            give(
                "MIGRATE",
                "127.0.0.1",
                target.port,
                "",
                0,
                5000,
                "REPLACE",
                "AUTH",
                target.connection["password"],
                "KEYS",
                *keys,
            )
            time.sleep(0.1)
        for node in (target, source):
            node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", self.name(target))


@contextlib.contextmanager
def redis_cluster() -> Iterator[Cluster]:
    """With a password and TLS."""
    with TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        request = "req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -days 2 -subj /CN=localhost"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([program("openssl"), *request.split(), *names], cwd=folder, check=True, capture_output=True)
        nodes, buses = [], [free_port() for _ in range(6)]
        for bus in buses:
            clustered = f"--cluster-enabled yes --cluster-port {bus} --cluster-config-file {bus}.conf"
            patient = "--cluster-node-timeout 3000 --repl-diskless-sync-delay 0 --cluster-allow-replica-migration no"
            node = Redis(
                folder,
                *clustered.split(),
                *patient.split(),
                tls=Path(folder),
                password=uuid.uuid4().hex if not nodes else nodes[0].connection["password"],
            )
            nodes.append(stack.enter_context(node))
        yield Cluster(nodes, buses)


class Postgres(Process):
    def __init__(self, folder: str, *, durable: bool) -> None:
        user = _unprivileged(folder)
        create = [program("initdb"), "-D", f"{folder}/data", "-U", "cpdg", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **user)
        rules = Path(folder, "data", "pg_hba.conf")
        rules.write_text(f"host all {GUARDED_USER} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        self.port = free_port()
        self.url = f"postgresql://cpdg@127.0.0.1:{self.port}"
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if durable else ["-F"])]
        super().__init__([program("postgres"), "-D", f"{folder}/data", *listen], stderr=subprocess.DEVNULL, **user)

    def run(self, statement: str) -> bool:
        with psycopg.connect(f"{self.url}/postgres", autocommit=True, connect_timeout=5) as connection:
            return bool(connection.execute(statement))

    def start(self) -> None:
        super().start()
        until(lambda: self.run("SELECT 1"), tolerate=psycopg.OperationalError)

    def kill(self) -> None:
        """As a crash: no checkpoint, and recovery at the next start."""
        self.child.send_signal(3)
        self.child.wait()

    def new_database(self, options: str = "", password: str | None = None) -> str:
        """With a password, the URL names a user who needs it, but does not hold it."""
        self.run(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')} {options}")
        if password:
            self.run(f"CREATE USER {GUARDED_USER} SUPERUSER PASSWORD '{password}'")
            return f"{self.url.replace('cpdg', GUARDED_USER)}/{name}"
        return f"{self.url}/{name}"


@contextlib.contextmanager
def postgres_server(*, durable: bool = True) -> Iterator[Postgres]:
    with TemporaryDirectory() as folder, Postgres(folder, durable=durable) as server:
        yield server


@contextlib.contextmanager
def s3_server() -> Iterator[dict[str, str]]:
    """Yields the environment variables that point CPDG at a new bucket."""
    import s3fs

    port = free_port()
    endpoint, key = f"http://127.0.0.1:{port}", "local"
    with Process([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], stderr=subprocess.DEVNULL):
        _await_port(port)
        s3fs.S3FileSystem(endpoint_url=endpoint, key=key, secret=key).mkdir("models")
        credentials = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": key, "AWS_EC2_METADATA_DISABLED": "true"}
        yield {"CPDG_MODELS_URL": "s3://models/cpdg", "AWS_ENDPOINT_URL": endpoint, **credentials}


def _unprivileged(folder: str) -> dict[str, Any]:
    """Options for a server that will not run as root."""
    if os.geteuid():
        return {}
    shutil.chown(folder, "nobody")
    return {"user": "nobody", "cwd": folder}


def _await_port(port: int) -> None:
    until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, tolerate=OSError)


@contextlib.contextmanager
def pgbouncer(database_url: str) -> Iterator[str]:
    """In transaction mode, with fewer connections than it has clients. Yields the URL through it."""
    url, port = urlsplit(database_url), free_port()
    with TemporaryDirectory() as folder:
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={url.port} user={url.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )
        with Process(
            [program("pgbouncer"), f"{folder}/pgbouncer.ini"], stderr=subprocess.DEVNULL, **_unprivileged(folder)
        ):
            _await_port(port)
            yield database_url.replace(f":{url.port}/", f":{port}/")


@contextlib.contextmanager
def nginx(locations: str) -> Iterator[str]:
    """Yields its URL."""
    port = free_port()
    with TemporaryDirectory() as folder:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        Path(folder, "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}}"
            f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
        )
        with Process([program("nginx"), "-p", folder, "-e", f"{folder}/errors", "-c", f"{folder}/nginx.conf"]):
            _await_port(port)
            yield f"http://127.0.0.1:{port}"
