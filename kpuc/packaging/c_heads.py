"""For the standalone SDK: a head's table for the decoder in C, and the example's use of it."""

from kpuc.heads.decoder import DIGIT_BASE, Decoder
from kpuc.heads.decoding import MOST_EXPONENT, TOUCHING_PIXELS
from kpuc.heads.drawing import COLOURS
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.head_tables import MOST_CANDIDATES, AnchorRow, Field, anchor_rows
from kpuc.packaging.source_text import fill

_NO_FIELD = Field(0, 0, 0, 0.0, 0.0)


def decoder_header() -> str:
    numbers = {"most_exponent": _number(MOST_EXPONENT), "touching": _number(TOUCHING_PIXELS)}
    return fill("c/head_decoder.h", digit_base=DIGIT_BASE, **numbers)


def drawing_header() -> str:
    colours = (f"{red >> 3 << 11 | green >> 2 << 5 | blue >> 3:#06x}" for red, green, blue in COLOURS)
    return fill("c/board_drawing.h", colours=", ".join(colours))


def head_table(decoder: Decoder, prefix: str, *, has_codes: bool) -> str:
    settings = {
        "has_codes": int(has_codes),
        "packed": decoder.packed,
        "input_width": decoder.input_size[0],
        "input_height": decoder.input_size[1],
        "classes": decoder.classes,
        **{key: _curve(getattr(decoder, key)) for key in ("scores", "centre", "size")},
        "powers": _braced(decoder.powers),
        "size_gains": _braced(decoder.size_gains),
        "merges": int(decoder.merges),
        "threshold": _number(decoder.threshold),
        "iou": _number(decoder.iou),
    }
    return fill(
        "c/head_table.h",
        prefix=prefix,
        anchors="\n".join(map(_anchor, anchor_rows(decoder))),
        settings="\n".join(f"    .{key} = {value}," for key, value in settings.items()),
    )


def head_functions(model: FlashedModel, decoder: Decoder) -> str:
    name, prefix = model.name, model.name.upper()
    outputs = (f"    outputs[{n}] = {name}_kmodel_output_{n}(model);" for n in range(len(model.outputs)))
    running = fill("c/run_function.h", name=name, prefix=prefix, outputs="\n".join(outputs))
    return head_table(decoder, prefix, has_codes=model.outputs[0].dtype == "uint8") + running


def head_answer(model: FlashedModel, decoder: Decoder) -> str:
    name, prefix = model.name, model.name.upper()
    results = {
        "boxes": f"\nstatic head_box_t boxes[{MOST_CANDIDATES}];\nstatic int box_count;\n",
        "mask": f"\nstatic uint8_t mask[{decoder.levels[0].rows} * {decoder.levels[0].columns}];\n",
    }
    label = f'"%.200s %.2f", {prefix}_LABELS[index]' if model.labels else '"class %d %.2f", index'
    return fill(
        "c/answer_head.c",
        name=name,
        prefix=prefix,
        results=results.get(decoder.task, ""),
        format=f"{label}, score",
        decoding=fill(f"c/decoding_{decoder.task}.c", prefix=prefix),
    )


def showing(decoder: Decoder | None) -> str:
    """The lines of the camera's loop that draw."""
    plain = "        show_frame(text, fps);"
    if decoder is None or decoder.task == "classes":
        return plain
    if decoder.task == "boxes":
        return fill("c/showing_boxes.c").rstrip()
    return (
        f"        tint_frame(&FRAMING, mask, {decoder.levels[0].rows}, {decoder.levels[0].columns});\n{plain}"
    )


def _anchor(row: AnchorRow) -> str:
    scores = ", ".join(_braced(each or _NO_FIELD) for each in (row.objectness, row.classes, row.digits))
    box = ",\n      ".join(map(_braced, row.box or [_NO_FIELD] * 4))
    return f"    {{{row.cells}, {row.columns}, {scores},\n     {{{box}}},\n     {_braced(row.numbers)[1:]},"


def _curve(name: str) -> str:
    return "HEAD_" + name.upper().replace(" ", "_").replace("-", "_")


def _braced(numbers: tuple[float, ...]) -> str:
    return "{" + ", ".join(map(_number, numbers)) + "}"


def _number(value: float) -> str:
    return str(int(value)) if value == int(value) and abs(value) < 1 << 31 else f"{value:#.9g}f"
