"""One sample as the user gave it, and what it means to the model and to the device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.arrays import Array, Floats

CodeGrid = tuple[Floats, Floats]
"""The scale and zero of an input's codes, for all planes or for each."""

Kind = Literal["pixels", "codes", "tensor"]

# A calibrated range cuts off a few outliers on purpose.
_FAR_OUT_CODES = 64
_MOST_SHARE_FAR_OUT = 0.01


@dataclass(frozen=True, eq=False)
class InputArray:
    """Planar uint8 from a picture ("pixels") or for the device ("codes"), or the model's float32 "tensor"."""

    kind: Kind
    array: Array
    doubt: Callable[[str], None] | None = None
    """Told if the values saturate, which shows only once the file's grid is known."""

    def board_floats(self, spec: InputSpec, grid: CodeGrid | None = None) -> Array:
        """The model's values, in the order of the board's bytes. Codes are pixels unless `grid` differs."""
        if self.kind == "tensor":
            return np.asarray(spec.to_board(self.array[None])[0])
        scale, zero = _by_plane(grid if grid and self.kind == "codes" else spec.pixel_grid())
        planes = self.array.astype(np.float32)
        planes -= zero
        planes *= scale
        return planes if spec.coded else spec.from_planar(planes[None])[0]

    def device_array(self, spec: InputSpec, grid: CodeGrid | None = None) -> Array:
        """What the board supplies: the nearest codes, or float32."""
        if not spec.coded:
            return self.board_floats(spec, grid)
        if self.kind == "codes":
            return self.array
        floats = self.board_floats(spec)
        if np.isnan(floats).any():
            raise DataError(f"the data for input '{spec.name}' holds NaN", "Remove or mend those samples.")
        scale, zero = _by_plane(grid or spec.pixel_grid())
        with np.errstate(over="ignore"):
            exact = np.rint(floats / scale + zero)
        codes = exact.clip(0, 255)
        if self.doubt and np.mean(np.abs(exact - codes) > _FAR_OUT_CODES) > _MOST_SHARE_FAR_OUT:
            self.doubt(
                f"saturates input '{spec.name}', which takes {((0 - zero) * scale).min():.3g} to "
                f"{((255 - zero) * scale).max():.3g}. Normalise it as in training, or build with such data."
            )
        return np.asarray(codes, np.uint8)


@dataclass(frozen=True, eq=False)
class Sample:
    values: tuple[InputArray, ...]
    """One for each input."""
    name: str
    """For people: the file's path within its folder, or a place in an array."""
    picture_size: tuple[int, int] | None = None
    """Width and height, of a picture as it was given."""
    picture_path: Path | None = None


def stack_samples(samples: Sequence[Sequence[Array]]) -> tuple[Array, ...]:
    """From arrays by sample, then tensor, to one array for each tensor with a first axis over samples."""
    return tuple(np.stack(arrays) for arrays in zip(*samples, strict=True))


def _by_plane(grid: CodeGrid) -> CodeGrid:
    scale, zero = (np.asarray(part, np.float32).reshape(-1, 1, 1) for part in grid)
    return scale, zero
