"""Builds the shape classifier, classifies a picture, checks the file, and packages it for flashing."""

import argparse
from pathlib import Path

import kpuc
from samples.errors import run

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", default=HERE / "pictures/star/0.png")
    parser.add_argument("--trained", type=Path, default=HERE, help="a folder that train.py wrote")
    parser.add_argument("--out", type=Path, default=Path("out/classifier"))
    arguments = parser.parse_args()
    onnx_file, pictures = arguments.trained / "model.onnx", arguments.trained / "pictures"

    model = kpuc.build(onnx_file, dataset=pictures)
    model.save(arguments.out / "shapes.kmodel")
    print(model.summary())

    scores = model.run(arguments.picture)[0].ravel()
    names = (arguments.trained / "labels.txt").read_text(encoding="utf-8").split()
    print(f"{arguments.picture.name} shows a {names[scores.argmax()]} ({scores.max():.0%}).")

    accuracy = model.validate(against=onnx_file, dataset=pictures).accuracy
    assert accuracy is not None
    print(f"On the calibration pictures, {accuracy.agreement:.0%} of the answers equal the float model's.")

    package = kpuc.package([arguments.out / "shapes.kmodel"], arguments.out / "flash", firmware="maixpy")
    print(f"To flash it, run this in {arguments.out / 'flash'}:\n    {package.flash_command}")


if __name__ == "__main__":
    run(main)
