"""Whether a firmware can load a file, hold it, run it and hand over its outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import Kmodel, KmodelV4
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.toolchain.chip import DMA_BYTES, DMA_COLUMNS, LINE_BYTES, MAIN_RAM_BYTES
from kpuc.toolchain.firmwares import Firmware
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step
from kpuc.validation.unwritten import has_short_download

_MOST_DECLARED = 65_535
# MaixPy reads every v3 output as bytes if the file's last layer is one of these, and otherwise as floats.
_ENDS_IN_BYTES = (
    v3.KpuConv
    | v3.QuantizedAdd
    | v3.QuantizedMaxPool2D
    | v3.Quantize
    | v3.Requantize
    | v3.QuantizedConcat
    | v3.QuantizedResizeNearest
    | v3.KpuAddPadding
    | v3.KpuRemovePadding
    | v3.KpuUpload
)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    firmware: Firmware
    heap_bytes: int
    """The file, its working memory and the largest temporary copy."""
    budget_bytes: int | None
    readable_outputs: tuple[int, ...]
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


def verdict(
    model: Kmodel,
    steps: Sequence[Step],
    firmware: Firmware,
    *,
    file_bytes: int,
    budget_bytes: int | None,
    short_download_matters: bool,
) -> Verdict:
    temporary = temporary_bytes(steps, firmware)
    heap_bytes = file_bytes + model.main_memory_bytes + temporary
    rebuild = f"Build with --firmware {firmware.name}."
    problems: list[Problem] = []
    readable: tuple[int, ...] = ()
    if model.version not in firmware.versions:
        message = f"{firmware.title} cannot load a v{model.version} file (error 2002)."
        problems.append(Problem("error", "format", message, f"{rebuild[:-1]}, or flash another firmware."))
    else:
        readable = _readable_outputs(model, firmware)
        problems += _output_problems(len(model.outputs), readable, firmware)
        problems += _quirk_problems(steps, firmware, short_download_matters, rebuild)
    if budget_bytes is not None and heap_bytes > budget_bytes:
        parts = f"{file_bytes:,} for the file, {model.main_memory_bytes:,} of working memory"
        parts += f", {temporary:,} for a temporary copy" * bool(temporary)
        message = f"The model needs {heap_bytes:,} bytes of heap ({parts}); {firmware.title} has about"
        remedy = "Use a smaller model or input"
        remedy += ", or give --ram if your firmware has more free." if heap_bytes < MAIN_RAM_BYTES else "."
        problems.insert(0, Problem("error", "heap", f"{message} {budget_bytes:,} free.", remedy))
    return Verdict(
        firmware=firmware,
        heap_bytes=heap_bytes,
        budget_bytes=budget_bytes,
        readable_outputs=readable,
        problems=tuple(problems),
    )


def temporary_bytes(steps: Sequence[Step], firmware: Firmware) -> int:
    """The largest block that the v3 runtime takes from the heap while it runs. It holds one at a time."""
    blocks = [0]
    for step in steps:
        if isinstance(step.layer, v3.FullyConnected) and firmware.copies_dense_weights:
            blocks.append(step.layer.weights.nbytes + step.layer.bias.nbytes)
        elif isinstance(step.layer, v3.KpuConv) and firmware.downloads_by_dma:
            blocks += [out.touched_stop - out.start for out in step.writes[1:]]
            if step.index == 0 and step.reads[0].shape[-1] % LINE_BYTES == 0:
                blocks.append(step.reads[0].count)
    return max(blocks)


def declared_shape(size_bytes: int) -> tuple[int, int, int] | None:
    """MaixPy runs a v4 file only once each output's floats are declared as three 16-bit factors."""
    if size_bytes % 4 or not size_bytes:
        return None
    rest, factors = size_bytes // 4, []
    for _ in range(3):
        factors.append(next(n for n in range(min(rest, _MOST_DECLARED), 0, -1) if rest % n == 0))
        rest //= factors[-1]
    return (factors[0], factors[1], factors[2]) if rest == 1 else None


def _readable_outputs(model: Kmodel, firmware: Firmware) -> tuple[int, ...]:
    outputs = output_regions(model)
    is_v4 = isinstance(model, KmodelV4)
    if is_v4 and firmware.needs_output_shapes and not all(declared_shape(out.size_bytes) for out in outputs):
        return ()
    if not firmware.reads_every_output:
        outputs = outputs[:1]
    if firmware.output_type == "own":
        return tuple(range(len(outputs)))
    in_bytes = (
        firmware.output_type == "last layer" and not is_v4 and isinstance(model.layers[-1], _ENDS_IN_BYTES)
    )
    dtype = "uint8" if in_bytes else "float32"
    return tuple(index for index, out in enumerate(outputs) if out.dtype.name == dtype)


def _output_problems(count: int, readable: tuple[int, ...], firmware: Firmware) -> Iterator[Problem]:
    if len(readable) == count:
        return
    if firmware.reads_every_output:
        why = "it gives all outputs one type, and needs a v4 output to be a whole block of floats"
        remedy = "Make every output float, and end the file with a float layer."
    else:
        why = "it gives only output 0" + ", as floats" * (firmware.output_type == "float")
        remedy = "Join the outputs into one float tensor with a Concat, or choose one with --output."
    message = f"{firmware.title} can read {len(readable)} of the {count} output(s): {why}."
    yield Problem("warning", "outputs", message, remedy)


def _quirk_problems(
    steps: Sequence[Step], firmware: Firmware, short_download_matters: bool, rebuild: str
) -> Iterator[Problem]:
    for step in steps:
        layer = step.layer
        if isinstance(layer, v3.FullyConnected) and layer.act and not firmware.applies_dense_activation:
            yield step.warning("ignored", f"{firmware.title} ignores the activation", rebuild)
        if firmware.drops_last_download_byte and short_download_matters and has_short_download(step):
            what = f"{firmware.title} leaves out the download's last byte, as the width is a multiple of 64"
            yield step.warning("short-download", what, rebuild)
        if firmware.downloads_by_dma and (oddity := _dma_oddity(step)):
            what = f"the download {oddity}, unlike those known to work by DMA, which can hang"
            yield step.warning("dma", what, "If the board hangs, build with --format v4.")


def _dma_oddity(step: Step) -> str | None:
    if not isinstance(step.layer, v3.KpuConv) or not step.layer.downloads:
        return None
    download = step.writes[1]
    if step.layer.kpu.descriptor.depthwise:
        return "is from a depthwise layer"
    if not DMA_COLUMNS.allows(download.shape[-1]):
        return f"is {download.shape[-1]} wide (over {DMA_COLUMNS.most})"
    if not DMA_BYTES.allows(download.count):
        return f"has {download.count:,} bytes (outside {DMA_BYTES.least} to {DMA_BYTES.most:,})"
    return None
