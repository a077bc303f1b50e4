"""The layers that average a line, run on whole codes with a rounding after each."""

import numpy as np
import pytest

from kpuc.toolchain.lowering.rules.means import MOST_SIDE, _along_one_axis


def line_means(lines, rounded):
    length, x = lines.shape[1], lines[:, None]
    for weights in _along_one_axis(length):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1))), 3, axis=2)
        x = rounded(np.einsum("oik,nick->noc", weights, windows) / weights.sum(axis=(1, 2))[:, None])
    return x[:, 0, (length - 1) // 2]


@pytest.mark.parametrize("length", range(2, MOST_SIDE + 1))
def test_every_cell_counts_alike(length):
    assert line_means(np.eye(length), lambda x: x) == pytest.approx(1 / length)


@pytest.mark.parametrize("length", [24, 31, 32])
def test_cells_that_are_a_few_codes_from_the_others_still_count(length):
    cells = np.arange(length)
    patches = np.array([(start <= cells) & (cells < stop) for stop in cells + 1 for start in range(stop)])
    lines = np.vstack([100 + rise * patches for rise in (-5, -3, 3, 5)])
    assert np.abs(line_means(lines, np.rint) - lines.mean(axis=1)).max() < 1.25
