"""The stock firmwares, and every way in which they differ."""

from dataclasses import dataclass
from typing import Literal

Version = Literal[3, 4]

_MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Firmware:
    name: str
    title: str
    versions: tuple[Version, ...]
    budget_bytes: int
    """Heap that is likely to be free for the file and its working memory."""
    downloads_by_dma: bool
    """In v3. Such downloads pass through a heap buffer, and hang on some shapes."""
    copies_dense_weights: bool
    """v3's FULLY_CONNECTED takes a heap copy of its weights on every run."""
    applies_dense_activation: bool
    reads_every_output: bool = True


SDK = Firmware(
    name="sdk",
    title="Standalone SDK",
    versions=(3, 4),
    budget_bytes=5 * _MIB,
    downloads_by_dma=True,
    copies_dense_weights=True,
    applies_dense_activation=True,
)
MAIXPY = Firmware(
    name="maixpy",
    title="MaixPy",
    versions=(3, 4),
    budget_bytes=7 * _MIB // 4,
    downloads_by_dma=False,
    copies_dense_weights=False,
    applies_dense_activation=False,
)
MAIXPY_MINIMUM = Firmware(
    name="maixpy-minimum",
    title="MaixPy minimum",
    versions=(3,),
    budget_bytes=3 * _MIB,
    downloads_by_dma=False,
    copies_dense_weights=False,
    applies_dense_activation=False,
)
CANMV = Firmware(
    name="canmv",
    title="CanMV",
    versions=(3, 4),
    budget_bytes=3 * _MIB // 2,
    downloads_by_dma=True,
    copies_dense_weights=True,
    applies_dense_activation=True,
    reads_every_output=False,
)
FIRMWARES = {firmware.name: firmware for firmware in (SDK, MAIXPY, MAIXPY_MINIMUM, CANMV)}
