"""For the standalone SDK: each model's constants, and the known-answer test."""

from collections.abc import Mapping, Sequence

from kpuc.packaging.c_example import example_sources
from kpuc.packaging.flashed import FlashedModel
from kpuc.packaging.known_answer import PATTERN_LAYOUT
from kpuc.packaging.source_text import C_TYPES, c_string, fill, number_lines
from kpuc.reports.ports import Port


def sources(models: Sequence[FlashedModel], kfpkg: str) -> dict[str, str]:
    headers = {f"{model.name}_kmodel.h": _header(model) for model in models}
    answers = fill(
        "c/known_answers.h",
        includes="\n".join(f'#include "{name}"' for name in headers),
        tables="\n".join(map(_tables, models)),
        models="\n".join(map(_row, models)),
        **PATTERN_LAYOUT,
    )
    test = {"known_answers.h": answers, "main.c": fill("c/main.c", kfpkg=kfpkg)}
    examples = {name: text for model in models for name, text in example_sources(model, kfpkg).items()}
    return {**headers, "kmodel_runner.h": fill("c/kmodel_runner.h"), **test, **examples}


def _header(model: FlashedModel) -> str:
    prefix = model.name.upper()
    ports = [_defines(f"{prefix}_INPUT", model.input, _grid_values(model))]
    for number, port in enumerate(model.outputs):
        place = {"INDEX": port.index, "START_BYTE": port.offset * port.region.dtype.itemsize}
        ports.append(_defines(f"{prefix}_OUTPUT_{number}", port, place))
    return fill(
        "c/model.h",
        prefix=prefix,
        file_name=model.placement.file_name,
        address=f"{model.placement.address:#x}",
        file_bytes=len(model.placement.data),
        working_bytes=model.working_bytes,
        output_count=len(model.outputs),
        ports="\n".join(ports),
    )


def _grid_values(model: FlashedModel) -> dict[str, object]:
    """As lists, with one entry for all channels or one for each. A single entry is also a plain number."""
    values: dict[str, object] = {}
    for key, numbers in zip(("SCALE", "ZERO"), model.input_grid, strict=True):
        literals = [f"{number:#.9g}f" for number in numbers]
        values |= {key: f"({literals[0]})"} if len(literals) == 1 else {}
        values |= {f"{key}S": "{" + ", ".join(literals) + "}"} if literals else {}
    return values


def _defines(prefix: str, port: Port, more: Mapping[str, object]) -> str:
    values: dict[str, object] = {
        "NAME": c_string(port.name),
        "TYPE": C_TYPES[port.dtype],
        "SHAPE": "{" + ", ".join(map(str, port.shape or (1,))) + "}",
        "COUNT": port.elements,
        "BYTES": port.size_bytes,
        **more,
    }
    if port.is_picture:
        values |= dict(zip(("CHANNELS", "HEIGHT", "WIDTH"), port.shape[-3:], strict=True))
    comment = f"\n/* {port.meaning} */" if port.meaning else ""
    return comment + "".join(f"\n#define {prefix}_{key} {value}" for key, value in values.items())


def _tables(model: FlashedModel) -> str:
    pattern = number_lines(model.test.pattern.ravel())
    lines = [f"static const {C_TYPES[model.input.dtype]} {model.name}_pattern[] = {{\n{pattern}\n}};"]
    rows = []
    for index, (port, answer) in enumerate(zip(model.outputs, model.test.answers, strict=True)):
        sums, output = f"{model.name}_sums{index}", f"{model.name.upper()}_OUTPUT_{index}"
        lines.append(f"static const double {sums}[] = {{\n{number_lines(answer.sums)}\n}};")
        rows.append(
            f"    {{{output}_NAME, {output}_INDEX, {output}_START_BYTE, {output}_COUNT,\n"
            f"     {int(port.dtype == 'float32')}, {answer.stretch}, {answer.tolerance:.3g}, {sums}}},"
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
