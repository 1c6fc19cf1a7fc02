"""The official conformance suite, with our server and with our client.

The suite's exit code ignores warnings and unscored scenarios, so this judges the saved checks.
"""

import json
import re
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import install
from .processes import HOST, Command, free_port, output_of, serving
from .table import Check, Row

# The suite itself has no way to run this one yet.
ALWAYS_SKIPPED = ["tasks-status-notifications"]

REVISIONS = ["2025-11-25", "2026-07-28"]

# The suite has no requirements for 2025-03-26, which these are for.
FALLBACKS = ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"]


def checks() -> Iterator[Check]:
    for role in ["server", "client"]:
        for revision in REVISIONS:
            yield Check(f"conformance {role} {revision}", partial(run_suite, role, revision))
        yield Check(f"conformance {role} skills", partial(run_skills, role))
    yield Check("conformance client 2025-03-26", run_fallbacks)


def run_suite(role: str, revision: str) -> list[Row]:
    results = install.empty_folder(f"conformance-{role}-{revision}")
    run(role, ["--requirements", revision], results)
    requirements = (package() / f"requirements/{revision}.yaml").read_text()
    return [judge(scenario, results) for scenario in scenarios(requirements, role)]


def run_skills(role: str) -> list[Row]:
    """No revision's requirements name these scenarios, so each runs by its own name."""
    results = install.empty_folder(f"conformance-{role}-skills")
    listing = output_of([install.node(), package() / "dist/index.js", "list", f"--{role}"])
    names = re.findall(r"- (sep-2640-\S+)", listing)
    for name in names:
        run(role, ["--scenario", name], results)
    return [judge(name, results) for name in names]


def run_fallbacks() -> list[Row]:
    results = install.empty_folder("conformance-client-2025-03-26")
    for name in FALLBACKS:
        run("client", ["--scenario", name, "--spec-version", "2025-03-26"], results)
    return [judge(name, results) for name in FALLBACKS]


def package() -> Path:
    return install.node_packages() / "node_modules/@modelcontextprotocol/conformance"


def run(role: str, selection: Command, results: Path) -> None:
    options: Command = [role, *selection, "--output-dir", results]

    def suite(*subject: str) -> None:
        command = [install.node(), package() / "dist/index.js", *options, *subject]
        with (results / "suite.log").open("a") as log:
            log.write(output_of(command, seconds=600, check=False))

    program = install.example(f"conformance_{role}")
    if role == "server":
        port = free_port()
        with serving([program, f"{HOST}:{port}"], port):
            suite("--url", f"http://{HOST}:{port}/mcp")
    else:
        suite("--command", shlex.quote(str(program)))


def scenarios(requirements: str, role: str) -> list[str]:
    """All that must have run, scored or not, so that one which saved nothing is noticed."""
    (scored,) = re.findall(rf"^{role}:\n((?:  - .+\n)+)", requirements, re.MULTILINE)
    unscored = re.findall(rf"- scenario: (\S+)\s+leg: {role}", requirements)
    return [*re.findall(r"- (\S+)", scored), *unscored]


def judge(scenario: str, results: Path) -> Row:
    stamped = f"{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json"
    files = [*results.glob(stamped), *results.glob(f"server-{stamped}")]
    if not files:
        return Row(scenario, [f"no checks were saved; see {results}"])

    saved = json.loads(files[0].read_text())
    faults = [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check['description']}"
        for check in saved
        if check["status"] not in ("SUCCESS", "INFO", "SKIPPED")
    ]
    # The suite saves no exit status, but our client writes here only when it fails.
    complaint = files[0].with_name("stderr.txt")
    if complaint.exists() and complaint.stat().st_size:
        faults.append(f"the client failed: {complaint.read_text().strip()}")
    statuses = [check["status"] for check in saved]
    if "SUCCESS" not in statuses and scenario not in ALWAYS_SKIPPED:
        faults.append("no check succeeded")
    skipped = f", {statuses.count('SKIPPED')} skipped" if "SKIPPED" in statuses else ""
    return Row(f"{scenario} ({statuses.count('SUCCESS')} checks{skipped})", faults)
