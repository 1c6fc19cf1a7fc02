"""Instances of `testbed` behind a round-robin nginx, and the Redis that they share. On loopback."""

import getpass
import os
import resource
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import install
from .processes import HOST, Command, ProcessError, free_port, output_of, started, wait_for_port

PASSWORD = "interop-password"
REPLAY = ["--stateless", "--secret", "5e" * 32]

NGINX = """
user USER;
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events { worker_connections 16000; }
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    upstream instances { SERVERS keepalive 256; }
    server {
        listen ADDRESS backlog=4096;
        add_header X-Instance $upstream_addr always;
        location / {
            proxy_pass http://instances;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
        }
    }
}
"""


class Process:
    """A server that a check may kill and start again. `stack` ends it at the latest."""

    def __init__(self, stack: ExitStack, command: Command, port: int) -> None:
        self.stack, self.command, self.port = stack, command, port
        self.start()

    def start(self) -> None:
        log = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.child = self.stack.enter_context(started(self.command, log, log))
        wait_for_port(self.child, self.port, log)

    def kill(self) -> None:
        os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()


class Redis(Process):
    def __init__(self, stack: ExitStack, *options: str | Path) -> None:
        port = free_port()
        place: Command = ["--bind", HOST, "--port", str(port), "--dir", scratch(stack)]
        settings = ["--requirepass", PASSWORD, "--save", "", *options]
        super().__init__(stack, [install.service("redis-server"), *place, *settings], port)
        self.url = f"redis://:{PASSWORD}@{HOST}:{port}"

    def cli(self, *words: str) -> str:
        login = ["-h", HOST, "-p", str(self.port), "-a", PASSWORD, "--no-auth-warning"]
        return output_of([install.service("redis-cli"), *login, *words]).strip()


def redis_cluster(stack: ExitStack) -> Redis:
    """One of the three nodes of a new Redis Cluster."""
    nodes = [
        Redis(stack, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
        for _ in range(3)
    ]
    addresses = [f"{HOST}:{node.port}" for node in nodes]
    nodes[0].cli("--cluster", "create", *addresses, "--cluster-yes")
    for _ in range(100):
        if all("cluster_state:ok" in node.cli("cluster", "info") for node in nodes):
            return nodes[0]
        time.sleep(0.2)
    raise ProcessError("the Redis Cluster did not form")


def redis_with_tls(stack: ExitStack) -> tuple[str, Path]:
    """The URL of a new Redis that speaks TLS, and its self-signed certificate."""
    folder, port = scratch(stack), free_port()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=redis"
    names = f"-addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    files: Command = ["-keyout", key, "-out", certificate]
    output_of([install.service("openssl"), *request.split(), *names.split(), *files])
    tls: Command = ["--tls-key-file", key, "--tls-cert-file", certificate]
    Redis(stack, "--tls-port", str(port), "--tls-auth-clients", "no", *tls)
    return f"rediss://:{PASSWORD}@{HOST}:{port}", certificate


@dataclass(frozen=True)
class Deployment:
    instances: list[Process]
    # That of nginx.
    port: int


@contextmanager
def deployed(
    options: Sequence[str], *, count: int = 3, testbed: Path | None = None
) -> Iterator[Deployment]:
    allow_many_connections()
    testbed = testbed or install.example("testbed")
    with ExitStack() as stack:
        instances = [
            Process(stack, [testbed, "http", f"{HOST}:{port}", *options], port)
            for port in (free_port() for _ in range(count))
        ]
        folder, port = scratch(stack), free_port()
        servers = " ".join(f"server {HOST}:{instance.port};" for instance in instances)
        config = NGINX.replace("SERVERS", servers).replace("ADDRESS", f"{HOST}:{port}")
        (folder / "nginx.conf").write_text(config.replace("USER", getpass.getuser()))
        nginx: Command = [install.service("nginx"), "-e", "stderr", "-p", folder]
        Process(stack, [*nginx, "-c", folder / "nginx.conf"], port)
        yield Deployment(instances, port)


def exits_with(command: Command) -> str:
    """What a command that must fail has to say. It is empty if the command succeeds."""
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    return ended.stderr if ended.returncode else ""


def scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 16384 if hard == resource.RLIM_INFINITY else min(16384, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
