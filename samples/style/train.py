"""Trains a small style network with PyTorch to draw in ink and warm washes, and writes model.onnx.

python -m samples.style.train --out out/trained
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor, nn

from samples.scene import landscape

_SIZE = 64
_BATCH = 8
_CHANNELS = 16


def in_style(picture: Image.Image) -> Image.Image:
    """What the network learns to imitate."""
    grey = ImageOps.autocontrast(picture.convert("L"))
    wash = np.asarray(ImageOps.colorize(grey, "#2b1b5a", "#fff3c4", mid="#e8663d"))
    high, low = (
        np.asarray(picture.filter(f(3)), float) for f in (ImageFilter.MaxFilter, ImageFilter.MinFilter)
    )
    ink = ((high - low).max(2, keepdims=True) / 70 - 0.15).clip(0, 0.85)
    return Image.fromarray((wash * (1 - ink)).astype(np.uint8))


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, padding_mode="reflect"), nn.ReLU())


class StyleNetwork(nn.Module):
    """Takes and gives RGB on the 0-255 scale, as the usual fast neural style models do."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = block(3, _CHANNELS)
        self.context = nn.Sequential(
            block(_CHANNELS, _CHANNELS, stride=2),
            nn.InstanceNorm2d(_CHANNELS, affine=True),
            block(_CHANNELS, _CHANNELS),
            nn.Upsample(scale_factor=2),
        )
        self.paint = nn.Sequential(block(_CHANNELS, _CHANNELS), nn.Conv2d(_CHANNELS, 3, 1), nn.Sigmoid())

    def forward(self, pixels: Tensor) -> Tensor:
        detail = self.detail(pixels / 64 - 2)
        return self.paint(detail + self.context(detail)) * 255


def as_tensor(pictures: list[Image.Image]) -> Tensor:
    return torch.from_numpy(np.array(pictures, np.float32)).permute(0, 3, 1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/trained"))
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model = StyleNetwork()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=arguments.steps)
    for step in range(arguments.steps):
        pictures = [landscape(_SIZE, _SIZE, seed=1 + step * _BATCH + index) for index in range(_BATCH)]
        optimiser.zero_grad()
        nn.functional.l1_loss(model(as_tensor(pictures)), as_tensor(list(map(in_style, pictures)))).backward()
        optimiser.step()
        schedule.step()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        arguments.out / "model.onnx",
        input_names=["picture"],
        output_names=["styled"],
        dynamo=False,  # The newer exporter would store this computer's paths in the file.
    )


if __name__ == "__main__":
    main()
