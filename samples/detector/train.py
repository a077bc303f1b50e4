"""Trains the shape detector with PyTorch, and writes model.onnx, which decodes its boxes as YOLOX does.

python -m samples.detector.train --out out/trained
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from samples.classifier.shapes import CLASSES
from samples.detector.scenes import HEIGHT, WIDTH, draw

_STRIDE = 16
_ROWS, _COLUMNS = HEIGHT // _STRIDE, WIDTH // _STRIDE
_BATCH, _SCENES = 16, 4000
# Cells this near to a shape's centre also find it, and suppression keeps the best.
_NEAR_CELLS = 0.75
_CHANNELS_AND_STRIDES = ((8, 2), (16, 2), (24, 2), (32, 1), (40, 2), (40, 1), (40, 1))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body, width = nn.Sequential(), 3
        for channels, stride in _CHANNELS_AND_STRIDES:
            convolution = nn.Conv2d(width, channels, 3, stride, 1, bias=False)
            self.body.append(nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU()))
            width = channels
        self.ends = nn.ModuleList(nn.Conv2d(width, channels, 1) for channels in (4, 1, len(CLASSES)))
        cells = torch.cartesian_prod(torch.arange(_ROWS), torch.arange(_COLUMNS)).flip(1)
        self.cells = cells.float()

    def raw(self, pictures: Tensor) -> Tensor:
        """A row for each cell: its box, its objectness and its classes."""
        features = self.body(pictures)
        return torch.cat([end(features) for end in self.ends], 1).flatten(2).transpose(1, 2)

    def forward(self, pictures: Tensor) -> Tensor:
        rows = self.raw(pictures)
        centres, sizes = (rows[..., :2] + self.cells) * _STRIDE, rows[..., 2:4].exp() * _STRIDE
        return torch.cat([centres, sizes, rows[..., 4:].sigmoid()], 2)


def example(cells: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A picture, and the rows that are wanted for it."""
    picture, labels = draw(rng)
    wanted = torch.zeros(len(cells), 5 + len(CLASSES))
    for kind, *box in labels:
        centre, size = torch.tensor(box).float().reshape(2, 2) * torch.tensor([_COLUMNS, _ROWS])
        near = (cells + 0.5 - centre).norm(dim=1) < _NEAR_CELLS
        wanted[near, :2], wanted[near, 2:4] = centre - cells[near], size.log()
        wanted[near, 4] = wanted[near, 5 + kind] = 1
    pixels = np.array(picture.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels).permute(2, 0, 1), wanted


def loss(rows: Tensor, wanted: Tensor) -> Tensor:
    found, entropy = wanted[..., 4] > 0, functional.binary_cross_entropy_with_logits
    boxes = functional.l1_loss(rows[found][:, :4], wanted[found][:, :4])
    return (
        2 * boxes
        + 5 * entropy(rows[..., 4], wanted[..., 4])
        + 4 * entropy(rows[found][:, 5:], wanted[found][:, 5:])
    )


def train(steps: int) -> nn.Module:
    model, rng = Detector(), np.random.default_rng(0)
    scenes = [example(model.cells, rng) for _ in range(min(_SCENES, steps * _BATCH))]
    pictures, wanted = map(torch.stack, zip(*scenes, strict=True))
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(pictures), (_BATCH,))
        # Dividing by 255 is what kpuc assumes when --mean and --std are left out.
        recoloured = (pictures[batch][:, torch.randperm(3)] / 255 - torch.randint(2, (_BATCH, 3, 1, 1))).abs()
        optimiser.zero_grad()
        loss(model.raw(recoloured + 0.02 * torch.randn_like(recoloured)), wanted[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/trained"))
    parser.add_argument("--steps", type=int, default=2500)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.onnx.export(
        train(arguments.steps),
        (torch.zeros(1, 3, HEIGHT, WIDTH),),
        arguments.out / "model.onnx",
        input_names=["picture"],
        output_names=["boxes"],
        dynamo=False,  # The newer exporter would store this computer's paths in the file.
    )


if __name__ == "__main__":
    main()
