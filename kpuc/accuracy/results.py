"""What a comparison with the float model finds."""

from dataclasses import asdict, dataclass
from typing import Any

LOW_SQNR_DB = 15.0
"""Below this, a classifier's answers start to change."""


@dataclass(frozen=True, kw_only=True)
class OutputAccuracy:
    name: str
    sqnr_db: float
    cosine: float


@dataclass(frozen=True, kw_only=True)
class LayerAccuracy:
    name: str
    """The ONNX tensor."""
    nodes: tuple[str, ...]
    index: int
    """The first layer of the kmodel that writes it."""
    added_db: float
    """SQNR against float arithmetic on the same, already quantized, operands."""
    so_far_db: float
    """SQNR against the float model."""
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

    @property
    def sqnr_db(self) -> float | None:
        """Of the worst output."""
        return min((output.sqnr_db for output in self.outputs), default=None)

    def worst_layers(self, count: int = 3) -> list[LayerAccuracy]:
        return sorted(self.layers, key=lambda layer: layer.added_db)[:count]

    def to_json(self) -> dict[str, Any]:
        return {"sqnr_db": self.sqnr_db, **asdict(self)}
