"""Says what a board file holds, in plain words."""

from collections.abc import Iterator

from kpuc.probing.board import ERROR, LOST, OTHER, UNTESTED, Board
from kpuc.reports.text import size_text
from kpuc.toolchain.firmwares import FIRMWARES
from kpuc.toolchain.latency import PUBLISHED_RATES
from kpuc.toolchain.patterns import by_risk

_NOTABLE_FACTOR = 1.25
_MOST_LISTED = 5
_BEHAVIOURS = {
    ("mean", "down"): "Mean pools round down, as in the vendor's emulators.",
    ("mean", "half_up"): "Mean pools round to the nearest code, with halves up. The emulators round down.",
    (
        "mean",
        "half_even",
    ): "Mean pools round to the nearest code, with halves to even. The emulators round down.",
    ("negative_slope", "emulator"): "Falling activations come out one code low, as in the emulators.",
    ("negative_slope", "nearest"): "Falling activations round to the nearest code, unlike in the emulators.",
    ("negative_slope", OTHER): (
        "Falling activations behave in a way that kpuc does not know. Models with SiLU or hard-swish may "
        "fail their known-answer tests."
    ),
    ("ties", "half_even"): "Activations round halves to even, as in the simulator.",
    ("ties", OTHER): "Activations do not round halves to even. kpuc's tables have no halves; others' may.",
    ("output_slack", "kept"): "A layer leaves the unused bytes of its output's lines alone.",
    ("output_slack", OTHER): "A layer overwrites the unused bytes of its output's lines, as builds assume.",
}


def summary(board: Board) -> str:
    parts = (_patterns(board), _behaviours(board), _memory(board), _speed(board), _gaps(board))
    return "\n\n".join(text for part in parts if (text := "\n".join(part)))


def _patterns(board: Board) -> Iterator[str]:
    title = FIRMWARES[board.firmware].title
    yield f"On this board ({title}), {len(board.passed)} of the {len(board.patterns)} patterns tested work."
    for pattern in by_risk(board.failed):
        how = "hangs on" if board.patterns[pattern.name.lower()] == "hangs" else "gives wrong values for"
        yield f"  It {how} a file that {pattern.value}. Builds with --board avoid that."
    if not board.runs_v4:
        yield "  It does not run a plain v4 file. Check the firmware, or build with --format v3."


def _behaviours(board: Board) -> Iterator[str]:
    return (_BEHAVIOURS[each] for each in board.behaviour.items() if each in _BEHAVIOURS)


def _memory(board: Board) -> Iterator[str]:
    if board.heap_bytes is None or board.budget_bytes is None:
        yield "The firmware does not tell its free heap, so builds keep their usual budget."
        return
    usual = size_text(FIRMWARES[board.firmware].budget_bytes)
    budget = size_text(board.budget_bytes)
    if board.budget_bytes != board.heap_bytes:
        budget += " beside a camera and a display"
    yield f"{size_text(board.heap_bytes)} of heap are free. Builds get {budget}, in place of {usual}."


def _speed(board: Board) -> Iterator[str]:
    if not board.rates_ns:
        yield "No rate could be measured, so estimates keep the published ones."
        return
    published = PUBLISHED_RATES.by_name()
    factors = {name: ns / published[name].ns for name, ns in board.rates_ns.items()}
    spreads = {name: max(factor, 1 / factor) for name, factor in factors.items()}
    notable = sorted((n for n in spreads if spreads[n] > _NOTABLE_FACTOR), key=lambda n: -spreads[n])
    close = len(factors) - len(notable)
    yield f"{len(factors)} rates were measured, and {close} are within a quarter of the published ones."
    for name in notable[:_MOST_LISTED]:
        rate = published[name]
        yield f"  {rate.work}: {board.rates_ns[name]:g} ns per {rate.unit}, in place of {rate.ns:g}."
    if len(notable) > _MOST_LISTED:
        yield f"  The board file has the other {len(notable) - _MOST_LISTED}."


def _gaps(board: Board) -> Iterator[str]:
    numbered = {name: f"{number} ({name})" for number, name in enumerate(board.tests)}
    causes = {LOST: "The log has no whole line for", ERROR: "The firmware refused to run"}
    for word, cause in causes.items():
        if names := [numbered[name] for name, found in board.tests.items() if found == word]:
            more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
            yield f"{cause} test{'s' * (len(names) > 1)} {', '.join(names[:_MOST_LISTED])}{more}."
    for name, found in board.tests.items():
        if found == "hangs" and name.startswith(("time_", "ties", "negative_slope")):
            yield f"Test {numbered[name]} hung the board. Builds cannot avoid what it does."
    unsettled = [name for name, found in {**board.patterns, **board.behaviour}.items() if found == UNTESTED]
    if unsettled:
        yield f"Not settled, and so treated as without a board file: {', '.join(unsettled)}."
