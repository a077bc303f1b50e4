import pytest

from kpuc.simulator.rounding import Rounding
from kpuc.toolchain.chip import PoolType
from tests.support.kmodels import activation, identity_layer, kpu_chain
from tests.support.metal import assert_same, random_codes


@pytest.mark.parametrize("mean", ["half_up", "half_even"])
@pytest.mark.parametrize("pool", [PoolType.MEAN_2, PoolType.MEAN_4, PoolType.MEAN_2_STRIDE_1])
def test_a_boards_rounding(pool, mean):
    layer = identity_layer((4, 16, 16), pool=pool, table=activation((0, -3, 2, 250)))
    rounding = Rounding(mean=mean, negative_slope="nearest")
    assert_same(kpu_chain([layer]), [random_codes(0, 2, 4, 16, 16)], rounding=rounding)
