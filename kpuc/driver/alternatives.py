"""The changes with which a refused model builds. Each is planned to find out, without the samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from kpuc.driver.candidates import NothingFits
from kpuc.driver.options import BuildOptions
from kpuc.driver.planning import PlannedBuild, planned
from kpuc.toolchain.board_inputs import describe_inputs
from kpuc.toolchain.errors import UserError
from kpuc.toolchain.firmwares import FIRMWARES, Firmware
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.cuts import cut_before
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer

Resizer = Callable[[Shape], Graph]
"""Imports the model at another input shape, or raises a UserError if its graph does not allow that."""

# Of the area, from one guess to the next.
_SHRINKING = (1.0, 0.6, 0.3)
_LEAST_SIDE = 16


@dataclass(frozen=True)
class Alternative:
    options: BuildOptions
    fits_with_camera: bool


def trial(graph: Graph, options: BuildOptions, **changes: Any) -> PlannedBuild | None:
    try:
        return planned(graph, replace(options, **changes), None, blind=True)
    except (NothingFits, UserError):
        return None


def other_firmwares(graph: Graph, options: BuildOptions, failures: NothingFits) -> Iterator[Alternative]:
    """Every firmware that loads the model whole, and then the first that streams it."""
    # A program must hold the input too.
    port_bytes = failures.output_bytes + sum(x.size for x in graph.inputs)

    def tried(firmware: Firmware, *, from_flash: bool) -> Alternative | None:
        # A --ram that the user gave stays on the command line.
        budget = firmware.budget_bytes if options.ram_is_stock else options.ram_bytes
        least_bytes = port_bytes + failures.weight_bytes * (not from_flash)
        is_given = (firmware, from_flash) == (options.firmware, options.from_flash)
        if is_given or least_bytes > (budget or math.inf):
            return None
        if not from_flash and not options.from_flash and _is_no_better(firmware, budget, options):
            return None
        changes: dict[str, Any] = {"firmware": firmware, "ram_bytes": budget, "from_flash": from_flash}
        plan = trial(graph, options, **changes)
        if plan is None or not plan.serves_scripts:
            return None
        return Alternative(replace(options, **changes), plan.fits_with_camera)

    firmwares = (
        list(FIRMWARES.values()) if options.ram_is_stock or not failures.oversized else [options.firmware]
    )
    yield from filter(None, (tried(firmware, from_flash=False) for firmware in firmwares))
    streaming = sorted((f for f in firmwares if f.streams_from_flash), key=lambda f: f != options.firmware)
    if failures.oversized or failures.too_large_bytes or failures.output_bytes:
        yield from islice(filter(None, (tried(firmware, from_flash=True) for firmware in streaming)), 1)


def _is_no_better(firmware: Firmware, budget: int | None, options: BuildOptions) -> bool:
    reads_more = (
        not set(firmware.versions) <= set(options.firmware.versions) or options.firmware.most_v4_outputs
    )
    return not reads_more and (budget or math.inf) <= (options.ram_bytes or math.inf)


def cut_without(graph: Graph, options: BuildOptions, step: Layer) -> list[str]:
    """The outputs of the model before this step, if it then builds."""
    names = cut_before(graph, [x for x in graph.layers if not set(x.origin).isdisjoint(step.origin)])
    layers = {x.tensor: x for x in graph.layers} | dict(zip(graph.output_names, graph.outputs, strict=True))
    outputs = tuple(layers[name] for name in names)
    return (
        names if names and trial(replace(graph, outputs=outputs, output_names=tuple(names)), options) else []
    )


def smaller_input(graph: Graph, options: BuildOptions, resized: Resizer, share: float) -> Shape | None:
    """The model's input shape at about this share of its area, or less, if the model then builds."""
    specs = describe_inputs(graph, options.preprocessing, quantized=options.quantized)
    if len(specs) != 1 or len(shape := specs[0].shape) != 4 or share <= 0:
        return None
    axes = (1, 2) if specs[0].layout == "nhwc" else (2, 3)
    guesses = (
        tuple(_scaled(n, share * step) if axis in axes else n for axis, n in enumerate(shape))
        for step in _SHRINKING
    )
    for guess in dict.fromkeys(guesses):
        try:
            if guess != shape and trial(resized(guess), options):
                return guess
        except UserError:
            continue
    return None


def _scaled(side: int, share: float) -> int:
    """Rounded down to a size that networks take."""
    scaled = int(side * math.sqrt(min(share, 0.9)))
    return min(side, max(scaled - scaled % (32 if scaled >= 64 else 8), _LEAST_SIDE))
