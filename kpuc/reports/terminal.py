"""An inspection in the terminal. Names from the model go in as Text, so they are never read as markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from kpuc.reports.costs import largest_costs
from kpuc.reports.estimate import UNITS
from kpuc.reports.inspection import Inspection, LayerReport
from kpuc.reports.memory_map import MemoryMap
from kpuc.reports.phrases import (
    UNIT_NAMES,
    format_text,
    guess_text,
    numbers_text,
    place_text,
    round_step,
    shapes_text,
)
from kpuc.reports.text import (
    Encodable,
    heading,
    ms_text,
    number_column,
    printable,
    shape_text,
    size_text,
    table,
)
from kpuc.reports.verdicts import findings
from kpuc.toolchain.chip import ceil_div
from kpuc.toolchain.latency import CLOCK_MHZ

_COLOURS = {"kpu": "blue", "transfer": "yellow", "cpu": "red", "input": "green", "output": "magenta"}
_SHADES = "█▓▒"
_MAP_ROWS = 12
_LABEL_WIDTH = 10


def render_inspection(inspection: Inspection) -> RenderableType:
    count = len(inspection.layers)
    maps = (inspection.kpu_memory, inspection.main_memory)
    return Encodable(
        Group(
            _header(inspection),
            heading("Inputs and outputs"),
            _ports(inspection),
            heading("Layers", "times are estimated"),
            _layers(inspection.layers),
            *(_Drawing(memory, count) for memory in maps if memory.blocks and memory.size_bytes > 0),
            render_time(inspection),
            *_patterns(inspection),
            *findings(inspection.validation),
        )
    )


def render_time(inspection: Inspection, *, most_reasons: int | None = None) -> RenderableType:
    total = inspection.estimate.total
    split = " + ".join(f"{UNIT_NAMES[unit]} {ms_text(total.us_of(unit))}" for unit in UNITS)
    parts: list[RenderableType] = [
        heading(f"Estimated time: {ms_text(total.us)}", f"{inspection.firmware.title} at {CLOCK_MHZ} MHz"),
        Text(split),
        Text(guess_text(inspection.estimate), "dim"),
    ]
    if lines := largest_costs(inspection):
        rows = table(number_column("Cost"), Column("Largest first", overflow="fold"))
        for line in lines[:most_reasons]:
            origin = f" ({line.origins})" if line.origins else ""
            advice = f"\n{printable(line.advice)}" if line.advice else ""
            advice = advice.replace(" Add: --output", "\nAdd: --output")
            text = Text.assemble((line.title, "bold"), origin, "\n", printable(line.why), (advice, "dim"))
            rows.add_row(ms_text(line.us), text)
        if rest := lines[len(lines[:most_reasons]) :]:
            rows.add_row(ms_text(sum(line.us for line in rest)), "others, which `kpuc inspect` lists")
        parts += [Text(), rows]
    return Encodable(Group(*parts))


def _patterns(inspection: Inspection) -> list[RenderableType]:
    rows = table(Column("Risk"), Column("The file", overflow="fold"), Column("In layers", overflow="fold"))
    for pattern, layers in inspection.patterns.items():
        rows.add_row(pattern.risk, pattern.value, numbers_text(layers))
    return [heading("No precedent", "no public kmodel does this"), rows] if inspection.patterns else []


def _header(inspection: Inspection) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    rows = {
        "File": f"{printable(inspection.name)}, {inspection.file_bytes:,} bytes",
        "Format": format_text(inspection),
        "Layers": f"{inspection.kpu_layers} on the KPU, {inspection.cpu_layers} on the CPU",
        "Working memory": f"{inspection.main_memory.size_bytes:,} bytes",
        "KPU RAM": f"{inspection.kpu_memory.size_bytes:,} bytes",
    }
    for label, value in rows.items():
        grid.add_row(label, Text(value))
    return grid


def _ports(inspection: Inspection) -> Table:
    rows = table("", Column("Name", overflow="fold"), Column("Shape", overflow="fold"), "Type", "Place")
    for kind, ports in (("in", inspection.inputs), ("out", inspection.outputs)):
        for port in ports:
            dtype = f"{port.dtype}, {port.meaning}" if port.meaning else port.dtype
            name = Text(printable(port.name))
            rows.add_row(kind, name, shape_text(port.shape), dtype, place_text(port.region))
    return rows


def _layers(layers: Sequence[LayerReport]) -> Table:
    named = any(layer.origin for layer in layers)
    rows = table(
        number_column("#"),
        Column("Layer", no_wrap=True),
        Column("Shapes", overflow="fold"),
        number_column("Time"),
    )
    if named:
        rows.add_column("From", style="dim", max_width=40)
    for layer in layers:
        kind = Text(layer.kind, _COLOURS[layer.time.costs[0].unit])
        origin = [Text(layer.origin_text, no_wrap=True, overflow="ellipsis")] * named
        rows.add_row(str(layer.index), kind, shapes_text(layer), ms_text(layer.time.us), *origin)
    return rows


@dataclass(frozen=True)
class _Drawing:
    """One memory as characters: addresses rise, and layers run to the right."""

    memory: MemoryMap
    layers: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        memory, columns = self.memory, self.layers + 1
        room = max(options.max_width - _LABEL_WIDTH - 1, 1)
        width = min(room // columns, 6) * columns or room
        yield heading(
            f"{memory.title}: {size_text(memory.size_bytes)}", f"address ({memory.unit}s) against layer"
        )
        for row, cells in reversed(list(enumerate(self._cells(width)))):
            label = {0: memory.start, _MAP_ROWS - 1: memory.stop}.get(row)
            margin = f"{'' if label is None else memory.address_text(label):>{_LABEL_WIDTH}} "
            # Rich takes as long over one styled character as over a run of them.
            runs = [(shade * len(list(run)), style) for (shade, style), run in groupby(cells)]
            yield Text.assemble((margin, "dim"), *runs, no_wrap=True, overflow="crop")
        axis = ""
        for tick in range(0, self.layers, round_step(self.layers, max(width // 6, 1))):
            axis = f"{axis:<{(tick + 1) * width // columns}}{tick} "
        yield Text(f"{'layer':>{_LABEL_WIDTH}} {axis}".rstrip(), "dim", no_wrap=True, overflow="crop")

    def _cells(self, width: int) -> list[list[tuple[str, str]]]:
        memory, columns = self.memory, self.layers + 1
        cells = [[("·", "dim")] * width for _ in range(_MAP_ROWS)]
        # Large blocks go first, so that they hide no small ones.
        for block in sorted(memory.blocks, key=lambda block: block.start - block.stop):
            left = (block.first + 1) * width // columns
            right = max((block.last + 2) * width // columns, left + 1)
            low = (block.start - memory.start) * _MAP_ROWS // memory.size_bytes
            high = ceil_div((block.stop - memory.start) * _MAP_ROWS, memory.size_bytes)
            for row in cells[low:high]:
                row[left:right] = [(_SHADES[block.writer % len(_SHADES)], _COLOURS[block.role])] * (
                    right - left
                )
        return cells
