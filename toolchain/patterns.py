"""What a file may do that no shipped vendor file does."""

from enum import Enum


class Pattern(Enum):
    NEIGHBOURS = "reads neighbouring tensors as one input"
    CHANNEL_RANGE = "reads some of a tensor's channels"
    ROW_RANGE = "reads a tensor from a later row, or only some of its rows"
    OTHER_WIDTH = "reads a tensor at another width with the same line layout"
    HALF_LINES = "reads a wide map as a narrower one, with more channels"
    MERGED_VIEW = "reads the channels that share a line as one, slack and all"
    TALL_VIEW = "reads a tensor at another height, with groups of channels as rows"
    FLAT_VIEW = "reads a tensor with another number of lines in a row"
    OTHER_INPUT_SHAPE = "declares its input as more channels of fewer rows"
    SHARED_TENSOR = "writes one tensor from several layers"
    MEAN_POOL = "pools by the mean"
    ODD_HEIGHT = "strides over an odd height"
    WIDE_WEIGHTS = "uses 16-bit weights"


ALL_PATTERNS = frozenset(Pattern)
