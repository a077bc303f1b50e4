"""Every TFLite operator against LiteRT, on a file that the test writes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import assume, given
from hypothesis import strategies as st

from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.registry import operator_table
from kpuc.toolchain.importer.tflite.file import tflite_as_onnx
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.ir.moves import Nearest, Transpose
from kpuc.toolchain.passes import simplify
from tests.support.graphs import QUOTES
from tests.support.onnx_nets import assert_close
from tests.support.tflite_nets import RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, TfliteNet, run_litert
from tests.support.tflite_nets import options as o

BOOL, INT = {"dtype": bool}, {"dtype": np.int32}
STEP = {"strideH": 1, "strideW": 1}


def check(net, *outputs):
    """Also after the rewrites, which have much to do with channels last. Returns their graph."""
    data, inputs = net.file(*outputs), net.random_inputs()
    expected = [y[None] for y in run_litert(data, inputs)]
    imported = import_model(tflite_as_onnx(data))
    graphs = imported, simplify(imported, QUOTES[False].target)
    for graph in graphs:
        assert_close(evaluate(graph, [x[None] for x in inputs]), expected, 2e-5)
    return graphs[1]


def positive(n, x):
    return n.ADD(n.ABS(x), 0.5)


def truth(n, x, threshold=0.0):
    return n.GREATER(x, threshold, **BOOL)


def mirrored(n, x):
    return n.REVERSE_V2(x, [2])


def shape_of(n, x):
    return n.SHAPE(x, o("Shape", outType=2), **INT)


def length(n, x, axis):
    return n.STRIDED_SLICE(shape_of(n, x), [axis], [axis + 1], [1], o("StridedSlice", shrinkAxisMask=1))


def rows(n, x):
    return n.RESHAPE(x, [2, 15, 4])


def lstm_weights(n, *, coupled=False, peepholes=False, projection=0):
    """For 4 features and 3 cells."""
    gates = [None if coupled and gate == 0 else True for gate in range(4)]
    forward, back = ([gate and n.random(3, width) for gate in gates] for width in (4, projection or 3))
    peeping = [n.random(3) if peepholes and gate else None for gate in gates[:3]]
    biases = [gate and n.random(3) for gate in gates]
    return [
        *forward,
        *back,
        *peeping,
        *biases,
        *((n.random(projection, 3), n.random(projection)) if projection else (None, None)),
    ]


def lstm(n, x, *, norms=False, time_major=False, clips=(0.0, 0.0), **form):
    batch, settings = (
        15 if time_major else 2,
        {"cellClip": clips[0], "projClip": clips[1], "timeMajor": time_major},
    )
    states = n.state(batch, form.get("projection") or 3), n.state(batch, 3)
    scales = [n.random(3) if norms else None for _ in range(4)]
    settings = o("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, **settings)
    return n.UNIDIRECTIONAL_SEQUENCE_LSTM(rows(n, x), *lstm_weights(n, **form), *states, *scales, settings)


def lstm_both_ways(n, x, batch, outputs, **settings):
    operands = *lstm_weights(n), *lstm_weights(n, peepholes=True), *(n.state(batch, 3) for _ in range(4))
    settings = o("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, **settings)
    return n.BIDIRECTIONAL_SEQUENCE_LSTM(rows(n, x), *operands, *[None] * 9, settings, outputs=outputs)


def rnn_weights(n):
    return n.random(3, 4), n.random(3, 3, scale=0.5), n.random(3), n.state(2, 3)


def dilated(n, x, blocks, pads, crops, convolve):
    return n.BATCH_TO_SPACE_ND(convolve(n.SPACE_TO_BATCH_ND(x, blocks, pads)), blocks, crops)


def along_a_line(n, x):
    y = n.CONV_2D(n.EXPAND_DIMS(x, -3), n.random(2, 1, 3, 4), n.random(2), o("Conv2D", padding=VALID, **STEP))
    return n.RESHAPE(y, [-1, 10, 2])


def sparse(n):
    """A 6×4 matrix in blocks of 1×2, with compressed rows."""

    def level(size=0, segments=None, indices=None):
        made = schema.DimensionMetadataT()
        made.denseSize, made.format = size, int(not size)
        if not size:
            made.arraySegments, made.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
            made.arraySegments.values, made.arrayIndices.values = segments, indices
            made.arraySegmentsType, made.arrayIndicesType = 1, 3
        return made

    matrix = n.tensor((6, 4), data=n.random(10))
    sparsity = n.graph.tensors[-1].sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2], [1]
    sparsity.dimMetadata = [level(6), level(0, [0, 1, 1, 3, 4, 4, 5], [1, 0, 1, 0, 1]), level(2)]
    return matrix


def pooled(kind, padding):
    window = {
        "filterHeight": 3,
        "filterWidth": 2,
        "strideH": 2,
        "strideW": 1,
        "fusedActivationFunction": RELU6,
    }
    return lambda n, x: n.op(kind, x, o("Pool2D", padding=padding, **window))


def resized(kind, name, size, **grid):
    return lambda n, x: n.op(kind, x, size, o(name, **grid))


PLAIN = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU ROUND SIGN SIN SQUARE TANH"
CLAMPS = "RELU6 RELU_0_TO_1 RELU_N1_TO_1"
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"

# Each takes the net and a map of 1×5×6×4 with channels last, which comes from a convolution.
CASES = {
    **{k: lambda n, x, k=k: n.op(k, x) for k in PLAIN.split()},
    **{k: lambda n, x, k=k: n.op(k, n.MUL(x, 5.0)) for k in CLAMPS.split()},
    **{k: lambda n, x, k=k: n.op(k, positive(n, x)) for k in ("LOG", "RSQRT", "SQRT")},
    "LEAKY_RELU": lambda n, x: n.LEAKY_RELU(x, o("LeakyRelu", alpha=0.2)),
    "GELU": lambda n, x: [n.GELU(x, o("Gelu", approximate=each)) for each in (False, True)],
    "PRELU": lambda n, x: [n.PRELU(x, n.random(*shape)) for shape in ((1, 1, 4), (5, 6, 4), (1,))],
    "CAST": lambda n, x: n.CAST(n.CAST(n.MUL(x, 4.0), **INT), dtype=np.float32),
    "FAKE_QUANT": lambda n, x: n.MUL(
        x, n.FAKE_QUANT(n.random(6, 4), o("FakeQuant", min=-0.7, max=1.0, numBits=4))
    ),
    "DEQUANTIZE of float16": lambda n, x: n.MUL(x, n.DEQUANTIZE(n.random(4).astype(np.float16))),
    "DEQUANTIZE of codes": lambda n, x: n.MUL(
        x, n.DEQUANTIZE(n.constant(np.uint8([0, 7, 99, 255]), grid=(0.1, 9)), dtype=np.float32, grid=None)
    ),
    "QUANTIZE": lambda n, x: n.QUANTIZE(n.ROUND(n.MUL(x, 90.0)), dtype=np.int8, grid=(1.0, -20)),
    "DENSIFY": lambda n, x: n.FULLY_CONNECTED(x, n.DENSIFY(sparse(n)), None, o("FullyConnected")),
    **{
        k: lambda n, x, k=k: [
            n.op(k, x, y, o(k.capitalize(), fusedActivationFunction=activation))
            for y, activation in ((positive(n, x), 0), (n.random(4), RELU), (n.random(5, 1, 1), RELU_N1_TO_1))
        ]
        for k in ("ADD", "SUB", "MUL", "DIV")
    },
    **{
        k: lambda n, x, k=k: n.op(k, x, mirrored(n, x))
        for k in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "ATAN2")
    },
    "ATAN2 on the axes": lambda n, x: n.ATAN2(n.RELU(x), n.ADD(n.ROUND(mirrored(n, x)), 0.0)),
    **{k: lambda n, x, k=k: n.op(k, x, [0.3, -0.7, 1.1, 2.0]) for k in ("FLOOR_DIV", "FLOOR_MOD")},
    "POW": lambda n, x: [n.POW(x, 3.0), n.POW(positive(n, x), x)],
    "ADD_N": lambda n, x: n.ADD_N(x, mirrored(n, x), n.TANH(x)),
    **{k: lambda n, x, k=k: n.op(k, n.ROUND(x), 1.0, **BOOL) for k in COMPARISONS.split()},
    **{
        k: lambda n, x, k=k: n.op(k, truth(n, x), truth(n, mirrored(n, x)))
        for k in ("LOGICAL_AND", "LOGICAL_OR")
    },
    "LOGICAL_NOT": lambda n, x: n.LOGICAL_NOT(truth(n, x)),
    "SELECT": lambda n, x: [
        n.SELECT(truth(n, x), x, mirrored(n, x), dtype=np.float32),
        n.SELECT([True, False], rows(n, x), n.random(2, 15, 4)),
    ],
    "SELECT_V2": lambda n, x: n.SELECT_V2(truth(n, x), n.random(4), x, dtype=np.float32),
    **{
        k: lambda n, x, k=k: [
            n.op(k, x, axes, o("Reducer", keepDims=keep)) for axes, keep in (([1, 2], False), (-1, True))
        ]
        for k in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    },
    "REDUCE_ANY": lambda n, x: n.REDUCE_ANY(truth(n, x, 0.8), [3], o("Reducer", keepDims=True)),
    "REDUCE_ALL": lambda n, x: n.REDUCE_ALL(truth(n, x, -0.8), [1], o("Reducer")),
    "CUMSUM": lambda n, x: [
        n.CUMSUM(x, 2, o("Cumsum", exclusive=each, reverse=not each)) for each in (False, True)
    ],
    "SOFTMAX": lambda n, x: [n.SOFTMAX(x, o("Softmax", beta=beta)) for beta in (1.0, 0.5)],
    "L2_NORMALIZATION": lambda n, x: n.L2_NORMALIZATION(n.RELU(x), o("L2Norm")),
    "LOCAL_RESPONSE_NORMALIZATION": lambda n, x: n.LOCAL_RESPONSE_NORMALIZATION(
        x, o("LocalResponseNormalization", radius=1, bias=1.5, alpha=0.3, beta=0.75)
    ),
    "CONV_2D in groups": lambda n, x: n.CONV_2D(x, n.random(6, 3, 3, 2), n.random(6), o("Conv2D", **STEP)),
    "DEPTHWISE_CONV_2D": lambda n, x: n.DEPTHWISE_CONV_2D(
        x,
        n.random(1, 3, 2, 12),
        n.random(12),
        o("DepthwiseConv2D", depthMultiplier=3, dilationWFactor=2, strideH=2, strideW=1),
    ),
    "TRANSPOSE_CONV": lambda n, x: n.TRANSPOSE_CONV(
        [1, 10, 12, 3],
        n.random(3, 3, 3, 4),
        x,
        n.random(3),
        o("TransposeConv", strideH=2, strideW=2, fusedActivationFunction=RELU),
    ),
    "FULLY_CONNECTED": lambda n, x: [
        n.FULLY_CONNECTED(
            x, n.random(3, 120), n.random(3), o("FullyConnected", fusedActivationFunction=RELU)
        ),
        n.FULLY_CONNECTED(x, n.random(3, 4), None, o("FullyConnected", keepNumDims=True)),
        n.FULLY_CONNECTED(x, n.RESHAPE(x, [5, 24]), None, o("FullyConnected")),
    ],
    "BATCH_MATMUL": lambda n, x: [
        n.BATCH_MATMUL(x, x, o("BatchMatMul", adjY=True)),
        n.BATCH_MATMUL(x, n.random(6, 2), o("BatchMatMul", adjX=True)),
    ],
    **{
        f"{k} {'SAME' if padding == SAME else 'VALID'}": pooled(k, padding)
        for k in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
        for padding in (SAME, VALID)
    },
    **{
        f"{k} to {size} {grid}": resized(k, name, size, **grid)
        for k, name in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for size in ([10, 12], [7, 4], [9, 1])
        for grid in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    },
    "RESHAPE": lambda n, x: [n.RESHAPE(x, [-1, 8]), n.RESHAPE(x, o("Reshape", newShape=[3, -1]))],
    "RESHAPE as Keras writes it": lambda n, x: n.RESHAPE(
        x,
        n.PACK(
            length(n, x, 0),
            n.MUL(length(n, x, 1), 2),
            n.FLOOR_DIV(length(n, x, 2), 2),
            -1,
            o("Pack", valuesCount=4),
        ),
    ),
    "SQUEEZE": lambda n, x: [
        n.SQUEEZE(n.EXPAND_DIMS(x, -1), o("Squeeze", squeezeDims=dims)) for dims in ([], [-1])
    ],
    "TRANSPOSE": lambda n, x: [
        n.TRANSPOSE(x, order) for order in ([0, 3, 1, 2], [0, 2, 3, 1], [2, 0, -1, 1])
    ],
    "CONCATENATION": lambda n, x: [
        n.CONCATENATION(x, n.TANH(x), n.random(1, 5, 6, 4), o("Concatenation", axis=a)) for a in (0, 1, -1)
    ],
    "PACK": lambda n, x: n.PACK(x, n.TANH(x), o("Pack", valuesCount=2, axis=-2)),
    "UNPACK": lambda n, x: n.UNPACK(x, o("Unpack", num=4, axis=-1), outputs=4),
    "SPLIT": lambda n, x: n.SPLIT(3, x, o("Split", numSplits=2), outputs=2),
    "SPLIT_V": lambda n, x: n.SPLIT_V(x, [1, -1, 2], -2, o("SplitV", numSplits=3), outputs=3),
    "TILE": lambda n, x: n.TILE(x, [1, 2, 5, 1]),
    "BROADCAST_TO": lambda n, x: n.BROADCAST_TO(x, n.BROADCAST_ARGS(shape_of(n, x), [2, 3, 1, 1, 1])),
    "DEPTH_TO_SPACE": lambda n, x: n.DEPTH_TO_SPACE(n.conv(x, 4, 8), o("DepthToSpace", blockSize=2)),
    "SPACE_TO_DEPTH": lambda n, x: n.SPACE_TO_DEPTH(
        n.SLICE(x, [0, 1, 0, 0], [1, -1, 6, 3]), o("SpaceToDepth", blockSize=2)
    ),
    "SPACE_TO_BATCH_ND": lambda n, x: n.SPACE_TO_BATCH_ND(x, [2, 3], [[0, 1], [2, 1]]),
    "BATCH_TO_SPACE_ND": lambda n, x: n.BATCH_TO_SPACE_ND(
        n.RESHAPE(x, [6, 2, 5, 2]), [3, 2], [[1, 0], [2, 1]]
    ),
    "RANK": lambda n, x: n.MUL(x, n.CAST(n.RANK(x, **INT), dtype=np.float32)),
    "RANGE": lambda n, x: n.GATHER(x, n.RANGE(5, 0, -2, **INT), o("Gather", axis=2)),
    "FILL": lambda n, x: [
        n.ADD(n.ZEROS_LIKE(x), n.FILL(shape_of(n, x), value, dtype=np.float32))
        for value in (2.5, n.SUM(x, [0, 1, 2, 3], o("Reducer")))
    ],
    "STRIDED_SLICE": lambda n, x: [
        n.STRIDED_SLICE(x, [0, 4, -5, 0], [0, 0, 99, 3], [1, -2, 2, 1], o("StridedSlice", endMask=3)),
        n.STRIDED_SLICE(
            x,
            [0, 0, -1],
            [0, 0, 0],
            [1, 1, 1],
            o("StridedSlice", ellipsisMask=1, newAxisMask=2, shrinkAxisMask=4),
        ),
        n.STRIDED_SLICE(x, [0, 1, 2, 1], [1, 3, 2, 2], [1, 1, 1, 1], o("StridedSlice", offset=True)),
    ],
    "GATHER": lambda n, x: [
        n.GATHER(x, [[3, 0, 0]], o("Gather", axis=-1, batchDims=dims)) for dims in (0, 1)
    ],
    "GATHER_ND": lambda n, x: n.GATHER_ND(x, [[0, 4], [0, 1]]),
    "EMBEDDING_LOOKUP": lambda n, x: n.EMBEDDING_LOOKUP([1, 1, 0], rows(n, x)),
    "SCATTER_ND": lambda n, x: n.SCATTER_ND([[3], [1]], rows(n, x), [4, 15, 4]),
    "DYNAMIC_UPDATE_SLICE": lambda n, x: n.DYNAMIC_UPDATE_SLICE(
        x, n.SLICE(x, [0] * 4, [1, 2, 3, 2]), [0, 1, 9, 1]
    ),
    "ONE_HOT": lambda n, x: n.ONE_HOT(
        n.CAST(n.MUL(x, 2.0), **INT), 3, 5.0, -1.0, o("OneHot", axis=1), dtype=np.float32
    ),
    "PAD": lambda n, x: n.PAD(x, [[0, 0], [1, 2], [0, 1], [3, 0]]),
    "PADV2": lambda n, x: n.PADV2(x, [[0, 0], [1, 2], [0, 1], [0, 0]], -2.5),
    "MIRROR_PAD": lambda n, x: [
        n.MIRROR_PAD(x, [[0, 0], [1, 2], [3, 0], [0, 0]], o("MirrorPad", mode=m)) for m in (0, 1)
    ],
    "LSTM": lambda n, x: lstm(n, x, clips=(0.6, 0.0)),
    "LSTM, time first, with coupled gates": lambda n, x: lstm(n, x, time_major=True, coupled=True),
    "LSTM with peepholes and a projection": lambda n, x: lstm(
        n, x, peepholes=True, projection=2, clips=(0.0, 0.8)
    ),
    "LSTM with layer normalization": lambda n, x: lstm(n, x, norms=True),
    "LSTM both ways": lambda n, x: lstm_both_ways(n, x, batch=2, outputs=2, timeMajor=False),
    "LSTM both ways, merged": lambda n, x: lstm_both_ways(n, x, batch=15, outputs=1, mergeOutputs=True),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda n, x: n.UNIDIRECTIONAL_SEQUENCE_RNN(
        rows(n, x), *rnn_weights(n), o("SequenceRNN", fusedActivationFunction=TANH)
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda n, x: n.BIDIRECTIONAL_SEQUENCE_RNN(
        rows(n, x),
        *rnn_weights(n),
        *rnn_weights(n),
        None,
        None,
        None,
        o("BidirectionalSequenceRNN", fusedActivationFunction=RELU),
        outputs=2,
    ),
}


def case(name):
    net = TfliteNet()
    results = CASES[name](net, net.conv(net.input(1, 5, 6, 3), 3, 4))
    return net, *(results if isinstance(results, list) else [results])


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    check(*case(name))


def test_every_operator_has_a_case():
    files = (net.file(*outputs) for net, *outputs in map(case, CASES))
    used = {f"tflite.{node.op_type}" for data in files for node in tflite_as_onnx(data).graph.node}
    assert used == {name for name in operator_table() if name.startswith("tflite.")}


PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
SIZES = st.tuples(st.integers(1, 8), st.integers(1, 8))


@given(SIZES, PAIRS, PAIRS, PAIRS, st.sampled_from([SAME, VALID]), st.integers(0, 3))
def test_convolutions_of_any_geometry(size, kernel, strides, dilations, padding, activation):
    assume(padding == SAME or all((k - 1) * d < n for k, d, n in zip(kernel, dilations, size, strict=True)))
    net = TfliteNet()
    window = dict(
        zip(("strideH", "strideW", "dilationHFactor", "dilationWFactor"), strides + dilations, strict=True)
    )
    settings = o("Conv2D", padding=padding, fusedActivationFunction=activation, **window)
    check(net, net.CONV_2D(net.input(1, *size, 2), net.random(3, *kernel, 2), net.random(3), settings))


@given(SIZES, PAIRS, PAIRS, st.sampled_from([SAME, VALID]))
def test_transposed_convolutions_of_any_geometry(size, kernel, strides, padding):
    reach = kernel if padding == VALID else (1, 1)
    lengths = [(n - k) // s + 1 for n, k, s in zip(size, reach, strides, strict=True)]
    assume(min(lengths) > 0)
    net = TfliteNet()
    settings = o("TransposeConv", padding=padding, strideH=strides[0], strideW=strides[1])
    check(
        net, net.TRANSPOSE_CONV([1, *size, 3], net.random(3, *kernel, 2), net.input(1, *lengths, 2), settings)
    )


def test_a_convolution_over_phases_is_one_dilated_convolution():
    net = TfliteNet()
    x = net.input(1, 5, 6, 4)
    maps = dilated(
        net, x, [2, 3], [[2, 3], [3, 3]], [[0, 1], [0, 0]], lambda x: net.conv(x, 4, 2, padding=VALID)
    )
    line = dilated(net, net.RESHAPE(x, [1, 30, 4]), [3], [[6, 0]], [[0, 0]], lambda x: along_a_line(net, x))
    convs = [layer for layer in check(net, maps, line).layers if isinstance(layer, Conv)]
    assert [(conv.shape[0], conv.window.dilations) for conv in convs] == [(1, (2, 3)), (1, (1, 3))]


def test_a_network_has_its_channels_first_from_end_to_end():
    net = TfliteNet()
    x = net.conv(net.PAD(net.input(1, 8, 8, 3), [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 4, padding=VALID)
    a, b = net.SPLIT(3, net.PRELU(x, net.random(1, 1, 4)), o("Split", numSplits=2), outputs=2)
    x = net.CONCATENATION(
        net.MUL(a, net.MEAN(b, [1, 2], o("Reducer", keepDims=True))), b, o("Concatenation", axis=3)
    )
    # Keras 3's UpSampling2D.
    x = net.RESHAPE(net.TILE(net.EXPAND_DIMS(x, 2), [1, 1, 2, 1, 1]), [1, 16, 8, 4])
    x = net.RESHAPE(net.TILE(net.EXPAND_DIMS(x, 3), [1, 1, 1, 2, 1]), [1, 16, 16, 4])
    layers = check(net, net.conv(x, 4, 2)).layers
    assert [layer.shape for layer in layers if isinstance(layer, Transpose)] == [(1, 3, 8, 8), (1, 16, 16, 2)]
    assert sum(isinstance(layer, Nearest) for layer in layers) == 1
