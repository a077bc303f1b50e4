"""What `kpuc run` makes of outputs: text for people, and files."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from kpuc.data.pictures import PICTURE_SUFFIXES, encode_picture
from kpuc.simulator.trace import Trace
from kpuc.simulator.trace_folder import trace_files
from kpuc.toolchain.errors import OptionError
from kpuc.toolchain.ir.arrays import Array, Shape, shape_text

_TOP_CLASSES = 5
_MOST_LISTED_VALUES = 8
# Quantization noise takes values a little outside their range.
_UNIT_RANGE = 1.5


def top_classes(sample: str, scores: Array, names: Sequence[str], *, briefly: bool) -> str:
    values = scores.ravel().astype(float)
    are_shares = values.min() >= 0 and abs(values.sum() - 1) < 0.05
    best = [
        (f"{values[i]:.1%}" if are_shares else f"{values[i]:.4g}", names[i] if names else f"class {i}")
        for i in np.argsort(-values, kind="stable")[:_TOP_CLASSES]
    ]
    if briefly:
        return f"{sample}: " + ", ".join(f"{name} {score}" for score, name in best[:2])
    return "\n".join([sample, *(f"  {score:>8}  {name}" for score, name in best)])


def describe_outputs(names: Sequence[str], outputs: Sequence[Array]) -> Iterator[str]:
    for name, output in zip(names, outputs, strict=True):
        head = f"{name}: {shape_text(output.shape[1:])} {output.dtype}"
        if output.size <= _MOST_LISTED_VALUES:
            yield f"{head}, " + " ".join(f"{value:.6g}" for value in output.ravel())
        else:
            over = f" over {len(output):,} samples" * (len(output) > 1)
            yield f"{head}, from {output.min():.6g} to {output.max():.6g}{over}"


def check_destination(path: Path, shapes: Sequence[Shape]) -> None:
    """Before the run, which may be long."""
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES and not any(map(_picture_axes, shapes)):
        found = ", ".join(map(shape_text, shapes))
        raise OptionError(f"no output has the shape of a picture: {found}", "Write an .npz file instead.")
    if suffix == ".npy" and len(shapes) != 1:
        raise OptionError(f"a .npy file holds one output, not {len(shapes)}", "Write an .npz file instead.")


def output_files(path: Path, outputs: Sequence[Array]) -> dict[Path, bytes | str]:
    """By the suffix: the first picture-shaped output of each sample, the only output, or an .npz archive."""
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return _picture_files(path, next(output for output in outputs if _picture_axes(output.shape[1:])))
    stream = BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(stream, outputs[0])
    else:
        named: dict[str, Any] = {f"output_{index}": output for index, output in enumerate(outputs)}
        np.savez(stream, **named)
    return {path: stream.getvalue()}


def trace_folder_files(folder: Path, recorded: Trace) -> dict[Path, bytes | str]:
    return {folder / name: content for name, content in trace_files(recorded).items()}


def _picture_axes(shape: Shape) -> Shape | None:
    """The shape without its axes of length 1, if that is H×W, 3×H×W or H×W×3."""
    axes = tuple(length for length in shape if length != 1)
    return axes if len(axes) == 2 or (len(axes) == 3 and 3 in (axes[0], axes[2])) else None


def _picture_files(path: Path, output: Array) -> dict[Path, bytes | str]:
    axes = _picture_axes(output.shape[1:]) or ()
    values = np.nan_to_num(output.astype(np.float32))
    if len(axes) == 3 and axes[0] != 3:
        values = np.moveaxis(values.reshape(-1, *axes), -1, 1)
    else:
        values = values.reshape(len(values), -1, *axes[-2:])
    # The usual ranges are 0 to 255, 0 to 1, and -1 to 1.
    if output.dtype != np.uint8 and np.abs(values).max() < _UNIT_RANGE:
        values = values * 255 if values.min() > -0.25 else (values + 1) * 127.5
    pictures = np.rint(values).clip(0, 255).astype(np.uint8)
    return numbered_files(path, [encode_picture(planes, path.suffix) for planes in pictures])


def numbered_files(path: Path, contents: Sequence[bytes]) -> dict[Path, bytes | str]:
    if len(contents) == 1:
        return {path: contents[0]}
    return {path.with_stem(f"{path.stem}-{index}"): each for index, each in enumerate(contents)}
