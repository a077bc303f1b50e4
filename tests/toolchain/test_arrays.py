import numpy as np
import pytest

from kpuc.toolchain.ir.arrays import copy_rows, packed_rows


@pytest.mark.parametrize("source_type", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize("target_type", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "columns", [np.s_[:1], np.s_[2:9], np.s_[:20:2], np.s_[8::-1], np.s_[:70], np.s_[:0]]
)
def test_rows_are_copied_as_by_assignment(source_type, target_type, columns):
    source = np.random.default_rng(0).integers(256, size=(30, 40, 80)).astype(source_type)[::2, 1:, columns]
    found, expected = np.full((2, 15, 41, source.shape[2] + 2), 7, target_type)
    expected[:, 1:-1, 1:-1] = source
    copy_rows(found[:, 1:-1, 1:-1], source)
    np.testing.assert_array_equal(found, expected)
    assert packed_rows(source).flags.c_contiguous
    np.testing.assert_array_equal(packed_rows(source), source, strict=True)
