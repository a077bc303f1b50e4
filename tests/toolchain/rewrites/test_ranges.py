from dataclasses import replace

import numpy as np
import pytest

from kpuc.quantize.calibrate import calibrate
from kpuc.toolchain.ir.expression import RELU, SIGMOID, X
from kpuc.toolchain.ir.graph import Graph, evaluate
from kpuc.toolchain.ir.layers import Curve
from kpuc.toolchain.ir.moves import Concat
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.ranges import split_by_range
from kpuc.toolchain.target import Target
from tests.support.graphs import Maker, source
from tests.support.integer_programs import samples_of

SILU = X * SIGMOID
UNEVEN = np.random.default_rng(0).permutation(np.logspace(0, 3, 32)).astype(np.float32)


def scaled(conv, rows=1, columns=1):
    factors = np.reshape(rows, (-1, 1, 1, 1)) * np.reshape(columns, (-1, 1, 1))
    return replace(conv, weights=(conv.weights * factors).astype(np.float32))


def split(x, *outputs):
    """Checks that the values stay the same."""
    graph = Graph(inputs=(x,), outputs=outputs, output_names=("y",) * len(outputs))
    data = Maker(1).normal(6, *x.shape)
    result = split_by_range(
        graph, calibrate(graph, samples_of(x, data)), Quotes(Target(version=3, us_per_rounding=20))
    )
    for before, after in zip(evaluate(graph, [data]), evaluate(result, [data]), strict=True):
        np.testing.assert_allclose(after, before, atol=1e-5 * np.abs(before).max())
    return result


def groups(graph):
    return [layer.shape[1] for layer in graph.layers if isinstance(layer, Curve)]


@pytest.mark.parametrize(
    ("curve", "sizes", "splits"), [(SILU, UNEVEN, True), (SILU, 1, False), (RELU, UNEVEN, False)]
)
def test_only_uneven_channels_under_one_table_are_split(curve, sizes, splits):
    make, x = Maker(), source(1, 8, 6, 6)
    y = Curve(x=scaled(make.conv(x, 32), rows=sizes), function=curve)
    found = groups(split(x, scaled(make.conv(y, 8), columns=1 / np.asarray(sizes))))
    assert (len(found) > 1) == splits
    assert len(found) <= 8
    assert all(size % 4 == 0 for size in found)


def test_a_convolution_with_another_reader_stays_whole():
    make, x = Maker(), source(1, 8, 6, 6)
    conv = scaled(make.conv(x, 32), rows=UNEVEN)
    y = scaled(make.conv(Curve(x=conv, function=SILU), 8), columns=1 / UNEVEN)
    assert groups(split(x, y, conv)) == [32]


def test_depthwise_groups_read_neighbouring_channels_of_their_producer():
    make, x = Maker(), source(1, 8, 6, 6)
    producer = Curve(x=make.conv(x, 32), function=RELU)
    y = Curve(x=scaled(make.conv(producer, 32, 3, groups=32), rows=UNEVEN), function=SILU)
    graph = split(x, scaled(make.conv(y, 8), columns=1 / UNEVEN))
    (joined,) = (layer for layer in graph.layers if isinstance(layer, Concat))
    picks = [part.x.x for part in joined.parts]
    assert np.concatenate([pick.x.indices[pick.indices] for pick in picks]).tolist() == list(range(32))
