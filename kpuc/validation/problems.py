"""What a check finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kpuc.emitters.kmodel.model import REBUILD

Severity = Literal["error", "warning"]
_MOST_OF_A_KIND = 5


@dataclass(frozen=True)
class Problem:
    """An error would break on a board. A warning is a doubt, or a limit of one firmware."""

    severity: Severity
    check: str
    """A stable name for this kind of problem."""
    message: str
    remedy: str = REBUILD
    layer: int | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".rstrip()


def abridged(problems: Sequence[Problem]) -> list[Problem]:
    """Errors first, and of each kind only the first few, so that a long file's report stays readable."""
    kinds: dict[tuple[Severity, str], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.severity != "error"):
        kinds.setdefault((problem.severity, problem.check), []).append(problem)
    shown = []
    for group in kinds.values():
        shown += group[:_MOST_OF_A_KIND]
        if more := len(group[_MOST_OF_A_KIND:]):
            shown[-1] = replace(shown[-1], message=f"{shown[-1].message} There are {more} more of this kind.")
    return shown
