"""Validates a recorded conversation against one revision's schema.

usage: validate.py SCHEMA CLIENT_LINES SERVER_LINES ODD_LINES

ODD_LINES are what the server got besides the client's lines. Only its replies to them are judged.

Prints one JSON row for the client and one for the server. A method of the revision that the
conversation never used is a fault too, so that the conversation stays broad.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

Json = dict[str, Any]

# Tasks are an experimental part of 2025-11-25, and an extension since.
TASKS = ("tasks/", "notifications/tasks/")
# A client may report progress on a server's question, but ours has no call for that.
NEVER_SENT = {"Client": (*TASKS, "notifications/progress"), "Server": TASKS}


class Schema:
    def __init__(self, path: Path) -> None:
        self.root: Json = json.loads(path.read_text())
        self.section = "$defs" if "$defs" in self.root else "definitions"
        self.types: Json = self.root[self.section]
        for name in ["JSONValue", "ElicitResult"]:
            allow_fractions(self.types.get(name))
        # Before 2025-11-25 the schemas have no way to refuse a message whose id cannot be read.
        if "JSONRPCError" in self.types:
            self.types["JSONRPCError"]["required"].remove("id")

    def methods(self, side: str) -> dict[str, str]:
        """The name of the type of each request and notification that a side may send."""
        methods = {}
        for union in {f"{side}Request", f"{side}Notification"} & self.types.keys():
            members = self.types[union].get("anyOf", [{"$ref": union}])
            for name in (member["$ref"].rpartition("/")[2] for member in members):
                methods[self.types[name]["properties"]["method"]["const"]] = name
        return methods

    def result_type(self, request_type: str, result: Json) -> str:
        if result.get("resultType") == "input_required":
            return "InputRequiredResult"
        name = request_type.removesuffix("Request") + "Result"
        return name if name in self.types else "EmptyResult"

    def faults(self, name: str, value: Json) -> Iterator[str]:
        schema = self.root | {"$ref": f"#/{self.section}/{name}"}
        if error := best_match(validator_for(schema)(schema).iter_errors(value)):
            yield f"not a valid {name} at {error.json_path}: {error.message[:400]}"


def allow_fractions(schema: object) -> None:
    """The JSON Schemas say `integer` here, where their TypeScript source has `number`."""
    if schema == ["string", "integer", "boolean"] and isinstance(schema, list):
        schema[1] = "number"
    elif isinstance(schema, list | dict):
        for part in schema.values() if isinstance(schema, dict) else schema:
            allow_fractions(part)


def side_faults(
    schema: Schema, side: str, sent: list[Json], other_side: str, received: list[Json]
) -> Iterator[str]:
    methods, other_methods = schema.methods(side), schema.methods(other_side)
    asked = {each["id"]: each["method"] for each in received if {"id", "method"} <= each.keys()}
    for message in sent:
        if method := message.get("method"):
            if method in methods:
                yield from schema.faults(methods[method], message)
            else:
                yield f"sent {method}, which this revision does not have"
        elif "result" in message:
            request_type = other_methods.get(asked[message["id"]], "")
            name = schema.result_type(request_type, message["result"])
            yield from schema.faults(name, message["result"])

    if side == "Server" and not any(each.get("error", {}).get("code") == -32700 for each in sent):
        yield "the conversation has no reply to undecodable input"
    for method in sorted(methods.keys() - {message.get("method") for message in sent}):
        if not method.startswith(NEVER_SENT[side]):
            yield f"the conversation never sent {method}"


def unbatched(lines: list[Any]) -> list[Json]:
    return [message for line in lines for message in (line if isinstance(line, list) else [line])]


def main(schema_path: Path, *recordings: Path) -> None:
    schema = Schema(schema_path)
    client, server, odd = ([json.loads(line) for line in path.open("rb")] for path in recordings)
    for side, sent, other_side, received in [
        ("Client", client, "Server", server),
        ("Server", server, "Client", client + odd),
    ]:
        faults = [fault for line in sent for fault in schema.faults("JSONRPCMessage", line)]
        faults += side_faults(schema, side, unbatched(sent), other_side, unbatched(received))
        print(json.dumps({"detail": f"{side.lower()} ({len(sent)} messages)", "faults": faults}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
