"""Where in flash models go, and in which byte order."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass

from kpuc.toolchain.chip import round_up
from kpuc.toolchain.errors import FitError, OptionError

FRAME_BYTES = 0x10000
"""kflash writes whole frames, and fills the last with zeros."""
MODELS_START = 0x300000
"""The largest MaixPy firmware ends below this."""
FILE_SYSTEM_START = 0xD00000
FLASH_BYTES = 0x1000000
MOST_MODEL_BYTES = FILE_SYSTEM_START - MODELS_START


@dataclass(frozen=True)
class Placement:
    file_name: str
    address: int
    data: bytes

    @property
    def stop(self) -> int:
        """The end of what flashing overwrites."""
        return self.address + round_up(len(self.data), FRAME_BYTES)


def place_in_flash(files: Mapping[str, bytes], *, start: int, stop: int) -> tuple[Placement, ...]:
    """One after another from `start`, so that no two share a frame."""
    if start <= 0 or start % FRAME_BYTES or start >= stop:
        raise OptionError(
            f"a model cannot start at flash address {start:#x}",
            f"Use a multiple of {FRAME_BYTES:#x} above the firmware and below {stop:#x}, "
            f"such as {MODELS_START:#x}.",
        )
    placements: list[Placement] = []
    for name, data in files.items():
        placements.append(Placement(name, placements[-1].stop if placements else start, data))
    if placements and placements[-1].stop > stop:
        raise FitError(
            f"the models take {placements[-1].stop - start:,} bytes of flash; "
            f"{stop - start:,} are free between {start:#x} and {stop:#x}",
            "Package fewer models, or start at a lower address if the firmware leaves room.",
        )
    return tuple(placements)


def reversed_words(data: bytes) -> bytes:
    """Every four bytes reversed, after padding to a multiple of four: as MaixPy's `load_flash` reads."""
    words = array("I", data + bytes(-len(data) % 4))
    words.byteswap()
    return words.tobytes()
