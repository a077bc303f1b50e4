"""What a file may do that none of 65 public kmodels does. None of it is known to fail, or to work.

This one table drives the compiler's choices, the reports, the probe and the docs.
"""

from collections.abc import Iterable
from enum import Enum
from typing import Literal

from kpuc.toolchain.chip import PoolType

Risk = Literal["high", "medium", "low"]


class Pattern(Enum):
    """The riskiest first. The chip can tell descriptors and transfers apart, but not tensors."""

    risk: Risk

    def __new__(cls, phrase: str, risk: Risk) -> "Pattern":
        member = object.__new__(cls)
        member._value_, member.risk = phrase, risk
        return member

    MEAN_POOL = "pools by the mean", "high"
    ODD_DOWNLOAD = "downloads by DMA a depthwise layer, a map over 32 wide, or an unusual size", "high"
    MANY_DOWNLOADS = "has more than four DMA downloads", "high"
    UNALIGNED_LOADS = "loads weights in parts that are no multiple of 8 bytes", "high"
    POOLED_DOWNLOAD = "downloads by DMA a layer with another pool than the 2×2 maximum", "medium"
    LARGE_DOWNLOAD = "downloads by DMA a map over 20 wide or 15 high", "medium"
    SINGLE_DEPTHWISE = "has a depthwise layer of one channel", "medium"
    PARTIAL_DEPTHWISE = "has a depthwise layer whose last group is not full", "medium"
    UNEVEN_LOADS = (
        "loads a 1×1 layer in parts, with inputs in no multiple of 8 or a last part of one",
        "medium",
    )
    PARTIAL_PAIR = "has a 1×1 layer on an odd number of channels that share lines in pairs", "medium"
    WIDE_SLIDING_POOL = "takes a maximum at stride 1 over an odd width, or one over 16", "medium"
    ODD_HEIGHT = "strides over an odd height", "medium"
    WIDE_WEIGHTS = "uses 16-bit weights", "medium"
    FLAT_VIEW = "reads a tensor with another number of lines in a row", "low"
    MERGED_VIEW = "reads the channels that share a line as one, slack and all", "low"
    HALF_LINES = "reads a wide map as a narrower one, with more channels", "low"
    TALL_VIEW = "reads a tensor at another height, with groups of channels as rows", "low"
    OTHER_INPUT_SHAPE = "declares its input as more channels of fewer rows", "low"
    OTHER_WIDTH = "reads a tensor at another width with the same line layout", "low"
    SHARED_TENSOR = "writes one tensor from several layers", "low"
    ROW_RANGE = "reads a tensor from a later row, or only some of its rows", "low"
    NEIGHBOURS = "reads neighbouring tensors as one input", "low"
    CHANNEL_RANGE = "reads some of a tensor's channels", "low"
    CONSTANT_SEGMENT = "starts an activation table with a constant other than 0", "low"
    PARKED_AT_LIMIT = "parks unused activation segments at the very largest start", "low"
    FINE_SHIFT = "has activation shifts above 20", "low"
    MANY_LAYERS = "has more than 52 KPU layers", "low"


ALL_PATTERNS = frozenset(Pattern)
SHEET_VIEWS = frozenset(
    (Pattern.FLAT_VIEW, Pattern.MERGED_VIEW, Pattern.HALF_LINES, Pattern.TALL_VIEW, Pattern.OTHER_INPUT_SHAPE)
)
PLAIN_VIEWS = frozenset(
    (Pattern.OTHER_WIDTH, Pattern.SHARED_TENSOR, Pattern.ROW_RANGE, Pattern.NEIGHBOURS, Pattern.CHANNEL_RANGE)
)
NEVER_EMITTED = frozenset(
    (
        *(Pattern.MEAN_POOL, Pattern.UNALIGNED_LOADS, Pattern.SINGLE_DEPTHWISE, Pattern.PARTIAL_DEPTHWISE),
        *(Pattern.UNEVEN_LOADS, Pattern.PARTIAL_PAIR, Pattern.PARKED_AT_LIMIT),
    )
)
"""Avoiding these is cheap. Older releases and other compilers have them."""
USUAL_PATTERNS = ALL_PATTERNS - NEVER_EMITTED - {Pattern.ODD_DOWNLOAD}
"""What a build may use unless it is told otherwise."""

# The most that public files have.
MOST_DMA_DOWNLOADS = 4
MOST_DMA_ROWS, MOST_DMA_COLUMNS = 15, 20
MOST_DMA_BYTES = 107_520
MOST_SLIDING_COLUMNS = 16
MOST_KPU_LAYERS = 52
USUAL_SHIFT = 20


def by_risk(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    found = set(patterns)
    return tuple(pattern for pattern in Pattern if pattern in found)


def without(patterns: frozenset[Pattern], avoided: frozenset[Pattern]) -> frozenset[Pattern]:
    """Views go by the family, because one kind leads to another: a later row ends in the next tensor."""
    if avoided & PLAIN_VIEWS:
        avoided |= PLAIN_VIEWS | SHEET_VIEWS
    return patterns - avoided - (SHEET_VIEWS if avoided & SHEET_VIEWS else frozenset())


def is_wide_for_sliding(columns: int) -> bool:
    return columns > MOST_SLIDING_COLUMNS or columns % 2 == 1


def is_unusual_download_pool(pool: PoolType) -> bool:
    """Sipeed's MNIST model downloads a layer with a 2×2 maximum."""
    return pool not in (PoolType.NONE, PoolType.MAX_2)


def is_large_download(rows: int, columns: int) -> bool:
    return rows > MOST_DMA_ROWS or columns > MOST_DMA_COLUMNS
