"""For the standalone SDK: a model's functions, and the example program that calls them."""

from kpuc.packaging import c_heads
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.source_text import C_TYPES, c_string, fill, one_line
from kpuc.toolchain.camera import FRAME_HEIGHT, FRAME_WIDTH, LETTERBOX_GREY


def example_sources(model: FlashedModel, kfpkg: str) -> dict[str, str]:
    files = {f"{model.name}_model.h": _functions(model), f"run_{model.name}.c": _example(model, kfpkg)}
    if model.uses_camera:
        files["board_camera.h"] = fill("c/board_camera.h", frame_width=FRAME_WIDTH, frame_height=FRAME_HEIGHT)
    if model.decoder:
        files["head_decoder.h"] = c_heads.decoder_header()
    if _draws(model):
        files["board_drawing.h"] = c_heads.drawing_header()
    return files


def _draws(model: FlashedModel) -> bool:
    return model.uses_camera and model.decoder is not None and model.decoder.task != "classes"


def _part(template: str, model: FlashedModel, **values: object) -> str:
    names = {"name": model.name, "prefix": model.name.upper(), "file_name": f"{model.name}.kmodel"}
    return fill(f"c/{template}", **names, **values)


def _functions(model: FlashedModel) -> str:
    functions = [_part("encode_function.h", model)] * bool(model.input.scale)
    functions += [
        _part("output_function.h", model, number=number, output=f"{model.name.upper()}_OUTPUT_{number}")
        for number in range(len(model.outputs))
    ]
    decoder = model.decoder
    functions.append(c_heads.head_functions(model, decoder) if decoder else _part("best_function.h", model))
    if model.labels:
        labels = "\n".join(f"    {c_string(one_line(label))}," for label in model.labels)
        functions.append(_part("labels.h", model, labels=labels))
    return _part(
        "functions.h",
        model,
        functions="".join(functions),
        decoder='#include "head_decoder.h"\n' * bool(decoder),
    )


def _example(model: FlashedModel, kfpkg: str) -> str:
    headers = (
        ["board_camera.h"] * model.uses_camera
        + ["board_drawing.h"] * _draws(model)
        + [f"{model.name}_model.h"]
    )
    return _part(
        "example.c",
        model,
        purpose=" on the camera's pictures" * model.uses_camera,
        kfpkg=kfpkg,
        includes="\n".join(f'#include "{header}"' for header in headers),
        answer=_answer(model),
        input=_camera_input(model) if model.uses_camera else _data_input(model),
        body=_part(
            "camera_body.c" if model.uses_camera else "data_body.c",
            model,
            showing=c_heads.showing(model.decoder),
        ),
    )


def _answer(model: FlashedModel) -> str:
    """Defines `answer`, which runs the model and writes the text to show."""
    if model.decoder:
        return c_heads.head_answer(model, model.decoder)
    arguments = '"largest %.4g at %d", score, best'
    if model.labels:
        arguments = f'"%.200s %.2f", {model.name.upper()}_LABELS[best], score'
    elif model.is_classifier:
        arguments = '"class %d %.2f", best, score'
    return _part("answer_best.c", model, format=arguments)


def _camera_input(model: FlashedModel) -> str:
    framing = model.framing
    names = ("window_width", "window_height", "drawn_width", "drawn_height", "left", "top")
    sizes = dict(zip(names, (*framing.window, *framing.drawn, *framing.corner), strict=True))
    return _part("camera_input.c", model, how=model.framing_text, grey=LETTERBOX_GREY, **sizes)


def _data_input(model: FlashedModel) -> str:
    if not model.input.scale:
        return _part("data_input.c", model, type=C_TYPES[model.input.dtype], ending="    return values;\n")
    lines = (
        f"static uint8_t codes[{model.name.upper()}_INPUT_COUNT] __attribute__((aligned(8)));",
        f"{model.name}_kmodel_encode(values, codes);",
        "return codes;",
    )
    return _part("data_input.c", model, type="float", ending="".join(f"    {line}\n" for line in lines))
