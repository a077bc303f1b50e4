"""Builds HTML in which every string is text unless it was built here."""

from collections.abc import Iterable
from html import escape


class Html(str):
    """Markup that is already safe."""


def tag(name: str, /, *content: str, **attributes: object) -> Html:
    """`class_` gives class, and `data_first` gives data-first. None leaves an attribute out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in ("input", "meta"):
        return Html(f"<{name}{pairs}>")
    return Html(f"<{name}{pairs}>{joined(content)}</{name}>")


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))
