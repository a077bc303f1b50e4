"""The tables of docs/operators.md. Running this module on that file rewrites them."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from kpuc.toolchain.importer.limits import LIMITS
from kpuc.toolchain.importer.refusals import NEVER_RUN
from kpuc.toolchain.importer.registry import operator_table
from kpuc.toolchain.importer.structure import TFLITE_DOMAIN

_TFLITE = f"{TFLITE_DOMAIN}."


def with_current_tables(page: str) -> str:
    """Each table follows a comment that names it."""
    tables = {
        "operators": _table(("Kind", "Operators", "Notes"), _operator_rows(tflite=False)),
        "tflite_operators": _table(("Kind", "Operators", "Notes"), _operator_rows(tflite=True)),
        "refusals": _table(
            ("Operators", "Why"),
            ((", ".join(names).replace(_TFLITE, ""), cause) for names, cause, _ in NEVER_RUN),
        ),
        "limits": _table(("At most", "Of"), ((f"{limit.most:,}", limit.quantity) for limit in LIMITS)),
    }
    return re.sub(r"(<!-- generated: (\w+) -->\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page)


def _operator_rows(*, tflite: bool) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, str], list[str]] = {}
    for name, operator in sorted(operator_table().items()):
        if name.startswith(_TFLITE) != tflite:
            continue
        kind = operator.entry.__module__.rpartition(".")[2].capitalize()
        alike.setdefault((kind, operator.note), []).append(name.removeprefix(_TFLITE))
    return [(kind, ", ".join(names), note) for (kind, note), names in sorted(alike.items())]


def _table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ("---",) * len(heads), *rows))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
