"""The other firmwares and ways of loading with which a refused model builds. Each is planned to find out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from kpuc.driver.candidates import THRIFTS, NothingFits
from kpuc.driver.options import BuildOptions
from kpuc.driver.planning import SampleLoader, planned
from kpuc.toolchain.errors import UserError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware
from kpuc.toolchain.ir.graph import Graph


@dataclass(frozen=True)
class Alternative:
    options: BuildOptions
    fits_with_camera: bool


def alternatives(
    graph: Graph, options: BuildOptions, load_samples: SampleLoader | None, least_file_bytes: int
) -> Iterator[Alternative]:
    """Every firmware that loads the model whole, and then the first that streams it."""

    def tried(firmware: Firmware, *, from_flash: bool) -> Alternative | None:
        if (firmware, from_flash) == (options.firmware, options.from_flash):
            return None
        # A --ram that the user gave stays on the command line.
        budget = firmware.budget_bytes if options.ram_is_stock else options.ram_bytes
        try:
            other = replace(options, firmware=firmware, ram_bytes=budget, from_flash=from_flash)
            if least_file_bytes > other.most_file_bytes:
                return None
            # A build ends at the highest price on memory, so that one tells whether it fits.
            thrifts = THRIFTS if from_flash else THRIFTS[-1:]
            plan = planned(graph, other, load_samples, thrifts=thrifts)
        except (NothingFits, UserError):
            return None
        return Alternative(other, plan.fits_with_camera) if plan.serves_scripts else None

    firmwares = list(FIRMWARES.values()) if options.ram_is_stock else [options.firmware]
    yield from filter(None, (tried(firmware, from_flash=False) for firmware in firmwares))
    streaming = sorted((f for f in firmwares if f.streams_from_flash), key=lambda f: f != options.firmware)
    yield from islice(filter(None, (tried(firmware, from_flash=True) for firmware in streaming)), 1)
