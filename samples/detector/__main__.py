"""Builds the shape detector, draws its boxes on a picture, measures it, and packages it for flashing."""

import argparse
from pathlib import Path

import kpuc
from samples.classifier.shapes import CLASSES
from samples.detector.scenes import write_scenes
from samples.errors import run

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", help="by default, a drawn one")
    parser.add_argument("--trained", type=Path, default=HERE, help="a folder that train.py wrote")
    parser.add_argument("--out", type=Path, default=Path("out/detector"))
    arguments = parser.parse_args()
    out, onnx_file = arguments.out, arguments.trained / "model.onnx"
    write_scenes(out / "calibration", 24, seed=1)
    write_scenes(out / "test", 40, seed=2)

    model = kpuc.build(onnx_file, dataset=out / "calibration", head="auto", labels=CLASSES, firmware="maixpy")
    model.save(out / "shapes.kmodel")
    print(model.summary())

    picture = arguments.picture or out / "test/36.jpg"
    (result,) = model.predict(picture)
    for box in result.boxes or ():
        print(f"{box.label} ({box.score:.0%}) at", *(round(side) for side in box.corners))
    result.draw(picture).save(out / "boxes.png")
    print(f"Wrote {out / 'boxes.png'}")

    accuracy = model.validate(against=onnx_file, dataset=out / "test", labels=out / "test").accuracy
    assert accuracy is not None
    print(f"On 40 new pictures, mAP50 is {accuracy.map50:.1%}, and {accuracy.float_map50:.1%} in float.")

    package = kpuc.package([out / "shapes.kmodel"], out / "flash", firmware="maixpy")
    print(f"To flash it, run this in {out / 'flash'}:\n    {package.flash_command}")


if __name__ == "__main__":
    run(main)
