"""Says why a model does not fit, and what would work."""

import math
from collections.abc import Callable, Iterable

from kpuc.driver.alternatives import Alternative
from kpuc.driver.candidates import NothingFits
from kpuc.driver.options import BuildOptions
from kpuc.emitters.flash import MOST_MODEL_BYTES
from kpuc.toolchain.chip import KPU_RAM_BYTES
from kpuc.toolchain.errors import FitError, ModelError
from kpuc.toolchain.ir.arrays import shape_text
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.streaming import KEPT_BYTES
from kpuc.validation.firmwares import FEWER_OUTPUTS
from kpuc.validation.remedies import NO_CAMERA, listed

Search = Callable[[int], Iterable[Alternative]]
"""Is given a lower bound on the file's size, and plans the model in other ways."""


def refusal(failures: NothingFits, graph: Graph, options: BuildOptions, search: Search) -> ModelError:
    if failures.oversized or failures.unstreamable or failures.too_large_bytes:
        cause, remedy = _too_large(failures, graph, options)
        return FitError(cause, _after_advice(remedy, search(failures.weight_bytes), options))
    if failures.kpu_bytes:
        return FitError(
            f"the model's maps need {min(failures.kpu_bytes):,} bytes of KPU memory at once, however they "
            f"are split; the chip has {KPU_RAM_BYTES:,}",
            _smaller_input(graph, KPU_RAM_BYTES / min(failures.kpu_bytes)) or "Use fewer channels.",
        )
    last, most = failures.inexpressible[-1], options.firmware.most_v4_outputs
    if 4 in options.versions and most is not None and len(graph.outputs) > most:
        limit = (
            f"{options.firmware.title} takes at most {most} outputs of a v4 file, not {len(graph.outputs)}"
        )
        return ModelError(f"{last.cause}; and {limit}", FEWER_OUTPUTS)
    if 4 not in options.firmware.versions and options.version is None:
        advice = _advice(search(failures.weight_bytes), options)
        return ModelError(last.cause, "\n".join(advice)) if advice else last
    return last


def _too_large(failures: NothingFits, graph: Graph, options: BuildOptions) -> tuple[str, str]:
    """The cause, and the remedy that changes the model."""
    budget = options.ram_bytes or 0
    if failures.too_large_bytes and options.from_flash:
        cause = (
            f"the model needs {failures.too_large_bytes:,} bytes of flash, and {MOST_MODEL_BYTES:,} are free"
        )
        return cause, "Use a model with fewer weights."
    if failures.oversized:
        least = min(failures.oversized, key=lambda candidate: candidate.heap_bytes)
        held = least.stream.buffer_bytes(1) if least.stream else least.memory.file_bytes
        working = least.heap_bytes - held
        parts = f"{held:,} {'to stream its' if least.stream else 'for its weights and'} layers"
        need = f"the model needs {least.heap_bytes:,} bytes ({parts}, {working:,} to work in)"
    elif failures.unstreamable:
        stream = min(failures.unstreamable, key=lambda each: each.table_bytes)
        cause = (
            f"load_flash keeps only a file's first {KEPT_BYTES:,} bytes, and this model needs "
            f"up to {stream.table_bytes:,} there, for the table of its layers"
        )
        return cause + " and v4's constants" * (stream.version == 4), "Use a simpler model, or load it whole."
    else:
        held, working = failures.too_large_bytes, 0
        need = f"the model's weights alone need {held:,} bytes"
    if not options.quantized:
        remedy = "Leave out --float; or, to run it only on this computer, add --ram unlimited."
    elif options.weights_bits == 16 and held // 2 + working < budget:
        remedy = "Use --weights-bits 8."
    else:
        smaller = _smaller_input(graph, (budget - held) / working) if working else None
        remedy = smaller or "Use a model with fewer weights."
        remedy += " If your firmware has more memory free, say so with --ram."
    return f"{need} of main memory, and the budget is {budget:,}", remedy


def _after_advice(remedy: str, found: Iterable[Alternative], given: BuildOptions) -> str:
    advice = _advice(found, given)
    return "\n".join([*advice, f"Otherwise {remedy[0].lower()}{remedy[1:]}"]) if advice else remedy


def _advice(found: Iterable[Alternative], given: BuildOptions) -> list[str]:
    whole, lines = [], []
    for each in found:
        other, caveat = each.options, "" if each.fits_with_camera else NO_CAMERA
        firmware = f"--firmware {other.firmware.name}"
        if not other.from_flash:
            whole.append(firmware + caveat)
            continue
        flags = [firmware] * (other.firmware != given.firmware) + ["--from-flash"] * (not given.from_flash)
        lines.append(f"It builds with {' '.join(flags)}{caveat}, reading its layers from flash on every run.")
    if whole:
        opening = "Without --from-flash, it" if given.from_flash else "It"
        lines.insert(0, f"{opening} fits with {listed(whole, 'or')}.")
    return lines


def _smaller_input(graph: Graph, share: float) -> str | None:
    """Maps shrink with the input's area. The sides are rounded down to sizes that networks take."""
    maps = [x for x in graph.inputs if len(x.shape) == 4]
    if not maps or share <= 0:
        return None
    largest = max(maps, key=lambda x: x.size)
    sides = [int(side * math.sqrt(0.9 * share)) for side in largest.shape[2:]]
    sides = [side - side % (32 if side >= 64 else 8) for side in sides]
    if not min(sides):
        return None
    return f"Export the model with an input of about {shape_text(tuple(sides))} (rows x columns), which fits."
