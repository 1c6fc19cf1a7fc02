"""Who takes part: each SDK's programs, and what they speak."""

from collections.abc import Callable
from dataclasses import dataclass, field

from . import install, steps
from .processes import HOST, Command
from .steps import Step

NEWEST = "2026-07-28"

# `stateless` is Streamable HTTP without sessions, with JSON replies where the server offers them.
MODES = ("stdio", "http", "stateless", "sse")
MODES_WITHOUT_SSE = MODES[:-1]


@dataclass(frozen=True)
class Program:
    """A server's command for a mode and a port, and the steps that suit that mode."""

    command: Callable[[str, int], Command]
    steps: Callable[[str], list[Step]]


@dataclass(frozen=True)
class Sdk:
    name: str
    # The newest revision of each era that it speaks, oldest first.
    revisions: tuple[str, ...]
    servers: list[Program]
    server_modes: tuple[str, ...] = MODES
    client: Callable[[], Command] = field(default=list)
    client_modes: tuple[str, ...] = MODES


def peer_server(start: Callable[[], Command], script: list[Step] = steps.PEER) -> list[Program]:
    def command(mode: str, port: int) -> Command:
        return [*start(), mode] if mode == "stdio" else [*start(), mode, str(port)]

    return [Program(command, lambda mode: steps.PEER_STATELESS if mode == "stateless" else script)]


def python(peer: str, role: str) -> Callable[[], Command]:
    return lambda: [install.peer_python(peer), install.INTEROP / "peers" / peer / f"{role}.py"]


def node(script: str) -> Callable[[], Command]:
    return lambda: [install.node(), install.node_packages() / f"{script}.ts"]


def rmcp(role: str) -> Callable[[], Command]:
    return lambda: [install.rmcp_peer(), role]


def our_server(name: str, before_address: list[str]) -> Callable[[str, int], Command]:
    def command(mode: str, port: int) -> Command:
        if mode == "stdio":
            return [install.example(name), "stdio"]
        flags = ["--stateless"] if mode == "stateless" else []
        return [install.example(name), *before_address, f"{HOST}:{port}", *flags]

    return command


def testbed_steps(mode: str) -> list[Step]:
    questions = [steps.TESTBED_CANNOT_ASK] if mode == "stateless" else steps.TESTBED_QUESTIONS
    return [*steps.TESTBED, *questions]


def conformance_server_steps(mode: str) -> list[Step]:
    return [*steps.RESOURCE_AND_PROMPT, *([] if mode == "stateless" else [steps.SAMPLING])]


TANDEM = Sdk(
    "tandem",
    ("2025-11-25", NEWEST),
    [
        Program(our_server("testbed", ["http"]), testbed_steps),
        Program(our_server("conformance_server", []), conformance_server_steps),
    ],
    client=lambda: [install.example("interop_client")],
)

PEERS = [
    Sdk(
        "python-mcp",
        ("2025-11-25", NEWEST),
        peer_server(python("python-mcp", "server")),
        client=python("python-mcp", "client"),
    ),
    Sdk(
        "fastmcp",
        ("2025-06-18",),
        peer_server(python("fastmcp", "server")),
        client=python("fastmcp", "client"),
    ),
    Sdk("typescript-1", ("2025-11-25",), peer_server(node("v1-server")), client=node("v1-client")),
    Sdk(
        "typescript-2",
        ("2025-11-25", NEWEST),
        peer_server(node("v2-server")),
        server_modes=MODES_WITHOUT_SSE,
        client=node("v2-client"),
    ),
    Sdk(
        "rmcp",
        ("2025-11-25", NEWEST),
        peer_server(rmcp("server")),
        server_modes=MODES_WITHOUT_SSE,
        client=rmcp("client"),
        client_modes=MODES_WITHOUT_SSE,
    ),
    Sdk(
        "everything",
        ("2025-11-25",),
        peer_server(node("everything"), steps.EVERYTHING),
        server_modes=("stdio", "http", "sse"),
        client_modes=(),
    ),
]
