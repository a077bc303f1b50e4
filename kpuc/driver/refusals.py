"""Says why a model does not fit, and what would work. No flag is offered before it has been planned."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kpuc.driver.alternatives import Alternative, Resizer, cut_without, other_firmwares, smaller_input, trial
from kpuc.driver.candidates import NothingFits
from kpuc.driver.options import BuildOptions
from kpuc.emitters.flash import MOST_MODEL_BYTES
from kpuc.toolchain.chip import KPU_RAM_BYTES
from kpuc.toolchain.errors import FitError, ModelError
from kpuc.toolchain.ir.cuts import output_flags
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.streaming import KEPT_BYTES
from kpuc.validation.firmwares import FEWER_OUTPUTS
from kpuc.validation.remedies import NO_CAMERA, listed

# Before any lowering, guesses at a file from its weights, and at working memory from the outputs.
_FILE_PER_WEIGHT, _WORKING_PER_OUTPUT = 1.15, 1.7
# A file of this many times its weights is mostly small layers, and there are fewer of those for smaller maps.
_MOSTLY_LAYERS = 3
_FEWER_WEIGHTS = "use a model with fewer weights."


class _Cause(NamedTuple):
    text: str
    last_resort: str
    """A change to the model, which cannot be tried."""
    share: float = 0.0
    """Of the input's area that might fit."""
    step: Layer | None = None
    """One that a cut might leave out."""


def refusal(
    failures: NothingFits, graph: Graph, options: BuildOptions, resized: Resizer | None
) -> ModelError:
    cause = _cause(failures, graph, options)
    advice = [
        *_flag_advice(graph, options),
        *_firmware_advice(other_firmwares(graph, options, failures), options),
    ]
    if resized and (shape := smaller_input(graph, options, resized, cause.share)):
        advice.append(
            f"It fits with --input-shape {','.join(map(str, shape))}, if the model works at that size."
        )
    if cause.step and (outputs := cut_without(graph, options, cause.step)):
        advice.append(f"It builds with {output_flags(outputs)}, if your program does the rest.")
    last_resort = (
        f"Otherwise {cause.last_resort}" if advice else cause.last_resort[0].upper() + cause.last_resort[1:]
    )
    is_for_size = (
        failures.oversized or failures.unstreamable or failures.overflowing or not failures.inexpressible
    )
    return (FitError if is_for_size else ModelError)(cause.text, "\n".join([*advice, last_resort]))


def needs_failed_pattern(pattern: Pattern) -> str:
    return f"the model cannot do without a file that {pattern.value}, which failed on the board"


def _cause(failures: NothingFits, graph: Graph, options: BuildOptions) -> _Cause:
    if failures.too_large_bytes and options.from_flash:
        need = f"the model needs {failures.too_large_bytes:,} bytes of flash"
        return _Cause(f"{need}, and {MOST_MODEL_BYTES:,} are free", _FEWER_WEIGHTS)
    if failures.oversized or failures.too_large_bytes or failures.output_bytes:
        return _short_of_heap(failures, options)
    if failures.unstreamable:
        stream = min(failures.unstreamable, key=lambda each: each.table_bytes)
        text = (
            f"load_flash keeps only a file's first {KEPT_BYTES:,} bytes, and this model needs "
            f"up to {stream.table_bytes:,} there, for the table of its layers"
        )
        return _Cause(text + " and v4's constants" * (stream.version == 4), "use a simpler model.")
    if failures.overflowing:
        least = min(failures.overflowing, key=lambda memory: memory.kpu_bytes)
        need = f"the model's maps need {least.kpu_bytes:,} bytes of KPU memory at once{_at(least.kpu_peak)}"
        remedy = "give that layer fewer channels, or a smaller map."
        return _Cause(f"{need}; the chip has {KPU_RAM_BYTES:,}", remedy, KPU_RAM_BYTES / least.kpu_bytes)
    last, most = failures.inexpressible[-1], options.firmware.most_v4_outputs
    if last.needs and last.needs in options.avoided:
        return _Cause(needs_failed_pattern(last.needs), "use a smaller or a plainer model, or another board.")
    if 4 in options.versions and most is not None and len(graph.outputs) > most:
        limit = (
            f"{options.firmware.title} takes at most {most} outputs of a v4 file, not {len(graph.outputs)}"
        )
        return _Cause(f"{last.cause}; and {limit}", FEWER_OUTPUTS[0].lower() + FEWER_OUTPUTS[1:])
    return _Cause(last.cause, "change that layer.", step=last.layer)


def _short_of_heap(failures: NothingFits, options: BuildOptions) -> _Cause:
    budget, weights = options.ram_bytes or 0, failures.weight_bytes * (not options.from_flash)
    if failures.oversized:
        least = min(failures.oversized, key=lambda candidate: candidate.heap_bytes)
        held: float = least.stream.buffer_bytes(1) if least.stream else least.memory.file_bytes
        working = least.heap_bytes - held
        parts = f"{held:,} {'to stream its' if least.stream else 'for its weights and'} layers"
        parts += f", {working:,} to work in{_at(least.memory.main_peak)}"
        at_least = "" if least.memory.fits_kpu_ram else "at least "
        need = f"the model needs {at_least}{least.heap_bytes:,} bytes ({parts})"
    elif failures.output_bytes:
        held, working = _FILE_PER_WEIGHT * weights, _WORKING_PER_OUTPUT * failures.output_bytes
        need = f"the model's outputs alone need {failures.output_bytes:,} bytes"
        if failures.output_bytes <= budget:
            need = f"the model's outputs and weights alone need {failures.output_bytes + weights:,} bytes"
    else:
        held, working = failures.too_large_bytes, 0
        need = f"the model's weights alone need {held:,} bytes"
    share = 0.9 * (budget - held) / working if working else 0.0
    remedy = "export the model with a smaller input, or fewer outputs." if share > 0 else _FEWER_WEIGHTS
    if share <= 0 < weights and held > _MOSTLY_LAYERS * weights:
        share = 0.9 * (budget - weights) / (held + working - weights)
    remedy += " If your firmware has more memory free, say so with --ram."
    return _Cause(f"{need} of main memory, and the budget is {budget:,}", remedy, share)


def _at(layer: str) -> str:
    return f", at layer '{layer}'" if layer else ""


def _flag_advice(graph: Graph, options: BuildOptions) -> Iterator[str]:
    """The flags that were given, and that the model builds without."""
    given: dict[str, tuple[bool, dict[str, Any]]] = {
        "--float": (not options.quantized, {"quantized": True}),
        "--weights-bits 16": (options.weights_bits == 16, {"weights_bits": 8}),
        f"--format v{options.version}": (options.version is not None, {"version": None}),
    }
    flags = {flag: change for flag, (is_given, change) in given.items() if is_given}
    enough = [flag for flag, change in flags.items() if trial(graph, options, **change)]
    together = {key: value for change in flags.values() for key, value in change.items()}
    if enough:
        yield f"It builds without {listed(enough, 'or')}."
    elif len(flags) > 1 and trial(graph, options, **together):
        yield f"It builds without {listed(list(flags), 'and')}."
    if not options.quantized and options.ram_bytes is not None and trial(graph, options, ram_bytes=None):
        yield "It builds with --ram unlimited, to run only on this computer."


def _firmware_advice(found: Iterable[Alternative], given: BuildOptions) -> list[str]:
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
