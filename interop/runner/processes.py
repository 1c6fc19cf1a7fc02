"""Child processes that are bounded in time, and leave nothing behind."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

Command = Sequence[str | Path]

HOST = "127.0.0.1"
START_SECONDS = 60


class ProcessError(Exception):
    """A child failed, and the message has the end of what it wrote."""


def output_of(command: Command, *, seconds: int = 90, check: bool = True) -> str:
    """Runs a command to its end and returns its standard output."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        with started(command, out, log) as child:
            try:
                child.wait(seconds)
            except subprocess.TimeoutExpired:
                raise failure(command, f"ran past {seconds} s", log) from None
        if check and child.returncode:
            raise failure(command, f"exited with status {child.returncode}", log)
        out.seek(0)
        return out.read().decode()


@contextmanager
def serving(command: Command, port: int) -> Iterator[None]:
    """Runs a server for as long as the block, which starts once the port is open."""
    with tempfile.TemporaryFile() as log, started(command, log, log) as child:
        wait_for_port(child, port, log)
        yield
        if child.poll() is not None:
            raise failure(command, "died while it served", log)


def wait_for_port(child: subprocess.Popen[bytes], port: int, log: IO[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_open(port):
        if child.poll() is not None or time.monotonic() > deadline:
            raise failure(cast(Command, child.args), "never listened", log)
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def started(command: Command, out: IO[bytes], log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    # Everything here is on loopback, which a proxy of the user's could not reach.
    environment = os.environ | dict.fromkeys(["NO_PROXY", "no_proxy"], f"{HOST},localhost")
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=out,
        stderr=log,
        env=environment,
        start_new_session=True,
    ) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def failure(command: Command, what: str, log: IO[bytes]) -> ProcessError:
    log.seek(0)
    tail = log.read().decode(errors="replace").splitlines()[-30:]
    return ProcessError("\n".join([f"{what}: {shlex.join(map(str, command))}", *tail]))
