import numpy as np

from kpuc.quantize.calibrate import calibrate
from kpuc.quantize.synthetic import picture, synthetic_samples
from kpuc.toolchain.inputs import InputSpec
from kpuc.toolchain.ir.expression import X
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layers import Curve, Input, Reduce
from kpuc.toolchain.ir.moves import Reshape
from tests.support.integer_programs import samples_of


def test_ranges_are_by_channel_or_else_for_the_whole_tensor():
    x = Input(name="x", dims=(1, 2, 3))
    doubled = Curve(x=x, function=2 * X)
    total = Reshape(x=Reduce(x=x, kind="sum", axes=(1, 2)), dims=())
    graph = Graph(inputs=(x,), outputs=(doubled, total), output_names=("a", "b"))
    statistics = calibrate(graph, samples_of(x, np.arange(12, dtype=np.float32).reshape(2, 1, 2, 3)))
    assert (statistics[doubled].low.tolist(), statistics[doubled].high.tolist()) == ([0, 6], [16, 22])
    assert (statistics[total].low.tolist(), statistics[total].high.tolist()) == ([15], [51])


def test_generated_pictures_have_the_falling_spectrum_of_photographs():
    random = np.random.default_rng(0)
    pictures = np.array([picture(3, 64, 64, random) for _ in range(16)], float)
    power = np.mean(np.abs(np.fft.rfft2(pictures)) ** 2, axis=(0, 1))[0]
    exponent = np.polyfit(np.log(np.arange(2, 24)), np.log(power[2:24]), 1)[0]
    assert -3.2 < exponent < -1.7


def test_generated_samples_suit_every_input_and_repeat():
    specs = (
        InputSpec(name="map", shape=(1, 4, 9, 5), layout="nhwc", coded=True),
        InputSpec(name="vector", shape=(1, 7), layout="plain", coded=False),
    )
    first, second = synthetic_samples(specs), synthetic_samples(specs)
    assert first.is_pixels == (True, False)
    assert [x.shape for x in first.batch([0])] == [(1, 1, 5, 4, 9), (1, 1, 7)]
    assert all(map(np.array_equal, first.batch(range(9)), second.batch(range(9))))
