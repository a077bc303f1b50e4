"""The page's three SVG charts. They share one horizontal axis, with a column for the input and each layer."""

from collections.abc import Iterable, Sequence

from kpuc.reports.estimate import Estimate
from kpuc.reports.markup import Html, tag
from kpuc.reports.memory_map import INPUT, Block, MemoryMap
from kpuc.reports.phrases import round_step
from kpuc.reports.text import size_text
from kpuc.toolchain.chip import LINE_BYTES

_HEIGHT = 1000
_THINNEST = 10


def time_chart(estimate: Estimate) -> Html:
    times = (estimate.input, *estimate.layers)
    top = max(1.0, *(time.us for time in times)) * 1.04
    bars = []
    for index, time in enumerate(times, INPUT):
        below = 0.0
        for cost in time.costs:
            low, below = below, below + cost.us
            bars.append(
                _mark(index, index, low / top, below / top, class_=f"mark {cost.unit}", data_writer=index)
            )
    step = round_step(top, 3)
    ticks = [(n * step / top, f"{n * step / 1000:g} ms") for n in range(int(top / step) + 1)]
    return _chart("time", "Estimated time of each layer", len(times), bars, ticks)


def memory_chart(name: str, memory: MemoryMap, layers: int) -> Html:
    extent = max(memory.size_bytes, 1)

    def mark(block: Block) -> Html:
        return _mark(
            block.first,
            block.last,
            (block.start - memory.start) / extent,
            (block.stop - memory.start) / extent,
            tag(
                "title",
                f"{size_text(block.stop - block.start)} at {memory.unit} {memory.address_text(block.start)}",
            ),
            class_=f"mark block {block.role}",
            data_writer=block.writer,
            data_readers=" ".join(map(str, block.readers)),
        )

    unit_bytes = LINE_BYTES if memory.unit == "line" else 1
    step = round_step(extent / unit_bytes, 6) * unit_bytes
    addresses = range(memory.start + -memory.start % step, memory.stop + 1, step)
    ticks = [((address - memory.start) / extent, memory.address_text(address)) for address in addresses]
    return _chart(name, f"{memory.title}, address against time", layers + 1, map(mark, memory.blocks), ticks)


def _mark(first: int, last: int, low: float, high: float, *content: Html, **attributes: object) -> Html:
    height = max((high - low) * _HEIGHT, _THINNEST if content else 0)
    top = max(_HEIGHT * (1 - low) - height, 0)
    place = {"x": first + 1, "width": last - first + 1, "y": f"{top:.1f}", "height": f"{height:.1f}"}
    return tag("rect", *content, **place, data_first=first, data_last=last, **attributes)


def _chart(
    name: str, label: str, columns: int, marks: Iterable[Html], ticks: Sequence[tuple[float, str]]
) -> Html:
    heights = (f"{_HEIGHT * (1 - at):.1f}" for at, _ in ticks)
    picture = tag(
        "svg",
        *(tag("line", x1=0, x2=columns, y1=y, y2=y) for y in heights),
        tag("rect", class_="cursor", width=0, height=_HEIGHT),
        *marks,
        viewBox=f"0 0 {columns} {_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label=label,
    )
    labels = (tag("span", text, style=f"bottom:{at:.2%}") for at, text in ticks)
    return tag("div", tag("div", *labels, class_="scale"), picture, class_="chart", id=name)
