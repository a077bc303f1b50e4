"""The board file: what the probe found on one board, for builds and the simulator to follow."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from kpuc.data.text import read_text
from kpuc.emitters.json_fields import Field
from kpuc.simulator.rounding import MeanRounding, Rounding, SlopeRounding, known_rounding
from kpuc.toolchain.chip import MAIN_RAM_BYTES
from kpuc.toolchain.errors import DataError
from kpuc.toolchain.firmwares import FIRMWARES
from kpuc.toolchain.latency import PUBLISHED_RATES, Rates
from kpuc.toolchain.patterns import Pattern

BOARD_VERSION = 1
Verdict = Literal["passed", "wrong", "hangs", "untested"]
FAILED = ("wrong", "hangs")
OTHER, UNTESTED = "other", "untested"
LOST, ERROR = "lost", "error"
"""For a test whose line is not in the log, and for one that the firmware refused."""
QUESTIONS: dict[str, tuple[str, ...]] = {
    "mean": get_args(MeanRounding),
    "negative_slope": get_args(SlopeRounding),
    "ties": ("half_even",),
    "output_slack": ("kept",),
}
"""The answers that kpuc knows. The first is the simulator's own."""
RATE_FACTOR = 30
"""A rate that is further than this from the published one is no measurement."""
# The SDK's budget stands beside a planar 320×240 frame and two for the display, and its probe has none.
_SDK_FRAME_BYTES = 230_400 + 2 * 153_600
_REMEDY = "Give the file that `kpuc probe --read LOG -o board.json` writes."


@dataclass(frozen=True, kw_only=True)
class Board:
    """`kpuc.probe` makes these."""

    firmware: str
    heap_bytes: int | None
    """Free before the camera and the display start, with the firmware's usual Python heap."""
    patterns: Mapping[str, Verdict]
    behaviour: Mapping[str, str]
    """For each of the QUESTIONS."""
    rates_ns: Mapping[str, float]
    """Those that were measured."""
    tests: Mapping[str, str]
    """What each test printed, for whoever studies the file."""

    @property
    def failed(self) -> frozenset[Pattern]:
        return frozenset(each for each in Pattern if self.patterns.get(each.name.lower()) in FAILED)

    @property
    def passed(self) -> frozenset[Pattern]:
        return frozenset(each for each in Pattern if self.patterns.get(each.name.lower()) == "passed")

    @property
    def runs_v4(self) -> bool:
        return self.tests.get("plain_v4", LOST) in ("passed", LOST)

    @property
    def budget_bytes(self) -> int | None:
        if self.heap_bytes is None or FIRMWARES[self.firmware].camera_bytes:
            return self.heap_bytes
        return max(self.heap_bytes - _SDK_FRAME_BYTES, 1)

    @property
    def rounding(self) -> Rounding:
        return known_rounding(self.behaviour.get("mean"), self.behaviour.get("negative_slope"))

    @property
    def rates(self) -> Rates:
        measured = {
            name: replace(rate, ns=self.rates_ns[name], basis="measured")
            for name, rate in PUBLISHED_RATES.by_name().items()
            if name in self.rates_ns
        }
        return Rates(**measured)

    def summary(self) -> str:
        from kpuc.probing.words import summary

        return summary(self)

    def to_json(self) -> dict[str, object]:
        return {"version": BOARD_VERSION, **vars(self)}


def load_board(path: Path, warn: Callable[[str], None]) -> Board:
    text = read_text(path, warn)
    try:
        document = Field(json.loads(text))
        if "patterns" not in document or "rates_ns" not in document:
            raise ValueError("it has no patterns and rates")
        if (version := document["version"].integer(1, 1 << 31)) > BOARD_VERSION:
            cause = f"{path} has format version {version}, and this kpuc reads up to {BOARD_VERSION}"
            raise DataError(cause, "Upgrade kpuc.")
        return _board(document, lambda name: warn(f"{path} has '{name}', which this kpuc does not know."))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is no board file, or a damaged one: {error}", _REMEDY) from None


def _board(document: Field, report_unknown: Callable[[str], None]) -> Board:
    def entries(key: str, known: Collection[str]) -> dict[str, Field]:
        """Patterns and rates come and go between releases."""
        names = document[key].scalars()
        for name in sorted(names.keys() - set(known)):
            report_unknown(f"{key}.{name}")
        return {name: document[key][name] for name in names if name in known}

    heap, published = document["heap_bytes"], PUBLISHED_RATES.by_name()
    verdicts = entries("patterns", [pattern.name.lower() for pattern in Pattern])
    return Board(
        firmware=document["firmware"].choice(tuple(FIRMWARES)),
        heap_bytes=None if heap.value is None else heap.integer(1, MAIN_RAM_BYTES),
        patterns={name: each.choice(get_args(Verdict)) for name, each in verdicts.items()},
        behaviour={
            name: each.choice((*QUESTIONS[name], OTHER, UNTESTED))
            for name, each in entries("behaviour", QUESTIONS).items()
        },
        rates_ns={
            name: _ns(each, published[name].ns) for name, each in entries("rates_ns", published).items()
        },
        tests={name: str(word) for name, word in document["tests"].scalars().items()},
    )


def _ns(entry: Field, published_ns: float) -> float:
    least, most = published_ns / RATE_FACTOR, published_ns * RATE_FACTOR
    is_number = type(entry.value) in (int, float)
    entry.require(is_number and least <= entry.value <= most, f"a number from {least:.3g} to {most:g}")
    return float(entry.value)
