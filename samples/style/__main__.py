"""Restyles a picture on the GPU backend, with our small network or any that takes and gives 0-255 RGB."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import kpuc
from samples.errors import run
from samples.scene import landscape


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", help="by default, a drawn landscape")
    parser.add_argument("--model", type=Path, default=Path(__file__).with_name("model.onnx"))
    parser.add_argument("--backend", choices=["metal", "cpu"], default="metal")
    parser.add_argument("--out", type=Path, default=Path("out/style"))
    arguments = parser.parse_args()

    # A float build with no memory limit is for this computer, not for the board.
    model = kpuc.build(arguments.model, float=True, ram="unlimited", mean=0, std=1)
    (styled,) = model.run(arguments.picture or landscape(224, 224), backend=arguments.backend)

    planes = np.rint(styled.squeeze()).clip(0, 255).astype(np.uint8)
    arguments.out.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.moveaxis(planes, 0, -1) if len(planes) == 3 else planes).save(
        arguments.out / "styled.png"
    )
    print(f"Wrote {arguments.out / 'styled.png'}")


if __name__ == "__main__":
    run(main)
