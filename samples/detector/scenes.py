"""Draws the detector's data: a few coloured shapes on a patchy background, with their boxes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from samples.classifier.shapes import CLASSES, outline

WIDTH, HEIGHT = 160, 128
"""Of the model's input."""
Label = tuple[int, float, float, float, float]
"""As YOLO has it: the class, then the centre and the size as shares of the picture."""

_ZOOM = 3
_MOST_SHAPES = 6


def draw(rng: np.random.Generator) -> tuple[Image.Image, list[Label]]:
    size = np.array([WIDTH, HEIGHT]) * _ZOOM
    background = rng.integers(0, 256, 3)
    patches = (background + rng.normal(0, 16, (4, 5, 3))).clip(0, 255).astype(np.uint8)
    canvas = Image.fromarray(patches).resize((WIDTH * _ZOOM, HEIGHT * _ZOOM), Image.Resampling.BILINEAR)
    labels: list[Label] = []
    placed: list[tuple[complex, float]] = []
    for _ in range(_MOST_SHAPES):
        radius, kind = rng.uniform(11, 27) * _ZOOM, int(rng.integers(len(CLASSES)))
        centre = complex(*rng.uniform(radius, size - radius))
        if any(abs(centre - other) < radius + reach for other, reach in placed):
            continue
        placed.append((centre, radius))
        corners = np.array(outline(CLASSES[kind])) * np.exp(2j * np.pi * rng.random()) * radius + centre
        points = np.stack([corners.real, corners.imag], axis=1)
        ink = (background + rng.integers(70, 187, 3)) % 256
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=tuple(ink.tolist()))
        low, high = points.min(axis=0) / size, points.max(axis=0) / size
        (x, y), (width, height) = (low + high) / 2, high - low
        labels.append((kind, x, y, width, height))
    return canvas, labels


def write_scenes(folder: Path, count: int, seed: int) -> None:
    """Each picture has its labels beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for index in range(count):
        picture, labels = draw(rng)
        picture.save(folder / f"{index}.jpg", quality=92)
        lines = ("{} {:.4f} {:.4f} {:.4f} {:.4f}\n".format(*label) for label in labels)
        (folder / f"{index}.txt").write_text("".join(lines), encoding="utf-8")
