"""Finds the edges in a picture with a Laplacian filter that runs wholly on the KPU."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import kpuc
from kpuc import dsl
from samples.errors import run
from samples.scene import landscape

WIDTH, HEIGHT = 320, 240
LUMA = np.array([0.299, 0.587, 0.114])
LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


def edge_filter() -> dsl.Tensor:
    picture = dsl.input("picture", (1, 3, HEIGHT, WIDTH))
    # One convolution both makes the picture grey and filters it. The rest becomes its activation table.
    response = dsl.conv2d(picture, (LUMA[:, None, None] * LAPLACIAN)[None], padding=1)
    return dsl.clip(abs(response) * 4, 0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", help="by default, a drawn landscape")
    parser.add_argument("--out", type=Path, default=Path("out/laplacian"))
    arguments = parser.parse_args()
    picture = arguments.picture or landscape(WIDTH, HEIGHT)

    model = kpuc.build(edge_filter(), dataset=picture)
    model.save(arguments.out / "laplacian.kmodel")
    print(model.summary())

    (edges,) = model.run(picture)
    Image.fromarray(np.rint(edges.squeeze() * 255).clip(0, 255).astype(np.uint8)).save(
        arguments.out / "edges.png"
    )
    print(f"Wrote {arguments.out / 'edges.png'}")


if __name__ == "__main__":
    run(main)
