"""Computes the mean squared error of two pictures, with pixels on the 0-1 scale."""

import argparse
from pathlib import Path

from PIL import ImageFilter

import kpuc
from kpuc import dsl
from samples.errors import run
from samples.scene import landscape

SIZE = 64


def mean_squared_error() -> dsl.Tensor:
    a, b = (dsl.input(name, (1, 3, SIZE, SIZE)) for name in ("a", "b"))
    return ((a - b) ** 2).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pictures", type=Path, nargs="*", help="two; by default a landscape, sharp and blurred"
    )
    parser.add_argument("--out", type=Path, default=Path("out/mse"))
    arguments = parser.parse_args()
    if len(arguments.pictures) not in (0, 2):
        parser.error("give two pictures, or none")
    sharp = landscape(SIZE, SIZE)
    pair = arguments.pictures or [sharp, sharp.filter(ImageFilter.GaussianBlur(2))]

    # Calibration fixes the range of differences. For a board, use pairs like those that it will meet.
    quantized = kpuc.build(mean_squared_error(), dataset=pair)
    quantized.save(arguments.out / "mse.kmodel")
    print(quantized.summary())

    exact = kpuc.build(mean_squared_error(), float=True)
    print(f"MSE in 8 bits: {quantized.run(pair)[0].item():.6f}")
    print(f"MSE in float:  {exact.run(pair)[0].item():.6f}")


if __name__ == "__main__":
    run(main)
