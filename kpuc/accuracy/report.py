"""An accuracy comparison in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from kpuc.accuracy.error import MOST_DB
from kpuc.accuracy.results import LOW_SQNR_DB, Accuracy
from kpuc.reports.text import Encodable, heading, number_column, printable, table


def render_accuracy(accuracy: Accuracy) -> RenderableType:
    parts: list[RenderableType] = []
    if accuracy.layers:
        parts += [
            heading("Error by layer", "SQNR, where higher is better, and the share of the outputs' error"),
            _layers(accuracy),
        ]
        parts += [heading("Layers that add most"), *_worst(accuracy)]
    if accuracy.advice:
        parts.append(Text(accuracy.advice))
    parts.append(heading("Accuracy", f"on {accuracy.samples:,} sample(s), simulated"))
    if accuracy.outputs:
        parts.append(_outputs(accuracy))
    shares = {
        "Agreement with the float model": accuracy.agreement,
        "Top-1": accuracy.top1,
        "Top-1 of the float model": accuracy.float_top1,
    }
    parts += [Text(f"{label}: {share:.1%}") for label, share in shares.items() if share is not None]
    return Encodable(Group(*parts, *map(Text, answer_lines(accuracy))))


def answer_lines(accuracy: Accuracy) -> Iterator[str]:
    """Of a model with a head."""
    if accuracy.box_agreement is not None:
        survivors = f"{accuracy.box_agreement:.1%} of the float model's {accuracy.float_boxes:,} survive"
        yield f"Boxes: {survivors}, and {accuracy.new_boxes:,} are new"
    elif accuracy.new_boxes is not None:
        yield f"Boxes: the float model finds none, and the chip {accuracy.new_boxes:,}"
    shares = {
        "mAP50": accuracy.map50,
        "mAP50 of the float model": accuracy.float_map50,
        "Overlap with the float model's mask": accuracy.mask_iou,
    }
    yield from (f"{label}: {share:.1%}" for label, share in shares.items() if share is not None)


def _outputs(accuracy: Accuracy) -> Table:
    rows = table(Column("Output", overflow="fold"), *map(number_column, ("SQNR", "Median sample", "Cosine")))
    for output in accuracy.outputs:
        for each in (output, *output.parts):
            name = Text("  " * (each is not output) + printable(each.name))
            rows.add_row(name, _decibels(each.sqnr_db), _decibels(each.median_db), f"{each.cosine:.5f}")
    return rows


def _layers(accuracy: Accuracy) -> Table:
    rows = table(
        number_column("#"),
        Column("Tensor", overflow="fold"),
        *map(number_column, ("Added", "So far", "Share")),
    )
    for layer in accuracy.layers:
        name = Text(printable(layer.name))
        rows.add_row(
            str(layer.index),
            name,
            _decibels(layer.added_db),
            _decibels(layer.so_far_db),
            f"{layer.share:z.0%}",
        )
    return rows


def _worst(accuracy: Accuracy) -> list[Text]:
    return [
        Text.assemble(
            (printable(layer.name), "bold"),
            f" (layer {layer.index}): {layer.share:z.0%} of the outputs' error, at ",
            _decibels(layer.added_db),
            f"\n  {layer.advice}" if layer.advice else "",
        )
        for layer in accuracy.worst_layers()
    ]


def _decibels(value: float) -> Text:
    return Text("exact" if value >= MOST_DB else f"{value:.1f} dB", "red" if value < LOW_SQNR_DB else "")
