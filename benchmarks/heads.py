"""Detectors with their heads: accuracy, estimated time, and MicroPython's time to decode a frame.

python -m benchmarks.heads accuracy|decoding [MODEL...]
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import kpuc
from benchmarks.corpus import CorpusModel, corpus_models, more_models
from kpuc.packaging.python_heads import box_decoder

_HEAD_FILES = Path(__file__).parents[1] / "docs/heads"
HEADS: dict[str, dict[str, Any]] = {
    "yolox_nano_224": {"head": "auto"},
    "yolov8n_192_int8": {"head": "auto"},
    "st_yolo_lc_192": {
        "head": "yolov2",
        "anchors": "0.076,0.259,0.163,0.414,0.235,0.703,0.427,0.716,0.748,0.857",
    },
    "fastestdet": {"head": _HEAD_FILES / "fastestdet.toml"},
    "ultraface_slim_320": {"head": "auto"},
    "yunet_320": {"head": _HEAD_FILES / "yunet.toml"},
}
_TIMED = ("yolox_nano_224", "yolov8n_192_int8", "st_yolo_lc_192", "ultraface_slim_320")
_OF_FACES = ("ultraface_slim_320", "yunet_320")
_FRAMES, _DECODINGS, _LOOPS = 64, 30, 3

# A slice of bytes or of a tuple stands in for a slice of MaixPy's fmap, or of CanMV's list.
_TIMING = """
def plain_loop(values):
    high = 0
    for at in range(len(values)):
        if values[at] > 200:
            high += 1
    return high

decodings, loops = map(int, sys.argv[1:])
whole = bytes(PLAIN_VALUES)
for frame in range(FRAMES):
    outputs = [open("%d_%d.bin" % (frame, n), "rb").read() for n in range(OUTPUTS)]
    if FLOATS:
        outputs = [struct.unpack("<%df" % (len(data) // 4), data) for data in outputs]
    for _ in range(decodings):
        decode(outputs)
    for _ in range(loops):
        plain_loop(whole)
    print(len(decode(outputs)))
"""


def built(model: CorpusModel, firmware: str = "sdk", **options: Any) -> kpuc.Model:
    options = model.options | {"dataset": model.folder / "detection/calibration"} | options
    return kpuc.build(model.path, firmware=firmware, **HEADS[model.name], **options)


def measured(model: CorpusModel, kmodel: kpuc.Model) -> kpuc.Accuracy:
    data = model.folder / "detection"
    labels = None if model.name in _OF_FACES else data / "labels"
    accuracy = kmodel.validate(against=model.path, dataset=data / "evaluation", labels=labels).accuracy
    assert accuracy is not None
    return accuracy


def accuracy_row(model: CorpusModel) -> list[str]:
    accuracy = measured(model, kmodel := built(model))
    scores = (
        "" if share is None else f"{100 * share:.1f}" for share in (accuracy.float_map50, accuracy.map50)
    )
    survivors = f"{accuracy.box_agreement:.1%} of {accuracy.float_boxes}"
    return [*scores, survivors, str(accuracy.new_boxes), f"{kmodel.estimated_ms:.1f}"]


def decoding_row(model: CorpusModel, firmware: str) -> list[str]:
    kmodel = built(model, firmware, ram="unlimited")
    assert kmodel.sidecar is not None and kmodel.sidecar.head is not None
    decoder = kmodel.sidecar.head.decoder
    outputs = kmodel.run(sorted((model.folder / "detection/evaluation").iterdir())[:_FRAMES])
    values = decoder.candidates * (4 + ("objectness" in decoder.levels[0].planes) + decoder.classes)
    constants = {
        **{"THRESHOLD": decoder.threshold, "IOU": decoder.iou, "INPUT_SHAPE": kmodel.inputs[0].shape},
        **{"FRAMES": _FRAMES, "OUTPUTS": len(outputs), "FLOATS": outputs[0].dtype != np.uint8},
        "PLAIN_VALUES": values,
    }
    lines = ["import math, struct, sys", *(f"{name} = {value}" for name, value in constants.items())]
    with TemporaryDirectory() as folder:
        for number, output in enumerate(outputs):
            for frame, array in enumerate(output):
                array.tofile(Path(folder, f"{frame}_{number}.bin"))
        Path(folder, "timing.py").write_text(
            "\n".join([*lines, box_decoder(decoder), _TIMING]), encoding="ascii"
        )
        runs = ((0, 0), (_DECODINGS, 0), (0, _LOOPS))
        (idle, boxes), (decoding, _), (looping, _) = (min(_timed(folder, *x) for _ in range(3)) for x in runs)
    ours, plain = (
        (seconds - idle) * 1e6 / _FRAMES / n for seconds, n in ((decoding, _DECODINGS), (looping, _LOOPS))
    )
    return [firmware, f"{values:,}", f"{boxes:.1f}", f"{ours:,.0f}", f"{plain:,.0f}", f"{plain / ours:.0f}×"]


def _timed(folder: str, decodings: int, loops: int) -> tuple[float, float]:
    """The interpreter's CPU time in seconds, and the boxes of a mean frame."""
    command = [os.environ.get("KPUC_MICROPYTHON", "micropython"), "timing.py", str(decodings), str(loops)]
    before = os.times()
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, float(np.mean([int(line) for line in printed.split()]))


def main(part: str = "accuracy", *names: str) -> None:
    models = corpus_models() | more_models()
    headings = ["Model", "mAP50 in float", "simulated", "Float's boxes that survive", "New", "Estimated ms"]
    if part == "decoding":
        headings = [
            "Model",
            "Built for",
            "Values",
            "Boxes",
            "Decoding, µs",
            "Plain loop, µs",
            "Ratio",
        ]
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for name in names or (_TIMED if part == "decoding" else HEADS):
        if part == "decoding":
            firmwares = ["maixpy"] + ["canmv"] * ("anchors" not in HEADS[name])
            rows = [decoding_row(models[name], firmware) for firmware in firmwares]
        else:
            rows = [accuracy_row(models[name])]
        for row in rows:
            print("| " + " | ".join([f"`{name}`", *row]) + " |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
