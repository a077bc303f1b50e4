"""Where a file's bytes go."""

from dataclasses import dataclass

from kpuc.emitters.kmodel.model import KpuConv
from kpuc.reports.inspection import Inspection
from kpuc.reports.text import size_text

_WELL_OVER_SHARE, _WELL_OVER_BYTES = 1.25, 32 << 10


@dataclass(frozen=True)
class FileParts:
    """In bytes. They add up to the file."""

    weights: int
    added_weights: int
    """Of the KPU layers that copy, add and pool, and the zeros where a layer skips channels or taps."""
    kpu_tables: int
    """Each KPU layer's registers, batch norms and activation, and the padding between them."""
    rest: int
    """The header, the CPU's layers and their constants."""

    @property
    def well_over_weights(self) -> bool:
        extra = self.added_weights + self.kpu_tables + self.rest
        return extra > max((_WELL_OVER_SHARE - 1) * self.weights, _WELL_OVER_BYTES)

    def __str__(self) -> str:
        parts = {
            "the model's weights": self.weights,
            "weights added to keep work on the KPU (zeros, copies and sums)": self.added_weights,
            "the KPU layers' tables": self.kpu_tables,
            "CPU layers and constants": self.rest,
        }
        return "; ".join(f"{size_text(size)} for {what}" for what, size in parts.items() if size)


def file_parts(inspection: Inspection, weight_bytes: int) -> FileParts:
    """`weight_bytes` are the model's own. Those that the KPU's layers do not hold are the CPU's."""
    layers = [(each.step.layer, each.file_bytes) for each in inspection.layers]
    on_kpu = [(layer.kpu.weights.nbytes, size) for layer, size in layers if isinstance(layer, KpuConv)]
    kpu_weights, kpu_bodies = sum(weights for weights, _ in on_kpu), sum(size for _, size in on_kpu)
    elsewhere = inspection.file_bytes - kpu_bodies
    cpu_weights = min(max(weight_bytes - kpu_weights, 0), elsewhere)
    return FileParts(
        weights=min(weight_bytes, kpu_weights) + cpu_weights,
        added_weights=max(kpu_weights - weight_bytes, 0),
        kpu_tables=kpu_bodies - kpu_weights,
        rest=elsewhere - cpu_weights,
    )
