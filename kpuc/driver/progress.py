"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Is told the stage, the work done in it, and its total."""


def ignore(*_: object) -> None:
    """The progress of a caller who wants none."""
