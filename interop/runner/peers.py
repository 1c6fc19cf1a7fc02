"""Real peers in both directions, on every transport and era that both sides have."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from .processes import HOST, free_port, output_of, serving
from .sdks import NEWEST, PEERS, TANDEM, Program, Sdk
from .steps import ANSWER
from .table import Check, Row


def checks() -> Iterator[Check]:
    for peer in PEERS:
        yield from meetings(peer, TANDEM)
        yield from meetings(TANDEM, peer)


def controls() -> Iterator[Check]:
    for peer in PEERS:
        yield from meetings(peer, peer)


def meetings(client: Sdk, server: Sdk) -> Iterator[Check]:
    revisions = [min(client.revisions[0], server.revisions[0])]
    if NEWEST in client.revisions and NEWEST in server.revisions:
        revisions.append(NEWEST)
    for mode in server.server_modes:
        if mode in client.client_modes:
            # HTTP+SSE is a transport of the handshake era alone.
            for revision in revisions[:1] if mode == "sse" else revisions:
                name = f"{client.name} -> {server.name} {mode} {revision}"
                yield Check(name, Meeting(client, server, mode, revision).run)


@dataclass(frozen=True)
class Meeting:
    client: Sdk
    server: Sdk
    mode: str
    revision: str

    def run(self) -> list[Row]:
        programs = self.server.servers
        count = sum(len(program.steps(self.mode)) for program in programs)
        return [Row(f"{count} steps", [fault for each in programs for fault in self.faults(each)])]

    def faults(self, program: Program) -> list[str]:
        port = free_port()
        command = program.command(self.mode, port)
        steps = program.steps(self.mode)
        is_stdio = self.mode == "stdio"
        plan = {
            "transport": "http" if self.mode == "stateless" else self.mode,
            "command": [str(word) for word in command] if is_stdio else [],
            "url": f"http://{HOST}:{port}/{'sse' if self.mode == 'sse' else 'mcp'}",
            "handshake": self.needs_pin(),
            "answer": ANSWER,
            "steps": [step.plan() for step in steps],
        }
        with nullcontext() if is_stdio else serving(command, port):
            report = json.loads(output_of([*self.client.client(), json.dumps(plan)]))

        faults = [] if report["revision"] == self.revision else [f"spoke {report['revision']}"]
        for step, seen in zip(steps, report["steps"], strict=True):
            faults += step.faults(seen)
            if step.kind == "tool" and step.name not in report["tools"]:
                faults.append(f"{step.name}: not listed")
        return faults

    def needs_pin(self) -> bool:
        """Our client has to find an old server's era, and HTTP+SSE, from the address alone."""
        if self.client is TANDEM and self.mode == "sse":
            return False
        return self.revision != NEWEST and NEWEST in self.server.revisions
