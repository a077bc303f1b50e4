"""Draws a landscape, for samples that need a picture."""

import numpy as np
from PIL import Image, ImageDraw

_OVERSAMPLING = 3


def landscape(width: int, height: int, seed: int = 0) -> Image.Image:
    rng = np.random.default_rng(seed)
    w, h = width * _OVERSAMPLING, height * _OVERSAMPLING

    def near(*colour: int) -> tuple[int, ...]:
        return tuple((np.array(colour) + rng.integers(-25, 26, 3)).clip(0, 255).tolist())

    sky = np.linspace(near(70, 130, 220), near(235, 215, 190), h).astype(np.uint8)
    canvas = Image.fromarray(np.repeat(sky[:, None], w, axis=1))
    pen = ImageDraw.Draw(canvas)
    pen.circle((rng.uniform(0.1, 0.9) * w, 0.2 * h), 0.1 * h, near(255, 235, 140))
    across = np.linspace(0, 1, 60)
    for level, colour in ((0.45, (110, 120, 160)), (0.62, (60, 120, 70)), (0.8, (140, 190, 80))):
        ridge = level + np.sum([0.07 / k * np.sin(5 * k * across + rng.uniform(0, 7)) for k in (1, 2, 4)], 0)
        pen.polygon([(0, h), *zip(across * w, ridge * h, strict=True), (w, h)], near(*colour))
    for y in np.sort(rng.uniform(0.7, 0.97, 7)) * h:
        x, r = rng.uniform(0, w), 0.07 * y
        if rng.random() < 0.4:
            pen.rectangle((x - r, y - 1.5 * r, x + r, y), near(235, 225, 205))
            pen.polygon(
                [(x - 1.3 * r, y - 1.5 * r), (x, y - 2.6 * r), (x + 1.3 * r, y - 1.5 * r)], near(170, 50, 40)
            )
        else:
            pen.rectangle((x - r / 6, y - r, x + r / 6, y), near(80, 55, 35))
            pen.polygon([(x - r, y - r), (x, y - 4 * r), (x + r, y - r)], near(25, 70, 40))
    return canvas.reduce(_OVERSAMPLING)
