"""Checks, their rows, and the table that shows them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from textwrap import indent

from .processes import ProcessError


@dataclass(frozen=True)
class Row:
    """One verdict. It has passed if it has no faults."""

    detail: str
    faults: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "FAIL" if self.faults else "pass"


@dataclass(frozen=True)
class Check:
    """The smallest thing that can run alone."""

    name: str
    run: Callable[[], Iterable[Row]]


def run_checks(checks: list[Check]) -> bool:
    """Prints each row as it comes, then the totals. Tells whether nothing failed."""
    width = max(len(check.name) for check in checks)
    totals = Counter[str]()
    for check in checks:
        for row in rows_of(check):
            totals[row.status] += 1
            print(f"{row.status}  {check.name:{width}}  {row.detail}", flush=True)
            if row.status == "FAIL":
                print(indent("\n".join(row.faults), " " * 6), flush=True)
    print()
    print(f"{totals['pass']} passed, {totals['FAIL']} failed")
    return not totals["FAIL"]


def rows_of(check: Check) -> list[Row]:
    try:
        return list(check.run()) or [Row("", ["it checked nothing"])]
    except ProcessError as error:
        return [Row("", [str(error)])]
