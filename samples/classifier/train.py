"""Trains the shape classifier with PyTorch, and writes model.onnx, labels.txt and pictures/.

python -m samples.classifier.train --out out/trained
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from samples.classifier.shapes import CLASSES, SIZE, draw, write_pictures

_BATCH = 64
_PICTURES_OF_EACH_CLASS = 8


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(channels, channels), nn.ReLU(), convolution(channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.branch(x))


def network() -> nn.Module:
    return nn.Sequential(
        *(convolution(3, 16), nn.ReLU(), nn.MaxPool2d(2)),
        *(convolution(16, 24, stride=2), nn.ReLU(), Residual(24)),
        *(convolution(24, 48, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, len(CLASSES))),
    )


def batch(count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    labels = rng.integers(len(CLASSES), size=count)
    pixels = np.stack([np.asarray(draw(CLASSES[label], rng)) for label in labels])
    # Dividing by 255 is what kpuc assumes when --mean and --std are left out.
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels)


def train(steps: int, rng: np.random.Generator) -> nn.Module:
    model = network()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        pictures, labels = batch(_BATCH, rng)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(pictures), labels, label_smoothing=0.02).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/trained"))
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    out = arguments.out
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = train(arguments.steps, rng)
    pictures, labels = batch(1000, rng)
    print(f"Top-1 on 1,000 new pictures: {(model(pictures).argmax(1) == labels).float().mean():.1%}")
    write_pictures(out / "pictures", _PICTURES_OF_EACH_CLASS, rng)
    (out / "labels.txt").write_text("\n".join(CLASSES) + "\n", encoding="utf-8")
    torch.onnx.export(
        nn.Sequential(model, nn.Softmax(1)).eval(),
        (torch.zeros(1, 3, SIZE, SIZE),),
        out / "model.onnx",
        input_names=["picture"],
        output_names=["scores"],
        dynamo=False,  # The newer exporter would store this computer's paths in the file.
    )


if __name__ == "__main__":
    main()
