"""Reads a model's own box decoding by experiment, so that it does not matter how an exporter spelt it.

Changing the box channels of chosen candidates shows which outputs belong to which. Changing one field of all
of them then shows its formula, and the anchors and strides that the exporter folded into constants.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import get_args

import numpy as np

from kpuc.heads.decoder import Decoder, Level, Prior
from kpuc.heads.decoding import CURVES, box_corners
from kpuc.heads.head import Centre, Size
from kpuc.heads.sources import Source, Tail
from kpuc.toolchain.ir.arrays import Floats, Ints

# A quantized model rounds its grid and its anchors to 8 bits.
_TOLERANCE = 0.015
_IN_ORDER = (0, 1, 2, 3)


class UnknownDecoding(Exception):
    """The model decodes its boxes, but by no formula of the menu."""


def own_decoding(tail: Tail, decoder: Decoder, channels: Sequence[Ints]) -> tuple[Decoder, Ints] | None:
    """The decoder with the model's formulas, and where x, y, width and height lie among the box's fields.

    `channels` has each level's box channels, as anchors × 4 × bins. None if the model does not decode.
    """
    probe = _Probe(tail, decoder, channels)
    if probe.places is None or probe.is_alike_at_every_cell():
        return None
    trial = np.random.default_rng(0).normal(size=probe.shape)
    found = probe.boxes(trial)
    powers = np.exp(trial)
    t = trial[..., 0] if probe.shape[2] == 1 else powers @ np.arange(probe.shape[2]) / powers.sum(axis=2)
    moved = {value: probe.boxes(np.full(probe.shape, value)) for value in (0.0, 1.0, 2.0)}
    for as_corners, y_first in product((False, True), repeat=2):
        reading = _Reading(decoder, as_corners, y_first, moved[0.0])
        fitted = decoder if decoder.centre == "sides" else _fitted(decoder, *map(reading, moved.values()))
        for order in [_IN_ORDER] if decoder.centre == "sides" else permutations(_IN_ORDER):
            if _agrees(fitted, t[:, order], reading(found)):
                return fitted, np.array(order)
    raise UnknownDecoding


class _Probe:
    """Candidates are in the order of level, anchor and cell."""

    def __init__(self, tail: Tail, decoder: Decoder, channels: Sequence[Ints]) -> None:
        self._tail, self._decoder, self._channels = tail, decoder, channels
        self.shape = (decoder.candidates, *channels[0].shape[1:])
        self.places = self._box_places()

    def boxes(self, t: Floats) -> Floats:
        """Four outputs for each candidate."""
        return self._outputs(t)[self.places]

    def is_alike_at_every_cell(self) -> bool:
        parts = _by_level(self._decoder, self.boxes(np.zeros(self.shape)))
        return all(np.allclose(part, part[:, :1]) for part in parts)

    def _outputs(self, t: Floats) -> Floats:
        maps: dict[Source, Floats] = {}
        levels = zip(self._tail.levels, self._channels, _by_level(self._decoder, t), strict=True)
        for sources, channels, own in levels:
            counts = [source.channels for source in sources]
            joined = np.zeros((sum(counts), own.shape[1]))
            joined[channels] = np.moveaxis(own, 1, -1)
            parts = np.split(joined.reshape(-1, *sources[0].grid), np.cumsum(counts)[:-1])
            maps |= dict(zip(sources, parts, strict=True))
        with np.errstate(all="ignore"):
            return self._tail.outputs_for([maps[source] for source in self._tail.sources])

    def _box_places(self) -> Ints | None:
        """Each trial changes the candidates that have one bit of their number set."""
        numbers = np.arange(1, self.shape[0] + 1)
        nudge = np.random.default_rng(1).uniform(0.5, 1.5, self.shape[1:])
        still = self._outputs(np.zeros(self.shape))
        owners = np.zeros(len(still), np.int64)
        for bit in range(self.shape[0].bit_length()):
            changed = self._outputs((numbers >> bit & 1)[:, None, None] * nudge)
            owners |= (np.abs(changed - still) > 1e-9).astype(np.int64) << bit
        places = np.flatnonzero(owners)
        places = places[np.argsort(owners[places], kind="stable")]
        each = len(places) // len(numbers)
        if each < 4 or not np.array_equal(owners[places], numbers.repeat(each)):
            return None
        # A cut before suppression may give the same boxes in two forms.
        return places.reshape(-1, each)[:, :4]


class _Reading:
    """One way to read a model's four numbers as centre and size in the input's pixels."""

    def __init__(self, decoder: Decoder, as_corners: bool, y_first: bool, still: Floats) -> None:
        self._as_corners, self._order = as_corners, [1, 0, 3, 2] if y_first else list(_IN_ORDER)
        self._units: Floats = np.ones((1, 4))
        size, units = np.array(decoder.input_size), []
        for level, boxes in zip(decoder.levels, _by_level(decoder, self(still)), strict=True):
            options = [np.ones(2), size, np.array(level.step)]
            middle = boxes[..., :2].mean(axis=(0, 1))
            unit = min(options, key=lambda each: np.abs(middle * each / size - 0.5).sum())
            units.append(np.tile(unit, (len(level.priors) * level.cells, 2)))
        self._units = np.concatenate(units)

    def __call__(self, numbers: Floats) -> Floats:
        boxes = numbers[:, self._order] * self._units
        return _as_centres(boxes) if self._as_corners else boxes


def _as_centres(corners: Floats) -> Floats:
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def _by_level(decoder: Decoder, rows: Floats) -> list[Floats]:
    """Each as anchors × cells × the rest."""
    parts = np.split(rows, np.cumsum([len(level.priors) * level.cells for level in decoder.levels])[:-1])
    pairs = zip(decoder.levels, parts, strict=True)
    return [part.reshape(len(level.priors), level.cells, *rows.shape[1:]) for level, part in pairs]


def _fitted(decoder: Decoder, *boxes: Floats) -> Decoder:
    """From the boxes where every t is 0, 1 and 2. `_agrees` says whether the result is any good."""
    zero, one, two = (each.mean(axis=0) for each in boxes)
    points = np.arange(3.0)

    def bend_error(name: str, columns: slice, gains: Floats) -> float:
        low, middle, high = CURVES[name](points[:, None] * gains)
        found = ((two - zero) / (one - zero))[columns]
        return float(np.nan_to_num(np.abs((high - low) / (middle - low) - found).sum(), nan=np.inf))

    with np.errstate(all="ignore"):
        gains = {name: np.log(one / zero)[2:] if name == "exp" else np.ones(2) for name in get_args(Size)}
        centre = min(get_args(Centre), key=lambda name: bend_error(name, slice(2), np.ones(2)))
        size = min(gains, key=lambda name: bend_error(name, slice(2, 4), gains[name]))
        low, high = CURVES[centre](points[:2])
        reach = (boxes[1] - boxes[0])[:, :2] / (high - low)
        numbers = np.hstack(
            [boxes[0][:, :2] - reach * low, reach, boxes[1][:, 2:] / CURVES[size](gains[size])]
        )
        levels = tuple(map(_fitted_level, decoder.levels, _by_level(decoder, np.nan_to_num(numbers))))
    across, down = _rounded(gains[size])
    return replace(decoder, levels=levels, centre=centre, size=size, size_gains=(across, down))


def _fitted_level(level: Level, numbers: Floats) -> Level:
    """`numbers` has a Prior for each anchor and cell."""
    places = np.stack(np.divmod(np.arange(level.cells), level.columns)[::-1], axis=1)
    centred = places - places.mean(axis=0)
    spread = np.square(centred).sum(axis=0)
    step = np.where(spread, (numbers[..., :2].mean(axis=0) * centred).sum(axis=0) / spread, level.step)
    priors = numbers.mean(axis=1)
    priors[:, :2] -= step * places.mean(axis=0)
    across, down = _rounded(step)
    return replace(level, step=(across, down), priors=tuple(Prior(*_rounded(prior)) for prior in priors))


def _rounded(numbers: Floats) -> list[float]:
    return [round(number, 4) + 0.0 for number in numbers.tolist()]


def _agrees(decoder: Decoder, t: Floats, found: Floats) -> bool:
    with np.errstate(all="ignore"):
        pairs = zip(decoder.levels, _by_level(decoder, t), strict=True)
        corners = [box_corners(decoder, level, own.swapaxes(1, 2)).reshape(-1, 4) for level, own in pairs]
        allowed = _TOLERANCE * (max(decoder.input_size) + np.abs(found[:, [2, 3, 2, 3]]))
        return bool((np.abs(_as_centres(np.concatenate(corners)) - found) <= allowed).all())
