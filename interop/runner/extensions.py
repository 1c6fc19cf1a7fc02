"""Tasks and Skills against rmcp in both directions, and the Apps example in the official package."""

import json
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from . import install
from .processes import HOST, Command, free_port, output_of, serving
from .table import Check, Row

SKILLS = install.ROOT / "tests/programs/conformance_server/skills"

TASKS = {
    "computed": "Computed pi",
    "asked": "Deleted a.txt",
    "failed": -32603,
    "cancelled": "cancelled",
}
CHILDREN = {
    "skill://brew-tea/SKILL.md": "text/markdown",
    "skill://brew-tea/assets": "inode/directory",
    "skill://brew-tea/references": "inode/directory",
}
APP = {
    "tools": {"roll": {"resourceUri": "ui://dice/die"}, "roll_again": {"visibility": ["app"]}},
    "appOnly": ["roll_again"],
    "view": {"prefersBorder": True},
    "shown": ["N of 20", "N of 20"],
}


def checks() -> Iterator[Check]:
    yield Check("extensions rmcp -> tandem", rmcp_uses_ours)
    yield Check("extensions tandem -> rmcp", we_use_rmcp)
    for era in ["handshake", "2026-07-28"]:
        yield Check(f"extensions ext-apps {era}", partial(host_app, era))


def rmcp_uses_ours() -> list[Row]:
    port = free_port()
    server: Command = [install.example("conformance_server"), f"{HOST}:{port}"]
    return meet([install.rmcp_peer(), "extensions-client"], server, port)


def we_use_rmcp() -> list[Row]:
    port = free_port()
    server: Command = [install.rmcp_peer(), "extensions-server", str(port), SKILLS]
    return meet([install.example("extensions_client")], server, port)


def meet(client: Command, server: Command, port: int) -> list[Row]:
    with serving(server, port):
        seen = json.loads(output_of([*client, f"http://{HOST}:{port}/mcp"]))
    files = {
        f"skill://{quote(path.relative_to(SKILLS).as_posix())}": list(path.read_bytes())
        for path in SKILLS.rglob("*")
        if path.is_file()
    }
    return [
        compare("tasks", seen["tasks"], TASKS),
        compare("skills", seen["skills"], {"verified": files, "children": CHILDREN}),
    ]


def host_app(era: str) -> list[Row]:
    host: Command = [install.node(), install.node_packages() / "apps.ts"]
    return [compare("dice_app", json.loads(output_of([*host, install.example("dice_app"), era])), APP)]


def compare(what: str, seen: object, expected: object) -> Row:
    return Row(what, [] if seen == expected else [f"saw {seen}", f"not {expected}"])
