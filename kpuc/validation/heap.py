"""Whether a firmware's heaps hold a model, and the camera and a script beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.model import Kmodel
from kpuc.toolchain.chip import LINE_BYTES, MAIN_RAM_BYTES
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.streaming import Stream
from kpuc.validation.problems import Problem
from kpuc.validation.script_memory import Exchange, ScriptMemory, script_memory
from kpuc.validation.steps import Step


@dataclass(frozen=True, kw_only=True)
class Heap:
    firmware: Firmware
    budget_bytes: int | None
    parts: dict[str, int]
    """What the model itself takes, by phrases that follow the number."""
    script: ScriptMemory
    takes_pictures: bool
    flash_buffers: int
    """0 for a model that is loaded whole."""

    @property
    def needed_bytes(self) -> int:
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        return self._has_room_for(0)

    @property
    def fits_with_script(self) -> bool:
        return self._has_room_for(self.script.reserve_bytes)

    @property
    def fits_with_camera(self) -> bool:
        return self._has_room_for(self.script.camera_reserve_bytes)

    @property
    def fits_with_display(self) -> bool:
        return self._has_room_for(self.script.display_reserve_bytes)

    def _has_room_for(self, reserve_bytes: int) -> bool:
        return self.budget_bytes is None or self.needed_bytes + reserve_bytes <= self.budget_bytes


def heap_use(
    model: Kmodel,
    steps: Sequence[Step],
    firmware: Firmware,
    *,
    file_bytes: int,
    budget_bytes: int | None,
    exchange: Exchange | None,
    streamed: bool,
) -> Heap:
    script, buffers = script_memory(exchange, firmware, budget_bytes), 0
    held, temporary = {"for the file": file_bytes}, temporary_bytes(steps, firmware)
    if streamed:
        stream = stream_of(model)
        buffers = stream.buffers_within(() if budget_bytes is None else script.rooms(budget_bytes))
        held, temporary = {"to stream its layers": stream.buffer_bytes(buffers)}, stream.temporary_bytes
    return Heap(
        firmware=firmware,
        budget_bytes=budget_bytes,
        parts=held | {"of working memory": model.main_memory_bytes, "for a temporary copy": temporary},
        script=script,
        takes_pictures=exchange is not None and exchange.is_picture,
        flash_buffers=buffers,
    )


def stream_of(model: Kmodel) -> Stream:
    """Of a file that has layers."""
    sizes = [len(body) for body in model.bodies]
    return Stream(
        version=model.version,
        table_bytes=model.bodies[0].start,
        layers=len(sizes),
        largest_body_bytes=max(sizes),
        queried_body_bytes=max(sizes[0], sizes[-1] * isinstance(model.layers[-1], v3.KpuConv)),
        working_bytes=model.main_memory_bytes,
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


def heap_problems(heap: Heap) -> Iterator[Problem]:
    script, title = heap.script, heap.firmware.title
    if not heap.fits:
        parts = ", ".join(f"{size:,} {what}" for what, size in heap.parts.items() if size)
        message = f"The model needs {heap.needed_bytes:,} bytes of heap ({parts}); {title} has about"
        remedy = "Use a smaller model or input"
        remedy += (
            ", or give --ram if your firmware has more free." if heap.needed_bytes < MAIN_RAM_BYTES else "."
        )
        yield Problem("error", "heap", f"{message} {heap.budget_bytes:,} free.", remedy)
        return
    if not heap.fits_with_script:
        spare_bytes = (heap.budget_bytes or 0) - heap.needed_bytes
        message = (
            f"A script needs {script.reserve_bytes:,} more bytes to supply the input, and {title} has "
            f"about {spare_bytes:,} beside the model."
        )
        remedy = "Use a smaller input, or the SDK."
        if not heap.takes_pictures:
            remedy += " If the input is a picture, build with pictures as the --dataset, and without --float."
        yield Problem("warning", "input-size", message, remedy)
        return
    with_camera = heap.takes_pictures and heap.fits_with_camera
    if heap.takes_pictures and not with_camera:
        message = (
            f"The model fits {title} only without the camera: it needs {heap.needed_bytes:,} bytes of "
            f"about {heap.budget_bytes:,}, and the camera {script.camera_reserve_bytes:,} more."
        )
        yield Problem("warning", "camera", message, "Its example program takes a still picture.")
    size = max(script.python_heap_bytes or 0, (with_camera and script.camera_python_heap_bytes) or 0)
    if size:
        who = "A script" if script.python_heap_bytes else "A camera loop"
        message = (
            f"{who} needs a Python heap of {size:,} bytes for this model, and {title} starts with "
            f"{heap.firmware.python_heap_bytes:,}."
        )
        remedy = f"Run this on the board once: {python_heap_command(heap.firmware, size)}"
        yield Problem("warning", "python-heap", message, remedy)


def python_heap_command(firmware: Firmware, size_bytes: int) -> str:
    module = "Maix" if firmware.api == "maixpy" else "maix"
    return f"import machine, {module}; {module}.utils.gc_heap_size({size_bytes}); machine.reset()"
