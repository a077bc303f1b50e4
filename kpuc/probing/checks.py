"""The tests whose results are known: one or more for each pattern, and one for each open question.

Each has one pattern alone, where that can be. They run in this order, with the riskiest last.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpuc.probing.sketch import RISING, UNITS, Sketch, table
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT, PoolType
from kpuc.toolchain.firmwares import Version
from kpuc.toolchain.patterns import USUAL_SHIFT, Pattern

Draw = Callable[[Sketch], object]


@dataclass(frozen=True)
class Check:
    draw: Draw
    pattern: Pattern | None
    picture: tuple[int, int]
    """The rows and columns of the grey picture that the program supplies."""
    version: Version


CHECKS: dict[str, Check] = {}


def check(
    pattern: Pattern | None = None, picture: tuple[int, int] = (8, 16), version: Version = 3
) -> Callable[[Draw], Draw]:
    def register(draw: Draw) -> Draw:
        CHECKS[draw.__name__] = Check(draw, pattern, picture, version)
        return draw

    return register


@check(picture=(16, 40))
def plain(s: Sketch) -> None:
    """Only what public files do. If this fails, no other result means anything."""
    x = s.stem()
    for pool in (PoolType.MAX_2, PoolType.PICK_LEFT_2):
        x = s.conv(s.conv(x, 8, depthwise=True), 8, kernel=1, pool=pool)
    s.show(x)


@check(picture=(16, 40), version=4)
def plain_v4(s: Sketch) -> None:
    plain(s)


@check()
def ties(s: Sketch) -> None:
    """A quarter of the results lie half way between two codes."""
    weights = np.full((4, 1, 1, 1), 64)
    s.conv(s.input, 4, kernel=1, weights=weights, activation=table((0, 256, USUAL_SHIFT, 0)), download=True)


@check()
def negative_slope(s: Sketch) -> None:
    s.conv(s.stem(), 4, activation=table((0, -UNITS - 1, USUAL_SHIFT, 255)), download=True)


@check()
def output_slack(s: Sketch) -> None:
    """A narrow map is written over a wide one, whose last columns are then read."""
    narrow, wide = s.stem(4).seen_as(4, 8, 10), s.stem(4)
    s.conv(narrow, 4, at=wide.line)
    s.show(wide)


@check(Pattern.MANY_LAYERS)
def many_layers(s: Sketch) -> None:
    """More than a byte counts. Each layer turns the channels round, as random weights would lose them."""
    x = s.stem(4)
    turn = 64 * np.roll(np.eye(4, dtype=np.int64), 1, axis=0)[:, :, None, None]
    for _ in range(261):
        x = s.conv(x, 4, kernel=1, weights=turn)
    s.show(x)


@check(Pattern.FINE_SHIFT)
def fine_shift(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, finer_bits=7, activation=table((0, 16 * UNITS + 1, 31, 0))))


@check(Pattern.PARKED_AT_LIMIT)
def parked_at_limit(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, activation=table(RISING, parked_at=ACCUMULATOR_LIMIT - 1)))


@check(Pattern.CONSTANT_SEGMENT)
def constant_segment(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, activation=table((100 * UNITS, UNITS + 1, USUAL_SHIFT, 100), floor=100)))


@check(Pattern.CHANNEL_RANGE)
def channel_range(s: Sketch) -> None:
    x = s.stem(12)
    s.show(x.seen_as(4, 8, 16, skipping=8))
    s.show(x.seen_as(6, 8, 16))


@check(Pattern.NEIGHBOURS)
def neighbours(s: Sketch) -> None:
    first, _ = s.stem(), s.stem()
    s.show(first.seen_as(16, 8, 16))


@check(Pattern.ROW_RANGE, (12, 16))
def row_range(s: Sketch) -> None:
    s.show(s.stem(4).seen_as(4, 8, 16, skipping=1))


@check(Pattern.SHARED_TENSOR, (5, 16))
def shared_tensor(s: Sketch) -> None:
    top, _ = s.stem(4), s.stem(4)
    s.show(top.seen_as(4, 10, 16))


@check(Pattern.OTHER_WIDTH)
def other_width(s: Sketch) -> None:
    """Narrower, then wider. A 1×1 layer keeps the junk in the columns that are left out again."""
    narrow = s.conv(s.stem().seen_as(8, 8, 13), 8)
    s.show(s.conv(narrow.seen_as(8, 8, 16), 8, kernel=1).seen_as(8, 8, 13))


@check(Pattern.OTHER_INPUT_SHAPE, (16, 40))
def other_input_shape(s: Sketch) -> None:
    s.show(s.stem())


@check(Pattern.TALL_VIEW, (6, 16))
def tall_view(s: Sketch) -> None:
    s.show(s.stem().seen_as(4, 12, 16))


@check(Pattern.HALF_LINES, (8, 64))
def half_lines(s: Sketch) -> None:
    s.show(s.stem(2).seen_as(4, 8, 32))


@check(Pattern.MERGED_VIEW, (16, 16))
def merged_view(s: Sketch) -> None:
    s.show(s.stem().seen_as(2, 16, 64))


@check(Pattern.FLAT_VIEW, (8, 128))
def flat_view(s: Sketch) -> None:
    s.show(s.stem(2).seen_as(2, 16, 64))


@check(Pattern.WIDE_WEIGHTS, (16, 40))
def wide_weights(s: Sketch) -> None:
    plain(s)


@check(Pattern.ODD_HEIGHT, (15, 16))
def odd_height(s: Sketch) -> None:
    x = s.stem()
    for pool in (PoolType.PICK_LEFT_2, PoolType.PICK_RIGHT_2):
        s.show(s.conv(x, 8, pool=pool))


@check(Pattern.WIDE_SLIDING_POOL, (8, 13))
def sliding_pool_odd(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, pool=PoolType.MAX_2_STRIDE_1))


@check(Pattern.WIDE_SLIDING_POOL, (8, 20))
def sliding_pool_20(s: Sketch) -> None:
    sliding_pool_odd(s)


@check(Pattern.WIDE_SLIDING_POOL, (16, 80))
def sliding_pool_80(s: Sketch) -> None:
    sliding_pool_odd(s)


@check(Pattern.PARTIAL_PAIR, (8, 20))
def partial_pair(s: Sketch) -> None:
    s.show(s.conv(s.stem(5), 8, kernel=1))


@check(Pattern.UNEVEN_LOADS, (4, 4))
def uneven_loads(s: Sketch) -> None:
    s.show(s.conv(s.stem(250), 130, kernel=1, per_load=120))


@check(Pattern.UNEVEN_LOADS, (4, 4))
def last_load_of_one(s: Sketch) -> None:
    s.show(s.conv(s.stem(256), 121, kernel=1, per_load=120))


@check(Pattern.PARTIAL_DEPTHWISE)
def partial_depthwise(s: Sketch) -> None:
    s.show(s.conv(s.stem(7), 7, depthwise=True))


@check(Pattern.PARTIAL_DEPTHWISE, (8, 20))
def partial_depthwise_20(s: Sketch) -> None:
    partial_depthwise(s)


@check(Pattern.SINGLE_DEPTHWISE, (8, 40))
def single_depthwise(s: Sketch) -> None:
    s.show(s.conv(s.stem(1), 1, depthwise=True))


@check(Pattern.LARGE_DOWNLOAD, (30, 32))
def large_download(s: Sketch) -> None:
    s.conv(s.stem(), 2, download=True)


@check(Pattern.LARGE_DOWNLOAD, (128, 8))
def tall_download(s: Sketch) -> None:
    large_download(s)


@check(Pattern.POOLED_DOWNLOAD)
def pooled_download(s: Sketch) -> None:
    x = s.stem()
    for pool in (PoolType.PICK_LEFT_2, PoolType.PICK_RIGHT_2, PoolType.MAX_2_STRIDE_1):
        s.conv(x, 8, pool=pool, download=True)


@check(Pattern.UNALIGNED_LOADS, (4, 4))
def unaligned_loads(s: Sketch) -> None:
    s.show(s.conv(s.stem(345), 12, per_load=9))


@check(Pattern.MANY_DOWNLOADS, (4, 4))
def many_downloads(s: Sketch) -> None:
    """As many as there can be without too many layers."""
    x = s.stem()
    for _ in range(51):
        s.conv(x, 10, download=True)


@check(Pattern.ODD_DOWNLOAD)
def depthwise_download(s: Sketch) -> None:
    s.conv(s.stem(), 8, depthwise=True, download=True)


@check(Pattern.ODD_DOWNLOAD, (4, 5))
def small_download(s: Sketch) -> None:
    s.conv(s.stem(), 6, download=True)


@check(Pattern.ODD_DOWNLOAD, (8, 40))
def wide_download(s: Sketch) -> None:
    s.conv(s.stem(), 4, download=True)


@check(Pattern.ODD_DOWNLOAD, (15, 20))
def long_download(s: Sketch) -> None:
    s.conv(s.stem(), 384, download=True)


@check(Pattern.MEAN_POOL)
def mean_pool(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, pool=PoolType.MEAN_2))


@check(Pattern.MEAN_POOL, (32, 32))
def mean_pool_of_16(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, pool=PoolType.MEAN_4))


@check(Pattern.MEAN_POOL)
def sliding_mean_pool(s: Sketch) -> None:
    s.show(s.conv(s.stem(), 8, pool=PoolType.MEAN_2_STRIDE_1))
