"""Small TFLite files in a few lines, written with LiteRT's own schema, and LiteRT's results for them.

net = TfliteNet()
y = net.RELU(net.conv(net.input(1, 8, 8, 3), 3, 4))
expected = run_litert(net.file(y), [np.zeros((1, 8, 8, 3))])
"""

import functools
import math
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.litert import LiteRt

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(frozen=True)
class T:
    index: int
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    grid: tuple | None


def options(kind, **fields):
    """`options("Conv2D", strideW=1)`. The fields are named as in LiteRT's object API."""
    made = getattr(schema, f"{kind}OptionsT")()
    assert set(fields) <= set(vars(made))
    vars(made).update(fields)
    return made


class TfliteNet:
    """`net.ANY_BUILTIN(*inputs, options, ...)` adds an operator; see `op`. A grid is (scale, zero point)."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.inputs = []

    def __getattr__(self, kind):
        if not kind.isupper():
            raise AttributeError(kind)
        return functools.partial(self.op, kind)

    def tensor(self, shape=(), dtype=np.float32, grid=None, name=None, data=None, axis=0, variable=False):
        table, dtype = schema.TensorT(), np.dtype(dtype)
        table.name = name or f"t{len(self.graph.tensors)}"
        table.shape, table.isVariable = list(shape), variable
        table.type = getattr(schema.TensorType, dtype.name.upper())
        if grid:
            table.quantization = schema.QuantizationParametersT()
            scales, zeros = np.broadcast_arrays(*map(np.ravel, grid))
            table.quantization.scale, table.quantization.zeroPoint = scales.tolist(), zeros.tolist()
            table.quantization.quantizedDimension = axis
        if data is not None:
            table.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.graph.tensors.append(table)
        return T(len(self.graph.tensors) - 1, table.name, tuple(shape), dtype, grid)

    def input(self, *shape, **facts):
        self.inputs.append(self.tensor(shape, **{"name": f"input{len(self.inputs) or ''}"} | facts))
        return self.inputs[-1]

    def constant(self, value, **facts):
        """Python floats become float32 and Python integers int32; arrays keep their type."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype != bool:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return self.tensor(array.shape, array.dtype, data=array, **facts)

    def state(self, *shape):
        return self.tensor(shape, variable=True)

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def op(self, kind, *inputs, outputs=1, custom=None, **result):
        """An input is a tensor, None to leave it out, or a constant. Options may come last.

        The result is like the first computed input, but for `dtype` and `grid`. LiteRT finds its shape.
        """
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        if type(inputs[-1]).__name__.endswith("OptionsT"):
            *inputs, operator.builtinOptions = inputs
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(operator.builtinOptions).__name__[:-1]
            )
        like = next((x for x in inputs if isinstance(x, T)), None)
        result = ({"dtype": like.dtype, "grid": like.grid} if like else {}) | result
        operator.inputs = [
            -1 if x is None else (x if isinstance(x, T) else self.constant(x)).index for x in inputs
        ]
        results = [self.tensor(**result) for _ in range(outputs)]
        operator.outputs = [y.index for y in results]
        if custom is not None:
            code.customCode, kind, operator.customOptions = kind, "CUSTOM", list(custom)
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return results[0] if outputs == 1 else results

    def weights(self, x, *shape, axis=0):
        """Weights that keep the signal's size, and a bias: for each channel in int8, or as one in uint8."""
        channels = shape[axis]
        values = self.random(*shape, scale=math.sqrt(channels / math.prod(shape)))
        bias = self.random(channels, scale=0.1)
        if not x.grid:
            return values, bias
        others = tuple(each for each in range(len(shape)) if each != axis or x.dtype == np.uint8)
        scale, zero = abs(values).max(others, keepdims=True) / 127, 128 * (x.dtype == np.uint8)
        codes = (np.rint(values / scale) + zero).astype(x.dtype)
        step = scale.ravel() * np.float32(x.grid[0])
        return (
            self.constant(codes, grid=(scale, zero), axis=axis),
            self.constant(np.rint(bias / step).astype(np.int32), grid=(step, 0)),
        )

    def conv(self, x, depth, channels, kernel=3, stride=1, padding=SAME, activation=0, **result):
        window = {"strideH": stride, "strideW": stride, "padding": padding}
        settings = options("Conv2D", fusedActivationFunction=activation, **window)
        return self.CONV_2D(x, *self.weights(x, channels, kernel, kernel, depth), settings, **result)

    def file(self, *outputs):
        self.graph.inputs, self.graph.outputs = ([x.index for x in each] for each in (self.inputs, outputs))
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path, *outputs):
        path.write_bytes(self.file(*outputs))
        return path

    def random_inputs(self):
        """Normal floats, or any codes."""
        return [
            self.random(*x.shape)
            if x.dtype.kind == "f"
            else self.rng.integers(0, 256, x.shape).astype(x.dtype)
            for x in self.inputs
        ]


def run_litert(data, inputs):
    """The real values of the outputs, for one sample."""
    session = LiteRt(data)
    return session.run(None, {x["name"]: array for x, array in zip(session.inputs, inputs, strict=True)})
