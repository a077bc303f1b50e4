"""Where to cut a model so that some of its layers fall away."""

import shlex
from collections.abc import Sequence


def output_flags(names: Sequence[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)
