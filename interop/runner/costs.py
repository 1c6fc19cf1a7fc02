"""What each way of deploying costs, on Linux. `docs/deployment.md` has the figures."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from . import install
from .callers import HANDSHAKE, Caller, ada
from .deployment import REPLAY, Deployment, Process, Redis, deployed
from .sdks import NEWEST
from .table import Check, Row

CALLS = 3000
SESSIONS = 10_000
AT_ONCE = 48

Work = Callable[[Caller], Awaitable[object]]


def checks() -> Iterator[Check]:
    for mode in ("alone", "replay", "redis"):
        yield Check(f"costs {mode}", partial(costs, mode))


def costs(mode: str) -> list[Row]:
    with ExitStack() as stack:
        redis = Redis(stack) if mode == "redis" else None
        options = ["--redis", redis.url] if redis else REPLAY if mode == "replay" else []
        count, testbed = 1 if mode == "alone" else 3, install.release_example("testbed")
        deployment = stack.enter_context(deployed(options, count=count, testbed=testbed))
        # Sessions first, while no freed memory lies around for them to take.
        rows = [] if mode == "replay" else [memory(deployment, redis)]
        for era in [NEWEST] if mode == "replay" else [NEWEST, HANDSHAKE]:
            rows.append(per_call(f"add {era}", deployment, redis, era, Caller.add))
            rows.append(per_call(f"confirm {era}", deployment, redis, era, confirm))
        return rows


async def confirm(caller: Caller) -> str:
    return await caller.confirm("confirm", ada)


def per_call(name: str, deployment: Deployment, redis: Redis | None, era: str, work: Work) -> Row:
    callers = [Caller(deployment.port, era) for _ in range(AT_ONCE)]
    repeat(callers, Caller.open, AT_ONCE)
    repeat(callers, work, CALLS // 10)

    def totals() -> list[float]:
        own = sum(cpu_microseconds(instance) for instance in deployment.instances)
        return [own, cpu_microseconds(redis), commands(redis)] if redis else [own]

    before = totals()
    repeat(callers, work, CALLS)
    units = ["µs in the instances", "µs in Redis", "Redis commands"]
    each = [(after - before) / CALLS for before, after in zip(before, totals(), strict=True)]
    return Row(f"{name}: " + ", ".join(f"{n:.2f} {u}" for n, u in zip(each, units, strict=False)))


def memory(deployment: Deployment, redis: Redis | None) -> Row:
    async def open_and_use(caller: Caller) -> None:
        fresh = Caller(caller.port, HANDSHAKE)
        await fresh.open()
        await fresh.add()

    def totals() -> list[int]:
        own = sum(resident_bytes(instance) for instance in deployment.instances)
        return [own, number(r"used_memory:(\d+)", redis.cli("info", "memory"))] if redis else [own]

    callers = [Caller(deployment.port, HANDSHAKE) for _ in range(AT_ONCE)]
    repeat(callers, open_and_use, SESSIONS // 10)
    before = totals()
    repeat(callers, open_and_use, SESSIONS)
    units = ["B in the instances", "B in Redis"]
    each = [(after - before) // SESSIONS for before, after in zip(before, totals(), strict=True)]
    return Row("session: " + ", ".join(f"{n} {u}" for n, u in zip(each, units, strict=False)))


def repeat(callers: list[Caller], work: Work, times: int) -> None:
    async def share(number: int, caller: Caller) -> None:
        for _ in range(number, times, len(callers)):
            await work(caller)

    async def all_shares() -> None:
        await asyncio.wait_for(asyncio.gather(*(share(*each) for each in enumerate(callers))), 60)

    asyncio.run(all_shares())


def cpu_microseconds(process: Process) -> float:
    threads = Path(f"/proc/{process.child.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1000


def resident_bytes(process: Process) -> int:
    return 1024 * number(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.child.pid}/status").read_text())


def commands(redis: Redis) -> int:
    return number(r"total_commands_processed:(\d+)", redis.cli("info", "stats"))


def number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[0])
