"""A validation in the terminal: its problems, and a row for each firmware."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kpuc.reports.text import Encodable, heading, number_column, printable, size_text, table
from kpuc.validation.firmwares import Verdict
from kpuc.validation.problems import abridged
from kpuc.validation.validate import Validation

_COLOURS = {"error": "red", "warning": "yellow", "good": "green"}
_REMARKS = {
    "format": "cannot load this format",
    "heap": "too little memory",
    "outputs": "cannot read every output",
    "output-size": "no script can read its output",
    "input-size": "no script can supply its input",
    "output-count": "too many outputs",
    "camera": "only without the camera",
    "python-heap": "needs a larger Python heap",
    "byte-order": "cannot read reversed words",
    "streaming": "its tables are too large to stream",
    "unaligned": "streams its tables unaligned",
    "dma": "a DMA download may hang",
    "short-download": "loses a download's last byte",
    "ignored": "ignores a dense layer's activation",
}


def render_validation(validation: Validation) -> RenderableType:
    errors, warnings = len(validation.errors), len(validation.warnings)
    outcome = Text.assemble(
        ("OK", "bold green") if validation.ok else ("FAILED", "bold red"),
        f" for {validation.firmware.title}: {errors} error(s), {warnings} warning(s)",
    )
    return Encodable(Group(*findings(validation), Text(), outcome))


def findings(validation: Validation) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if validation.problems:
        problems = Table.grid(padding=(0, 1))
        problems.add_column(no_wrap=True)
        problems.add_column(overflow="fold")
        for problem in abridged(validation.problems):
            remedy = f"\n{printable(problem.remedy)}" if problem.remedy else ""
            text = Text.assemble(printable(problem.message), (remedy, "dim"))
            problems.add_row(Text(f"{problem.severity}:", _COLOURS[problem.severity]), text)
        parts += [heading("Problems"), problems]
    if validation.verdicts:
        rows = table("Firmware", number_column("Needs"), number_column("Free heap"), "Verdict")
        for verdict in validation.verdicts:
            level, words = verdict_words(validation, verdict)
            rows.add_row(*verdict_cells(verdict), Text(words, _COLOURS[level]))
        parts += [heading("Firmwares"), rows]
    return parts


def verdict_cells(verdict: Verdict) -> tuple[str, str, str]:
    budget = "unlimited" if verdict.budget_bytes is None else size_text(verdict.budget_bytes)
    return verdict.firmware.title, size_text(verdict.heap_bytes), budget


def verdict_words(validation: Validation, verdict: Verdict) -> tuple[str, str]:
    """The level, which is "error", "warning" or "good", and a phrase."""
    counted = (p for p in verdict.problems if verdict.ok or p.severity == "error")
    remarks = "; ".join(dict.fromkeys(_REMARKS[problem.check] for problem in counted))
    if not validation.runs_on(verdict):
        return "error", f"no: {'the file has errors' if verdict.ok else remarks}"
    runs = "runs from flash" if verdict.heap.flash_buffers else "runs"
    return ("warning", f"{runs}, but {remarks}") if remarks else ("good", runs)
