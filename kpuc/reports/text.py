"""Numbers and names as text that is safe for any terminal."""

from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from kpuc.toolchain.ir.arrays import Shape

_IN_ASCII = dict(zip("×→…·█▓▒░–−µ", "x>~.#=+---u", strict=True))


def printable(name: str) -> str:
    """Control characters in a model's names would drive the terminal, so they are spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name)


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:].rstrip(".") + "."


def shape_text(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "scalar"


def size_text(size_bytes: float) -> str:
    if size_bytes < 1024:
        return f"{size_bytes:.0f} B"
    value, unit = (size_bytes / 2**10, "KiB") if size_bytes < 2**20 else (size_bytes / 2**20, "MiB")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def ms_text(us: float) -> str:
    return f"{us / 1000:,.{3 if us < 1000 else 2 if us < 100_000 else 0}f} ms"


def table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def number_column(title: str) -> Column:
    return Column(title, justify="right", no_wrap=True)


def heading(title: str, note: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {note}" if note else "", "dim"))


@dataclass(frozen=True)
class Encodable:
    """Renders its content with only the characters that the terminal's encoding has."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segment in console.render(self.content, options):
            if options.ascii_only and not segment.text.isascii():
                yield Segment("".join(map(_in_ascii, segment.text)), segment.style, segment.control)
            else:
                yield segment


def _in_ascii(character: str) -> str:
    return character if character.isascii() else _IN_ASCII.get(character, "?" * cell_len(character))
