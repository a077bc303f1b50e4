"""Draws the classifier's data: one coloured shape on a noisy background."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("circle", "cross", "square", "star", "triangle")
SIZE = 32

_OVERSAMPLING = 4


def draw(kind: str, rng: np.random.Generator) -> Image.Image:
    side = SIZE * _OVERSAMPLING
    background = rng.integers(0, 256, 3)
    ink = (background + rng.integers(70, 187, 3)) % 256
    patches = (background + rng.normal(0, 14, (3, 3, 3))).clip(0, 255).astype(np.uint8)
    canvas = Image.fromarray(patches).resize((side, side), Image.Resampling.BILINEAR)
    turn = np.exp(1j * rng.uniform(0, 2 * np.pi))
    centre = complex(*rng.uniform(0.42, 0.58, 2))
    corners = (np.array(outline(kind)) * turn * rng.uniform(0.27, 0.42) + centre) * side
    ImageDraw.Draw(canvas).polygon([(z.real, z.imag) for z in corners], fill=tuple(ink.tolist()))
    pixels = np.asarray(canvas.reduce(_OVERSAMPLING)) + rng.normal(0, 4, (SIZE, SIZE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_pictures(folder: Path, each: int, rng: np.random.Generator) -> None:
    for kind in CLASSES:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for index in range(each):
            draw(kind, rng).save(folder / kind / f"{index}.png")


def outline(kind: str) -> list[complex]:
    """Corners within the unit circle."""
    if kind == "cross":
        return [corner * 1j**arm for arm in range(4) for corner in (1 - 0.25j, 1 + 0.25j, 0.25 + 0.25j)]
    radii = {"circle": [0.85] * 48, "square": [1.0] * 4, "star": [1.0, 0.45] * 5, "triangle": [1.0] * 3}[kind]
    return [radius * np.exp(2j * np.pi * index / len(radii)) for index, radius in enumerate(radii)]
