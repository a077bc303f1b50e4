"""An inspection as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib import resources

from kpuc.reports import charts, phrases
from kpuc.reports.estimate import UNITS, Time
from kpuc.reports.inspection import Inspection, LayerReport
from kpuc.reports.markup import Html, joined, tag
from kpuc.reports.memory_map import INPUT, MemoryMap
from kpuc.reports.text import ms_text, printable, shape_text, size_text
from kpuc.reports.verdicts import verdict_cells, verdict_words
from kpuc.toolchain.chip import KPU_RAM_BYTES
from kpuc.toolchain.latency import CLOCK_MHZ
from kpuc.validation.problems import abridged

_LEGEND = {"kpu": "KPU", "transfer": "Transfer", "cpu": "CPU", "input": "Input", "output": "Output"}
_NUMBER_COLUMNS = ("#", "Time", "Cost", "Needs", "Free heap")
_HINT = "Hover over a chart or a row to see a layer. Click to keep it; the arrow keys step, and Esc lets go."
_MOST_REGIONS = 6


def html_page(inspection: Inspection) -> str:
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    name = printable(inspection.name)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content=f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'",
        ),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name} - kpuc inspect"),
        tag("style", _asset("page.css")),
    )
    subtitle = f"{phrases.format_text(inspection)}, on {inspection.firmware.title} at {CLOCK_MHZ} MHz"
    body = tag(
        "body",
        tag("h1", name, " ", tag("small", subtitle)),
        _tiles(inspection),
        tag("div", _charts(inspection), _layer_table(inspection.layers), class_="panes"),
        _problems(inspection),
        _cpu_layers(inspection),
        _ports(inspection),
        _firmwares(inspection),
        tag("script", script),
        data_input_us=f"{inspection.estimate.input.us:.2f}",
    )
    # In ASCII the page survives whichever encoding it is saved or served in.
    page = f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii")


def notebook_html(inspection: Inspection) -> str:
    """The page in a frame, so that its styles and ids stay clear of the notebook's."""
    style = "width:100%;height:860px;border:0"
    return str(tag("iframe", srcdoc=html_page(inspection), sandbox="allow-scripts", style=style))


def _asset(name: str) -> Html:
    return Html((resources.files("kpuc.reports") / "assets" / name).read_text(encoding="utf-8"))


def _tiles(inspection: Inspection) -> Html:
    total, validation = inspection.estimate.total, inspection.validation
    split = ", ".join(
        f"{phrases.UNIT_NAMES[unit]} {total.us_of(unit) / (total.us or 1):.0%}" for unit in UNITS
    )
    kpu_bytes, main_bytes = inspection.kpu_memory.size_bytes, inspection.main_memory.size_bytes
    level = "error" if validation.errors else "warning" if validation.warnings else "good"
    outcome = {"error": "Fails", "warning": "Has doubts", "good": "Sound"}[level]

    def tile(title: str, value: str, *note: str) -> Html:
        return tag("div", tag("span", title), tag("b", value), tag("span", *note), class_="card")

    return tag(
        "div",
        tile("Estimated time", ms_text(total.us), _split_bar(total), split),
        tile(
            "Layers",
            str(len(inspection.layers)),
            f"{inspection.kpu_layers} on the KPU, {inspection.cpu_layers} on the CPU",
        ),
        tile(
            "Main memory",
            size_text(inspection.file_bytes + main_bytes),
            f"file {size_text(inspection.file_bytes)} + working {size_text(main_bytes)}",
        ),
        tile(
            "KPU RAM", size_text(kpu_bytes), f"{kpu_bytes / KPU_RAM_BYTES:.1%} of {size_text(KPU_RAM_BYTES)}"
        ),
        tile(
            "Validation",
            tag("output", outcome, class_=level),
            f"{len(validation.errors)} error(s), {len(validation.warnings)} warning(s)",
        ),
        class_="tiles",
    )


def _split_bar(time: Time) -> Html:
    shares = (tag("i", class_=unit, style=f"width:{time.us_of(unit) / (time.us or 1):.2%}") for unit in UNITS)
    return tag("div", *shares, class_="bar")


def _swatch(role: str) -> Html:
    return tag("i", class_=f"swatch {role}")


def _charts(inspection: Inspection) -> Html:
    def memory(name: str, each: MemoryMap) -> Html:
        note = (
            f"{size_text(each.size_bytes)}, address ({each.unit}s) against time"
            if each.blocks
            else "not used"
        )
        chart = charts.memory_chart(name, each, len(inspection.layers)) if each.blocks else ""
        return joined((tag("h2", each.title, tag("small", note)), chart))

    switch = tag("label", tag("input", type="checkbox", id="by-time"), "Widths by time")
    zoom = tag("label", "Zoom", tag("input", type="range", id="zoom", min=0, max=1, step=0.01, value=0))
    arrival = f"takes {ms_text(inspection.estimate.input.us)} to arrive"
    return tag(
        "section",
        tag(
            "div",
            *(tag("span", _swatch(k), word) for k, word in _LEGEND.items()),
            zoom,
            switch,
            class_="legend",
        ),
        tag("h2", "Time per layer", tag("small", "estimated")),
        charts.time_chart(inspection.estimate),
        memory("kpu-memory", inspection.kpu_memory),
        memory("main-memory", inspection.main_memory),
        tag("div", id="steps"),
        tag(
            "div",
            tag("p", _HINT, id="detail-none", class_="faint"),
            _detail(INPUT, "The input", arrival, [phrases.region_text(p.region) for p in inspection.inputs]),
            *map(_layer_detail, inspection.layers),
            id="details",
        ),
        class_="card",
    )


