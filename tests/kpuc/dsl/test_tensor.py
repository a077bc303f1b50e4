import traceback

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from kpuc import dsl
from kpuc.toolchain.errors import ModelError
from tests.support.onnx_nets import Net, assert_close, run_onnxruntime


def values(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).uniform(0.5, 2, shape).astype(np.float32)


def evaluated(function, *arrays):
    inputs = [dsl.input(f"x{index}", array.shape) for index, array in enumerate(arrays)]
    return dsl.Program(function(*inputs), inputs=inputs).evaluate(*arrays)[0]


def assert_like_numpy(function, *arrays):
    np.testing.assert_allclose(evaluated(function, *arrays), function(*arrays), rtol=1e-4, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x + y) * 2,
        lambda x, y: 1 - x / y + 3 / x,
        lambda x, y: values(3, 1) * abs(-x) ** 1.5 + y**-2,
        lambda x, y: values(5, 3) @ x @ y,
        lambda x, y: x.transpose(2, 0, -2).reshape(-1, 2) + y.max(),
        lambda x, y: x.mean((0, -1)) + x.sum(2, keepdims=True).min(0).transpose(),
    ],
)
def test_operators_follow_numpy(function):
    assert_like_numpy(function, values(2, 3, 4), values(4))


@given(hnp.basic_indices((3, 4, 5), allow_newaxis=True))
def test_indexing_follows_numpy(index):
    x = values(3, 4, 5)
    if x[index].size:
        assert_like_numpy(lambda x: x[index], x)
    else:
        with pytest.raises(dsl.ShapeError, match="empty"):
            dsl.input("x", x.shape)[index]


@given(st.data())
def test_matrix_products_follow_numpy(data):
    shapes = data.draw(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2))
    assert_like_numpy(lambda a, b: a @ b, *(values(*shape) for shape in shapes.input_shapes))


WEIGHTS, BIAS = values(6, 2, 3, 2) - 1, values(6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda x: dsl.conv2d(x, WEIGHTS, BIAS, stride=2, padding=(1, 0), dilation=(1, 2), groups=2),
            lambda net, x: net.Conv(
                x, WEIGHTS, BIAS, strides=[2, 2], pads=[1, 0, 1, 0], dilations=[1, 2], group=2
            ),
        ),
        (lambda x: dsl.max_pool2d(x, 2), lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])),
        (
            lambda x: dsl.avg_pool2d(x, 3, stride=1, padding=1),
            lambda net, x: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
        ),
        (lambda x: dsl.upsample(x, 2), lambda net, x: net.Resize(x, "", np.float32([1, 1, 2, 2]))),
        (lambda x: dsl.pad(x, [(1, 2)]), lambda net, x: net.Pad(x, np.int64([0, 0, 0, 1, 0, 0, 0, 2]))),
        (lambda x: dsl.concat([x, -x], -3), lambda net, x: net.Concat(x, net.Neg(x), axis=1)),
        (lambda x: dsl.softmax(x, 1), lambda net, x: net.Softmax(x, axis=1)),
        (lambda x: dsl.sqrt(dsl.abs(x)), lambda net, x: net.Sqrt(net.Abs(x))),
        (lambda x: dsl.log(dsl.exp(x) + 1), lambda net, x: net.Softplus(x)),
        (lambda x: dsl.maximum(dsl.minimum(x, 1), -1), lambda net, x: net.Clip(x, -1.0, 1.0)),
        (lambda x: dsl.clip(x, -1, 1), lambda net, x: net.Clip(x, -1.0, 1.0)),
        (dsl.silu, lambda net, x: net.Mul(x, net.Sigmoid(x))),
        (dsl.sigmoid, lambda net, x: net.Sigmoid(x)),
        (dsl.relu, lambda net, x: net.Relu(x)),
        (dsl.leaky_relu, lambda net, x: net.LeakyRelu(x)),
        (dsl.hard_swish, lambda net, x: net.HardSwish(x)),
        (dsl.tanh, lambda net, x: net.Tanh(x)),
    ],
)
def test_functions_match_onnxruntime(ours, theirs):
    x = values(1, 4, 7, 9) * 6 - 7
    net = Net(opset=14)
    (expected,) = run_onnxruntime(net.model(theirs(net, net.input(*x.shape))), [x[None]])
    assert_close([evaluated(ours, x)], [expected[0]])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + values(5),
        lambda x: x @ values(5, 2),
        lambda x: x[2],
        lambda x: x[0, 0, 0, 0, 0],
        lambda x: x[[0]],
        lambda x: x.reshape(7, -1),
        lambda x: x.sum(4),
        lambda x: dsl.conv2d(x, values(2, 4, 3, 3)),
        lambda x: dsl.max_pool2d(x, 9),
        lambda x: dsl.max_pool2d(x, 2, stride=0),
        lambda x: dsl.concat([x, x[0]], 0),
        lambda x: dsl.pad(x, (1, 1, 1, 1)),
        lambda x: dsl.pad(x, [(1, 1)] * 5),
    ],
)
def test_a_shape_error_arises_at_the_line_that_makes_it(mistake):
    with pytest.raises(dsl.ShapeError) as caught:
        mistake(dsl.input("x", (1, 3, 4, 4)))
    assert mistake.__code__.co_firstlineno in [frame.lineno for frame in traceback.extract_tb(caught.tb)]


def test_inputs_are_in_name_order_and_must_be_distinct():
    b, a = dsl.input("b", (2,)), dsl.input("a", (2,))
    assert dsl.Program(b - a).evaluate([1, 1], [5, 5])[0].tolist() == [4, 4]
    with pytest.raises(ModelError, match="named 'a'"):
        dsl.Program(a + dsl.input("a", (2,)))
    with pytest.raises(ModelError, match="does not list"):
        dsl.Program(a + b, inputs=[a])
