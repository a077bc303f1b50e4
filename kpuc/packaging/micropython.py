"""Puts a script for MaixPy or CanMV together: the parts that all have, around those of its own."""

import re
from collections.abc import Sequence

from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.source_text import fill
from kpuc.packaging.yolo2 import maixpy_shape
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.streaming import BATCH_BYTES, SPI_HZ
from kpuc.validation.firmwares import declared_shape
from kpuc.validation.heap import python_heap_command
from kpuc.validation.script_memory import BYTE_IMAGE_WIDTH

_MODULES = ("gc", "image", "lcd", "math", "sensor", "struct", "time")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


def part(template: str, **values: object) -> str:
    return fill(f"python/{template}.py", **values)


def script(
    model: FlashedModel,
    kfpkg: str,
    purpose: str,
    parts: Sequence[str],
    python_heap_bytes: int | None,
    *,
    as_yolo2: bool = False,
) -> str:
    """The parts define `main`, and may use `Model` and the constants. Imports follow from what they use."""
    firmware = model.heap.firmware
    runtime = _yolo2_class(model, firmware) if as_yolo2 else _model_class(model, firmware)
    body = "".join([runtime, *parts, _start(firmware, python_heap_bytes)])
    outputs = (model.outputs[index] for index in model.readable)
    constants = part(
        "constants",
        purpose=purpose,
        firmware=firmware.title,
        kfpkg=kfpkg,
        imports="\n".join(_imports(body, firmware)),
        address=f"{model.placement.address:#x}",
        file_bytes=len(model.placement.data),
        input_name=ascii(model.input.name),
        input_shape=model.input.shape,
        input_dtype=model.input.dtype,
        input_bytes=model.input.size_bytes,
        outputs="\n".join(f"    ({port.name!a}, {port.shape}, {port.elements})," for port in outputs),
    )
    return constants + body


def picture_maker(model: FlashedModel, *, borrowing: bool) -> str:
    """Defines `new_picture`."""
    channels, height, width = model.input.shape[-3:]
    to_grey = ".to_grayscale()" * (channels == 1)
    return part("borrowed_picture" if borrowing else "picture", width=width, height=height, to_grey=to_grey)


def bytes_feeder(model: FlashedModel) -> str:
    """Defines `as_input`."""
    if model.heap.firmware.api == "maixpy":
        return part("maixpy_bytes")
    return part(
        "canmv_bytes", width=BYTE_IMAGE_WIDTH, height=ceil_div(model.input.size_bytes, BYTE_IMAGE_WIDTH)
    )


def display_release(model: FlashedModel) -> str:
    """A line of `main`, where the model needs the buffer that the firmware's welcome screen has taken."""
    return "    lcd.deinit()  # The model needs its buffer's memory.\n" * (not model.heap.fits_with_display)


def _model_class(model: FlashedModel, firmware: Firmware) -> str:
    if firmware.api == "canmv":
        runtime = part("canmv", outputs="split(values)" if model.is_joined else "[values]")
        return runtime + part("split", release="    values.clear()\n") * model.is_joined
    declares = firmware.needs_output_shapes and model.version == 4
    outputs = f"[kpu.get_output(self.task, index) for index in {model.readable}]"
    runtime = part(
        "maixpy",
        declared=tuple(map(declared_shape, model.file_output_bytes)) if declares else (),
        loading=_loading_lines(model),
        outputs="split(kpu.get_output(self.task, 0))" if model.is_joined else outputs,
    )
    return runtime + part("split", release="") * model.is_joined


def _yolo2_class(model: FlashedModel, firmware: Firmware) -> str:
    """Its `run` gives boxes."""
    assert model.decoder is not None
    anchors = "(" + ", ".join(f"{each:.6g}" for each in model.decoder.anchors_in_cells) + ")"
    channels, rows, columns = maixpy_shape(model.decoder)
    if firmware.api == "canmv":
        return part("canmv_yolo2", anchors=anchors, rows=rows, columns=columns, classes=model.decoder.classes)
    declaring = f"        kpu.set_outputs(self.task, 0, {columns}, {rows}, {channels})\n" * (
        model.version == 4
    )
    return part("maixpy_yolo2", anchors=anchors, loading=_loading_lines(model), declaring=declaring)


def _loading_lines(model: FlashedModel) -> str:
    return "\n".join(f"        {line}" for line in _maixpy_loading(model.heap.flash_buffers))


def _maixpy_loading(buffers: int) -> list[str]:
    if not buffers:
        return ["self.task = kpu.load(FLASH_ADDRESS)"]
    dual, batch = (1, f"{BATCH_BYTES:#x}") if buffers == 2 else (0, "0")
    return [
        "# Every run reads the layers from flash. Then: a second buffer or not, its batch, the SPI clock.",
        f"self.task = kpu.load_flash(FLASH_ADDRESS, {dual}, {batch}, {SPI_HZ})",
    ]


def _start(firmware: Firmware, python_heap_bytes: int | None) -> str:
    if python_heap_bytes is None:
        return part("start")
    command = python_heap_command(firmware, python_heap_bytes)
    return part("start_if_room", size=python_heap_bytes, command=command)


def _imports(body: str, firmware: Firmware) -> list[str]:
    used = set(re.findall(r"(?<![.\w])(\w+)[.(]", _STRING.sub("", body)))
    lines = [f"import {name}" for name in _MODULES if name in used]
    lines += ["from ubinascii import unhexlify"] * ("unhexlify" in used)
    if firmware.api == "canmv":
        return [*lines, "from maix import KPU" + ", utils" * ("utils" in used)]
    return [*lines, *["from Maix import utils"] * ("utils" in used), "import KPU as kpu"]
