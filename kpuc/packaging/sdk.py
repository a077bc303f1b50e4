"""The C headers and the example for the standalone SDK. The example is also the known-answer test."""

from collections.abc import Sequence

from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import PATTERN_LAYOUT
from kpuc.packaging.source_text import c_string, fill, number_lines
from kpuc.reports.ports import Port

_C_TYPES = {"uint8": "uint8_t", "float32": "float"}


def sources(models: Sequence[FlashedModel], kfpkg: str) -> dict[str, str]:
    headers = {f"{model.name}_kmodel.h": _header(model) for model in models}
    answers = fill(
        "known_answers.h",
        includes="\n".join(f'#include "{name}"' for name in headers),
        tables="\n".join(map(_tables, models)),
        models="\n".join(map(_row, models)),
        **PATTERN_LAYOUT,
    )
    return {**headers, "known_answers.h": answers, "main.c": fill("main.c", kfpkg=kfpkg)}


def _header(model: FlashedModel) -> str:
    prefix = model.name.upper()
    ports = [_defines(f"{prefix}_INPUT", model.input)]
    ports += [_defines(f"{prefix}_OUTPUT_{index}", port) for index, port in enumerate(model.outputs)]
    return fill(
        "model.h",
        prefix=prefix,
        file_name=model.placement.file_name,
        address=f"{model.placement.address:#x}",
        file_bytes=len(model.placement.data),
        working_bytes=model.working_bytes,
        output_count=len(model.outputs),
        ports="\n".join(ports),
    )


def _defines(prefix: str, port: Port) -> str:
    values: dict[str, object] = {
        "NAME": c_string(port.name),
        "TYPE": _C_TYPES[port.dtype],
        "SHAPE": "{" + ", ".join(map(str, port.shape or (1,))) + "}",
        "COUNT": port.elements,
        "BYTES": port.size_bytes,
    }
    if port.is_picture:
        values |= dict(zip(("CHANNELS", "HEIGHT", "WIDTH"), port.shape[-3:], strict=True))
    comment = f"\n/* {port.meaning} */" if port.meaning else ""
    return comment + "".join(f"\n#define {prefix}_{key} {value}" for key, value in values.items())


def _tables(model: FlashedModel) -> str:
    pattern = number_lines(model.test.pattern.ravel())
    lines = [f"static const {_C_TYPES[model.input.dtype]} {model.name}_pattern[] = {{\n{pattern}\n}};"]
    rows = []
    for index, (port, answer) in enumerate(zip(model.outputs, model.test.answers, strict=True)):
        sums, output = f"{model.name}_sums{index}", f"{model.name.upper()}_OUTPUT_{index}"
        lines.append(f"static const double {sums}[] = {{\n{number_lines(answer.sums)}\n}};")
        rows.append(
            f"    {{{output}_NAME, {output}_COUNT, {int(port.dtype == 'float32')}, "
            f"{answer.stretch}, {answer.tolerance:.3g}, {sums}}},"
        )
    return "\n".join([*lines, f"static const answer_t {model.name}_answers[] = {{", *rows, "};", ""])


def _row(model: FlashedModel) -> str:
    name, prefix = model.name, model.name.upper()
    channels, height, width = model.input.shape[-3:] if model.input.is_picture else (0, 0, 0)
    return (
        f'    {{"{name}", {prefix}_FLASH_ADDRESS, {prefix}_FILE_BYTES, {prefix}_INPUT_BYTES, '
        f"{channels}, {height}, {width},\n"
        f"     {name}_pattern, sizeof {name}_pattern, {prefix}_OUTPUTS, {name}_answers}},"
    )