def _layer_detail(layer: LayerReport) -> Html:
    costs = " + ".join(
        f"{_LEGEND[cost.unit]} {ms_text(cost.us)}{' (a guess)' * cost.guessed}" for cost in layer.time.costs
    )
    lines = [
        *(f"Reads {phrases.region_text(region)}" for region in layer.step.reads[:_MOST_REGIONS]),
        *(f"Writes {phrases.region_text(region)}" for region in layer.step.writes),
        f"From {layer.origin_text}" if layer.origin else "",
        printable(f"{layer.why} {layer.advice}".strip()),
    ]
    summary = f"{costs}; {size_text(layer.file_bytes)} of the file"
    return _detail(layer.index, f"Layer {layer.index}: {layer.kind}", summary, lines)


def _detail(index: int, title: str, summary: str, lines: Iterable[str]) -> Html:
    paragraphs = (tag("p", line) for line in lines if line)
    return tag("div", tag("h2", title, tag("small", summary)), *paragraphs, id=f"detail-{index}", hidden="")


def _table(titles: Sequence[str], rows: Iterable[Html]) -> Html:
    cells = (tag("th", title, class_="number" if title in _NUMBER_COLUMNS else None) for title in titles)
    return tag("table", tag("thead", tag("tr", *cells)), tag("tbody", *rows))


def _number(text: str) -> Html:
    return tag("td", text, class_="number")


def _layer_table(layers: Sequence[LayerReport]) -> Html:
    named = any(layer.origin for layer in layers)
    rows = (
        tag(
            "tr",
            _number(str(layer.index)),
            tag("td", _swatch(layer.time.costs[0].unit), layer.kind),
            tag("td", phrases.shapes_text(layer)),
            _number(ms_text(layer.time.us)),
            *[tag("td", layer.origin_text, class_="origin")] * named,
            data_layer=layer.index,
            data_us=f"{layer.time.us:.2f}",
        )
        for layer in layers
    )
    titles = ("#", "Layer", "Shapes", "Time", *["From"] * named)
    return tag("section", tag("div", _table(titles, rows), class_="scroller"), class_="card", id="layers")


def _section(title: str, *content: Html) -> Html:
    return tag("section", tag("h2", title), *content, class_="card wide")


def _problems(inspection: Inspection) -> Html:
    rows = [
        tag(
            "tr",
            tag("td", problem.severity, class_=problem.severity),
            tag("td", printable(problem.message)),
            tag("td", printable(problem.remedy)),
            data_layer=problem.layer,
        )
        for problem in abridged(inspection.validation.problems)
    ]
    return _section("Problems", _table(("", "What", "Remedy"), rows)) if rows else Html()


def _cpu_layers(inspection: Inspection) -> Html:
    rows = [
        tag(
            "tr",
            _number(ms_text(group.us)),
            tag("td", f"{phrases.indices_text(group.layers)}: {group.kinds}"),
            tag("td", printable(group.why)),
            tag("td", printable(group.advice)),
            data_layer=max(group.layers, key=lambda layer: layer.time.us).index,
        )
        for group in phrases.cpu_groups(inspection.layers)
    ]
    total = f"The estimate is {ms_text(inspection.estimate.total.us)}."
    note = tag("p", f"{total} {phrases.guess_text(inspection.estimate)}", class_="faint")
    listing = _table(("Cost", "Layers", "Why", "What would avoid it"), rows) if rows else tag("p", "None.")
    return _section("CPU layers", listing, note)


def _ports(inspection: Inspection) -> Html:
    def row(*cells: str) -> Html:
        return tag("tr", *(tag("td", cell) for cell in cells))

    rows = (
        row(
            joined((_swatch(role), role)),
            printable(port.name),
            shape_text(port.shape),
            port.dtype,
            phrases.place_text(port.region),
            port.meaning,
        )
        for role, ports in (("input", inspection.inputs), ("output", inspection.outputs))
        for port in ports
    )
    return _section("Inputs and outputs", _table(("", "Name", "Shape", "Type", "Place", ""), rows))


def _firmwares(inspection: Inspection) -> Html:
    rows = []
    for verdict in inspection.validation.verdicts:
        title, *sizes = verdict_cells(verdict)
        level, words = verdict_words(inspection.validation, verdict)
        rows.append(tag("tr", tag("td", title), *map(_number, sizes), tag("td", words, class_=level)))
    patterns = f"No public kmodel does this. {phrases.patterns_text(list(inspection.patterns))}"
    note = tag("p", patterns, class_="faint") if inspection.patterns else Html()
    return _section("Firmwares", _table(("Firmware", "Needs", "Free heap", "Verdict"), rows), note)
