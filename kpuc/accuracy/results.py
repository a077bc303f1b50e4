"""What a comparison with the float model finds."""

from dataclasses import asdict, dataclass, replace
from typing import Any

LOW_SQNR_DB = 15.0
"""Below this, a classifier's answers start to change."""


@dataclass(frozen=True, kw_only=True)
class PartAccuracy:
    name: str
    """Where it lies in its output, as in "[:, 4:84]"."""
    sqnr_db: float
    """Pooled over the samples."""
    median_db: float
    """The median sample's."""
    cosine: float


@dataclass(frozen=True, kw_only=True)
class OutputAccuracy(PartAccuracy):
    """The figures are those of the whole output."""

    parts: tuple[PartAccuracy, ...] = ()
    """Where it joins unlike things, such as boxes and scores."""

    @property
    def worst(self) -> PartAccuracy:
        """The worst part, named after the output too, or else the whole."""
        named = (
            replace(part, name=f"{self.name}{' ' * (part.name[0] != '[')}{part.name}") for part in self.parts
        )
        return min((*named, self), key=lambda each: each.sqnr_db)


@dataclass(frozen=True, kw_only=True)
class LayerAccuracy:
    name: str
    """The ONNX tensor."""
    nodes: tuple[str, ...]
    index: int
    """The first layer of the kmodel that writes it."""
    added_db: float
    """SQNR against float arithmetic on the same, already quantized, operands.

    What it does to undo their error is not counted.
    """
    so_far_db: float
    """SQNR against the float model."""
    share: float
    """Of the outputs' squared error. The shares sum to 1. A layer that undoes error has a negative one."""
    advice: str


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    samples: int
    outputs: tuple[OutputAccuracy, ...] = ()
    agreement: float | None = None
    """For a classifier: the share of top-1 answers that equal the float model's."""
    top1: float | None = None
    float_top1: float | None = None
    layers: tuple[LayerAccuracy, ...] = ()
    box_agreement: float | None = None
    """The share of the float model's boxes that survive. There are `float_boxes`, and `new_boxes` more."""
    float_boxes: int | None = None
    new_boxes: int | None = None
    map50: float | None = None
    float_map50: float | None = None
    mask_iou: float | None = None
    """The overlap with the float model's mask, as a mean over the classes."""
    advice: str = ""
    """For the build as a whole."""

    @property
    def sqnr_db(self) -> float | None:
        """Of the worst part of any output."""
        return self.worst.sqnr_db if self.worst else None

    @property
    def worst(self) -> PartAccuracy | None:
        return min((output.worst for output in self.outputs), key=lambda part: part.sqnr_db, default=None)

    def worst_layers(self, count: int = 3) -> list[LayerAccuracy]:
        return sorted(self.layers, key=lambda layer: -layer.share)[:count]

    def to_json(self) -> dict[str, Any]:
        return {
            "sqnr_db": self.sqnr_db,
            "median_db": self.worst.median_db if self.worst else None,
            **asdict(self),
        }
