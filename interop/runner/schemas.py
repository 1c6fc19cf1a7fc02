"""Our types and our messages, against the specification's examples and schemas."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import install
from .processes import Command, output_of
from .table import Check, Row

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]


def checks() -> Iterator[Check]:
    spec = Path(os.environ.get("MCP_SPEC_DIR", ""))
    if not (spec / REVISIONS[-1] / "schema.json").exists():
        raise install.InstallError(
            "set MCP_SPEC_DIR to the `schema` folder of modelcontextprotocol/modelcontextprotocol"
        )
    yield Check("schemas examples", partial(round_trip, spec / REVISIONS[-1] / "examples"))
    for revision in REVISIONS:
        yield Check(f"schemas {revision}", partial(converse, revision, spec))


def round_trip(examples: Path) -> list[Row]:
    return rows_printed_by([install.example("spec_examples"), examples])


def converse(revision: str, spec: Path) -> list[Row]:
    """Records what our client and our server say to each other, and validates both."""
    results = install.empty_folder(f"schemas-{revision}")
    recordings = [results / name for name in ["client.jsonl", "server.jsonl", "odd.jsonl"]]
    recordings[2].write_text("".join(f"{json.dumps(each)}\n" for each in odd_input(revision)))
    server = install.example("conformance_server")
    # Once the client is done, the server gets what our client would never send. The trap keeps
    # its replies, which the client no longer reads.
    tap = 'trap "" PIPE; { tee "$1"; echo not JSON; cat "$3"; } | "$0" stdio | tee "$2"'
    tapped: Command = ["sh", "-c", tap, server, *recordings]
    output_of([install.example("conversation"), revision, *tapped])

    validate = install.INTEROP / "schemas/validate.py"
    schema = spec / revision / "schema.json"
    return rows_printed_by([install.tools_python(), validate, schema, *recordings])


def odd_input(revision: str) -> Iterator[object]:
    rpc = {"jsonrpc": "2.0"}
    yield rpc | {"id": "no method"}
    yield rpc | {"id": None, "method": "tools/list"}
    yield rpc | {"id": "unknown method", "method": "no/such/method"}
    yield [rpc | {"id": "in a batch", "method": "ping"}]
    if revision == "2026-07-28":
        meta = {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"_meta": meta, "notifications": {"toolsListChanged": True}}
        yield rpc | {"id": "left open", "method": "subscriptions/listen", "params": params}


def rows_printed_by(command: Command) -> list[Row]:
    return [Row(**json.loads(line)) for line in output_of(command).splitlines()]
