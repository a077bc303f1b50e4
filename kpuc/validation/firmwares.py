"""Whether a firmware can load a file, hold it, run it and hand over its outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KmodelV4
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.streaming import KEPT_BYTES
from kpuc.validation.heap import Heap, heap_problems, heap_use, stream_of
from kpuc.validation.precedent import download_oddity
from kpuc.validation.problems import Problem
from kpuc.validation.script_memory import Exchange
from kpuc.validation.steps import Step
from kpuc.validation.unwritten import has_short_download

FEWER_OUTPUTS = "Choose fewer outputs with --output, or join them with a Concat."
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
class Use:
    """How the board is to use a file, beyond what its sidecar says."""

    from_flash: bool = False
    """By `load_flash`, on the firmwares that have it."""
    reversed_words: bool = False
    """It is flashed as `load_flash` wants it, and so as nothing else can read it."""
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A file, with all that its verdicts rest on."""

    model: Kmodel
    steps: Sequence[Step]
    file_bytes: int
    use: Use
    exchange: Exchange | None
    """None if no script can feed it."""
    short_download_matters: bool


@dataclass(frozen=True, kw_only=True)
class Verdict:
    firmware: Firmware
    heap: Heap
    readable_outputs: tuple[int, ...]
    """Of the file's."""
    problems: tuple[Problem, ...]

    @property
    def heap_bytes(self) -> int:
        return self.heap.needed_bytes

    @property
    def budget_bytes(self) -> int | None:
        return self.heap.budget_bytes

    @property
    def ok(self) -> bool:
        return all(problem.severity != "error" for problem in self.problems)


def verdict(subject: Subject, firmware: Firmware, budget_bytes: int | None) -> Verdict:
    model, use = subject.model, subject.use
    streamed = (use.from_flash or use.reversed_words) and firmware.streams_from_flash and bool(model.layers)
    heap = heap_use(
        model,
        subject.steps,
        firmware,
        file_bytes=subject.file_bytes,
        budget_bytes=budget_bytes,
        exchange=subject.exchange,
        streamed=streamed,
    )
    problems = list(heap_problems(heap))
    readable: tuple[int, ...] = ()
    if problem := _loading_problem(subject, firmware):
        problems.append(problem)
    else:
        readable = _readable_outputs(model, firmware)
        if readable and (problem := _list_problem(subject, firmware)):
            readable = ()
            problems.append(problem)
        else:
            problems += _output_problems(len(model.outputs), readable, firmware)
        problems += _stream_problems(model) if streamed else ()
        problems += _quirk_problems(subject.steps, firmware, subject.short_download_matters)
    return Verdict(firmware=firmware, heap=heap, readable_outputs=readable, problems=tuple(problems))


def _loading_problem(subject: Subject, firmware: Firmware) -> Problem | None:
    model, title = subject.model, firmware.title
    if model.version not in firmware.versions:
        message = f"{title} cannot load a v{model.version} file (error 2002)."
        remedy = f"Build with --firmware {firmware.name}, or flash another firmware."
        return Problem("error", "format", message, remedy)
    if subject.use.reversed_words and not firmware.streams_from_flash:
        message = (
            f"The package has every four bytes reversed, for MaixPy's load_flash; {title} cannot read it."
        )
        return Problem("error", "byte-order", message, f"Package it again with --for {firmware.name}.")
    most = firmware.most_v4_outputs
    if model.version == 4 and most is not None and len(model.outputs) > most:
        message = f"{title} takes at most {most} outputs of a v4 file, and this has {len(model.outputs)}."
        return Problem("error", "output-count", message, FEWER_OUTPUTS)
    return None


def _list_problem(subject: Subject, firmware: Firmware) -> Problem | None:
    exchange = subject.exchange
    if not exchange or not exchange.overflows_list(firmware) or exchange.decoder_bytes(firmware):
        return None
    message = (
        f"{firmware.title} returns at most {exchange.most_listed_values:,} values"
        f"{' beside a picture' * exchange.is_picture}, and output 0 has {exchange.first_output_values:,}: "
        "only its YOLOv2 decoder can read that."
    )
    remedy = "Reduce the output inside the model, or use MaixPy or the SDK, which read outputs in place."
    return Problem("warning", "output-size", message, remedy)


def _stream_problems(model: Kmodel) -> Iterator[Problem]:
    if not (stream := stream_of(model)).tables_fit:
        constants = f" and {len(model.constants):,} bytes of constants" * bool(model.constants)
        message = (
            f"load_flash keeps only a file's first {KEPT_BYTES:,} bytes, and the tables of this one's "
            f"{stream.layers} layers{constants} take {stream.table_bytes:,}."
        )
        yield Problem("error", "streaming", message, "Build it with --from-flash, or load it whole.")
    elif any(isinstance(layer, v4.KpuConv2D) for layer in model.layers):
        message = "load_flash does not align a v4 file's KPU tables, and nobody knows whether the chip minds."
        yield Problem("warning", "unaligned", message, "Run the known-answer test before you rely on it.")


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
        remedy = (
            f"A build with --firmware {firmware.name} joins the outputs, if together they are few enough to "
            "return. Otherwise choose some with --output."
        )
    message = f"{firmware.title} can read {len(readable)} of the {count} output(s): {why}."
    yield Problem("warning", "outputs", message, remedy)


def _quirk_problems(
    steps: Sequence[Step], firmware: Firmware, short_download_matters: bool
) -> Iterator[Problem]:
    rebuild = f"Build with --firmware {firmware.name}."
    for step in steps:
        layer = step.layer
        if isinstance(layer, v3.FullyConnected) and layer.act and not firmware.applies_dense_activation:
            yield step.warning("ignored", f"{firmware.title} ignores the activation", rebuild)
        if firmware.drops_last_download_byte and short_download_matters and has_short_download(step):
            what = f"{firmware.title} leaves out the download's last byte, as the width is a multiple of 64"
            yield step.warning("short-download", what, rebuild)
        if firmware.downloads_by_dma and (oddity := download_oddity(step)):
            what = f"the download {oddity}, unlike those known to work by DMA, which can hang"
            yield step.warning("dma", what, "If the board hangs, build with --format v4.")
