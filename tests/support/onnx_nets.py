"""Small ONNX models in a few lines, and onnxruntime's results for them.

net = Net()
x = net.input(1, 3, 8, 8)
model = net.model(net.Add(net.Relu(net.conv(x, 3)), x))
inputs = random_inputs(model, samples=2)
expected = run_onnxruntime(model, inputs)
"""

import functools
import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Net:
    """Tensors are names. `net.AnyOperator(*inputs, **attributes)` adds a node; see `op`."""

    def __init__(self, opset=13, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.inputs, self.nodes, self.initializers = [], [], []

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def input(self, *shape, name=None, dtype=np.float32):
        """A length may be a string, which makes it symbolic."""
        name = name or (f"input{len(self.inputs)}" if self.inputs else "input")
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, name=None):
        """Python floats become float32 and Python integers int64; arrays keep their type."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = name or f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def op(self, op_type, *inputs, name=None, outputs=1, **attributes):
        """An input is a name, None to leave it out, or a constant. Several outputs come as a list."""
        name = name or f"{op_type.lower()}{len(self.nodes)}"
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{name}_out{index or ''}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def conv(self, x, channels, kernel=3, stride=1, pads=None, group=1, dilation=1, name=None):
        """Random weights that keep the signal's size. `pads` is one number or ONNX's four; None is "same"."""
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        if pads is None:
            pads = [length // 2 * dilation for length in kernel] * 2
        taps = (self.shape(x)[1] // group, *kernel)
        return self.Conv(
            x,
            self.random(channels, *taps, scale=math.sqrt(2 / math.prod(taps))),
            self.random(channels, scale=0.1),
            name=name,
            kernel_shape=kernel,
            strides=[stride] * 2,
            pads=[pads] * 4 if isinstance(pads, int) else pads,
            dilations=[dilation] * 2,
            group=group,
        )

    def dense(self, x, features, name=None):
        width = self.shape(x)[1]
        weights = self.random(features, width, scale=math.sqrt(2 / width))
        return self.Gemm(x, weights, self.random(features, scale=0.1), name=name, transB=1)

    def batch_norm(self, x):
        gamma, beta, mean, spread = self.random(4, self.shape(x)[1], scale=0.2)
        return self.BatchNormalization(x, 1 + gamma, beta, mean, np.exp(spread))

    def shape(self, x):
        """By ONNX's shape inference over all nodes so far. A symbolic length is 1."""
        graph = self.model(x).graph
        return _shape(next(value for value in (*graph.input, *graph.output) if value.name == x))

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.initializers)
        domains = dict.fromkeys(node.domain for node in self.nodes if node.domain)
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in domains)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model, data_prop=True)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path


def random_inputs(model, samples=1, seed=0):
    """Normal values for each input, with a first axis over samples."""
    rng = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}
    shapes = [_shape(value) for value in model.graph.input if value.name not in constants]
    return [rng.standard_normal((samples, *shape)).astype(np.float32) for shape in shapes]


def run_onnxruntime(model, inputs):
    """The outputs of a model or a model file. All arrays have a first axis over samples."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    results = [
        session.run(None, {name: np.asarray(x) for name, x in zip(names, sample, strict=True)})
        for sample in zip(*inputs, strict=True)
    ]
    return [np.stack(output) for output in zip(*results, strict=True)]


def assert_close(found, expected, tolerance=1e-4):
    """Each output has the expected shape, and is within `tolerance` of its largest expected value."""
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        theirs = theirs.astype(np.float64)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)


def _shape(value):
    return tuple(dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim)


def upsampler():
    """Its upsampling is faster on the KPU, and takes less memory on the CPU."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 6, 6), 32))
    return net.model(net.conv(net.Resize(x, "", np.float32([1, 1, 2, 2])), 4))
