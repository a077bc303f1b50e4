"""Why a layer adds much error, and what would mend it."""

import numpy as np

from kpuc.toolchain.ir.arrays import Array
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Curve

CLIPPED = "These samples go past the range that calibration saw. Add samples like them to --dataset."
UNEXPLAINED = "That is far more than 8 bits add. Check that the kmodel was built from this model."
_OUTLIER_PEAK = 25.0
_UNEVEN_CHANNELS = 16.0


def training_advice(layer: Layer, exact: Array) -> str:
    """From one sample's float values; "" if they show no cause."""
    sizes = np.abs(np.nan_to_num(exact[0].astype(np.float64), posinf=0, neginf=0))
    if sizes.ndim != 4 or not sizes.any():
        return ""
    if sizes.max() > _OUTLIER_PEAK * np.sqrt(np.mean(sizes**2)):
        return "A few values are far above the rest. Bound them in training, for example with ReLU6."
    if isinstance(layer, Curve) and layer.function.clamp_bounds() is None:
        return "Its activation is a 16-piece table with one scale. ReLU or ReLU6 lose less."
    peaks = sizes.max(axis=(0, 2, 3))
    if peaks.max() > _UNEVEN_CHANNELS * np.median(peaks[peaks > 0]):
        return "Its channels differ widely in range. Train with batch norm and weight decay here."
    return ""
