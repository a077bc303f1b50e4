"""The example script and the known-answer script for MaixPy and CanMV."""

from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import PATTERN_LAYOUT
from kpuc.packaging.source_text import fill, number_lines
from kpuc.reports.ports import Port
from kpuc.toolchain.firmwares import Firmware
from kpuc.validation.firmwares import declared_shape

_CAMERA_WIDTH, _CAMERA_HEIGHT = 320, 240


def scripts(model: FlashedModel, firmware: Firmware, kfpkg: str) -> dict[str, str]:
    return {
        f"run_{model.name}.py": _example(model, firmware, kfpkg),
        f"test_{model.name}.py": _known_answer_test(model, firmware, kfpkg),
    }


def _example(model: FlashedModel, firmware: Firmware, kfpkg: str) -> str:
    port = model.input
    modules = ["sensor"] if port.is_picture else []
    head = _head(model, firmware, kfpkg, f"Runs {model.placement.file_name}.", modules)
    if port.is_picture:
        return head + fill("report.py") + _camera_loop(port)
    main = fill(
        "data.py",
        input_elements=port.elements,
        input_dtype=port.dtype,
        input_bytes=port.size_bytes,
        coding=f"    # {port.meaning}\n" if port.meaning else "",
    )
    return head + fill("report.py") + main


def _camera_loop(port: Port) -> str:
    channels, height, width = port.shape[-3:]
    window = _window(width, height)
    steps = [f"picture = picture.resize({width}, {height})"] if window != (width, height) else []
    if steps or channels == 1:
        steps.append("picture.pix_to_ai()")
    whole_frame = window == (_CAMERA_WIDTH, _CAMERA_HEIGHT)
    return fill(
        "camera.py",
        pixel_format="GRAYSCALE" if channels == 1 else "RGB565",
        windowing="" if whole_frame else f"    sensor.set_windowing({window})\n",
        preparation="".join(f"            {step}\n" for step in steps),
    )


def _window(width: int, height: int) -> tuple[int, int]:
    """The middle of the camera's frame, in the model's proportions. The camera needs multiples of 8."""
    zoom = min(_CAMERA_WIDTH / width, _CAMERA_HEIGHT / height)
    if 1 <= zoom < 1.25 and width % 8 == 0:
        # Nearly the whole view, with no resizing to lose time and bits on.
        return width, height
    return max(8, round(width * zoom) // 8 * 8), max(8, round(height * zoom) // 8 * 8)


def _known_answer_test(model: FlashedModel, firmware: Firmware, kfpkg: str) -> str:
    port = model.input
    purpose = f"Checks that the chip gives the simulator's results for {model.placement.file_name}."
    head = _head(model, firmware, kfpkg, purpose, ["image" if port.is_picture else "struct"])
    if port.is_picture:
        maker = fill(
            "known_picture.py",
            in_frame_buffer=port.shape[-1] * port.shape[-2] <= _CAMERA_WIDTH * _CAMERA_HEIGHT,
            **PATTERN_LAYOUT,
        )
    else:
        maker = fill(
            "known_data.py",
            type_code="B" if port.dtype == "uint8" else "f",
            input_bytes=port.size_bytes,
            **PATTERN_LAYOUT,
        )
    answers = (
        f"    ({answer.stretch}, {answer.tolerance:.3g}, (\n{number_lines(answer.sums, indent=8)}\n    )),"
        for answer in (model.test.answers[index] for index in model.readable)
    )
    pattern = number_lines(model.test.pattern.ravel())
    return head + maker + fill("known_answer.py", pattern=pattern, answers="\n".join(answers))


def _head(model: FlashedModel, firmware: Firmware, kfpkg: str, purpose: str, modules: list[str]) -> str:
    if firmware.api == "canmv":
        runtime, imports = fill("canmv.py"), [*(f"import {name}" for name in modules), "from maix import KPU"]
    else:
        declares = firmware.needs_output_shapes and model.version == 4
        declared = tuple(declared_shape(port.size_bytes) for port in model.outputs) if declares else ()
        runtime = fill("maixpy.py", declared=declared, readable=model.readable)
        imports = [*(f"import {name}" for name in sorted({*modules, "struct"})), "import KPU as kpu"]
    outputs = (model.outputs[index] for index in model.readable)
    constants = fill(
        "constants.py",
        purpose=purpose,
        firmware=firmware.title,
        kfpkg=kfpkg,
        imports="\n".join(imports),
        address=f"{model.placement.address:#x}",
        file_bytes=len(model.placement.data),
        input_name=ascii(model.input.name),
        input_shape=model.input.shape,
        input_dtype=model.input.dtype,
        outputs="\n".join(f"    ({port.name!a}, {port.shape}, {port.elements})," for port in outputs),
    )
    return constants + runtime
