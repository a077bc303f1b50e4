"""The tests of one firmware's probe, as kmodels in the order in which they run."""

import zlib
from dataclasses import dataclass
from functools import cache, cached_property

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.model import Kmodel
from kpuc.probing.checks import CHECKS, Check
from kpuc.probing.sketch import Sketch
from kpuc.probing.timings import Timing, timings
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.patterns import Pattern
from kpuc.validation.precedent import find_patterns

_TIMED_VALUES = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    name: str
    model: Kmodel
    picture: tuple[int, int]
    pattern: Pattern | None = None
    """The one that it is to settle."""
    relies_on: frozenset[Pattern] = frozenset()
    """Its other patterns. If one of these fails, so will it, and that says nothing new."""
    timing: Timing | None = None

    @cached_property
    def data(self) -> bytes:
        return write_kmodel(self.model)


@cache
def trials(firmware: Firmware) -> tuple[Trial, ...]:
    """The plain tests come first and the patterns last, so that a hang comes as late as it can."""
    made = (_checked(name, check, firmware) for name, check in CHECKS.items())
    checks = [trial for trial in made if trial]
    timed = [_timed(timing, firmware) for timing in timings(firmware)]
    return (*(x for x in checks if not x.pattern), *timed, *(x for x in checks if x.pattern))


@cache
def fingerprint(firmware: Firmware) -> str:
    """A log can be read only by a kpuc that has the same tests."""
    return f"{zlib.crc32(b''.join(trial.name.encode() + trial.data for trial in trials(firmware))):08x}"


def _checked(name: str, check: Check, firmware: Firmware) -> Trial | None:
    """None if the firmware cannot run it, or has no such pattern."""
    reshapes = check.pattern is Pattern.OTHER_INPUT_SHAPE
    if check.version not in firmware.versions or (reshapes and firmware.checks_input_shape):
        return None
    rows, columns = check.picture
    shape = (2, rows // 2, columns) if reshapes else (1, rows, columns)
    # With weights of its own, a program fails on another firmware's package.
    sketch = Sketch(firmware.name + name, shape, check.version, 1 + (check.pattern is Pattern.WIDE_WEIGHTS))
    check.draw(sketch)
    model = sketch.finished()
    found = frozenset(find_patterns(model, firmware))
    if check.pattern and check.pattern not in found and not reshapes:
        return None
    others = found - {check.pattern}
    return Trial(name=name, model=model, picture=check.picture, pattern=check.pattern, relies_on=others)


def _timed(timing: Timing, firmware: Firmware) -> Trial:
    name = f"time_{timing.rate or timing.baseline}"
    sketch = Sketch(firmware.name + name, (1, *timing.picture), timing.version)
    timing.draw(sketch)
    return Trial(name=name, model=sketch.finished(_TIMED_VALUES), picture=timing.picture, timing=timing)
