"""The example script: where its input comes from, and what it makes of the outputs."""

from fractions import Fraction

from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.micropython import bytes_feeder, display_release, part, picture_maker, script
from kpuc.packaging.python_heads import boxes_answer, mask_answer
from kpuc.packaging.source_text import one_line, python_bytes
from kpuc.toolchain.camera import FRAME_HEIGHT, FRAME_WIDTH, LETTERBOX_GREY


def example_script(model: FlashedModel, kfpkg: str) -> str:
    memory, file_name = model.heap.script, f"{model.name}.kmodel"
    if model.uses_camera:
        purpose = f"Runs {file_name} on the camera's pictures."
        return script(
            model,
            kfpkg,
            purpose,
            [_answer(model), *_camera(model)],
            memory.camera_python_heap_bytes,
            as_yolo2=model.suits_yolo2,
        )
    source = _still(model) if model.input.is_picture else _data(model)
    parts = [_answer(model), *source, part("once", free_display=display_release(model))]
    return script(
        model, kfpkg, f"Runs {file_name}.", parts, memory.python_heap_bytes, as_yolo2=model.suits_yolo2
    )


def _answer(model: FlashedModel) -> str:
    """Defines `answer(outputs, frame)`, which gives the text to show."""
    decoder = model.decoder
    if not decoder and not model.is_classifier:
        return part("largest") + part("answer_largest")
    lines = [python_bytes(f"{one_line(label)}\n") for label in model.labels] or ['b""']
    labels = part("labels", labels="\n".join(f"    {line}" for line in lines))
    if decoder and decoder.task != "classes":
        return labels + (mask_answer if decoder.task == "mask" else boxes_answer)(model, decoder)
    if decoder is None:
        return part("largest") + labels + part("answer_classes", score="score")
    score = "sigmoid(score)" if decoder.scores == "sigmoid" else "share(outputs[0], score)"
    return part("largest") + part(decoder.scores) + labels + part("answer_classes", score=score)


def _camera(model: FlashedModel) -> list[str]:
    framing, has_display = model.framing, model.heap.fits_with_display
    preparing = [part("camera_direct")]
    if not framing.is_direct:
        (left, top), (x_scale, y_scale) = framing.corner, map(_scale_text, framing.drawn, framing.window)
        place = {"left": left, "top": top, "x_scale": x_scale, "y_scale": y_scale}
        canvas = part("camera_canvas", how=model.framing_text, **place, **_blank(model))
        preparing = [picture_maker(model, borrowing=False), canvas]
    is_whole_frame = framing.window == (FRAME_WIDTH, FRAME_HEIGHT)
    loop = part(
        "camera",
        start_display=display_release(model) or "    lcd.init()\n",
        pixel_format="GRAYSCALE" if model.input.shape[-3] == 1 else "RGB565",
        windowing="" if is_whole_frame else f"    sensor.set_windowing({framing.window})\n",
    )
    return [*preparing, part("show_lcd" if has_display else "show_console"), loop]


def _scale_text(drawn: int, window: int) -> str:
    """`draw_image` truncates the scaled size, so a ratio that floats cannot hold is raised a little."""
    is_exact = Fraction(drawn, window).denominator.bit_count() == 1
    return f"{drawn if is_exact else drawn + 0.01} / {window}"


def _still(model: FlashedModel) -> list[str]:
    return [picture_maker(model, borrowing=model.heap.script.borrows_frame), part("still", **_blank(model))]


def _blank(model: FlashedModel) -> dict[str, object]:
    channels, height, width = model.input.shape[-3:]
    return {
        "width": width,
        "height": height,
        "grey": LETTERBOX_GREY if channels == 1 else (LETTERBOX_GREY,) * 3,
    }


def _data(model: FlashedModel) -> list[str]:
    port = model.input
    if port.scale:
        scale, zero = (tuple(float(f"{value:.9g}") for value in values) for values in model.input_grid)
        coder = part("data_codes", scale=scale, zero=zero)
    else:
        type_code = "B" if port.dtype == "uint8" else "f"
        coder = part("data_plain", dtype=port.dtype, type_code=type_code, size=port.region.dtype.itemsize)
    return [coder, bytes_feeder(model), part("data", count=port.elements)]
