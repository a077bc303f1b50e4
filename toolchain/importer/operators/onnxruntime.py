"""What onnxruntime's optimizer leaves in a file that it saves."""

from kpuc.toolchain.importer import formulas
from kpuc.toolchain.importer.algebra import add, curve, matrix_product, multiply, scale, transpose
from kpuc.toolchain.importer.node import OnnxNode
from kpuc.toolchain.importer.operators.activations import CURVES
from kpuc.toolchain.importer.operators.convolution import NOTE, conv
from kpuc.toolchain.importer.operators.matrices import gemm, swapped
from kpuc.toolchain.importer.operators.normalization import standardized
from kpuc.toolchain.importer.registry import imports
from kpuc.toolchain.ir.expression import X, clamp
from kpuc.toolchain.ir.layer import Layer


@imports("com.microsoft.FusedConv", note=NOTE)
def fused_conv(node: OnnxNode) -> Layer:
    y = add(conv(node), node.input(3)) if node.has_input(3) else conv(node)
    name = node.choice(
        "activation", "Identity", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"
    )
    parameters: tuple[float, ...] = node.attribute("activation_params", ())
    if name in ("Identity", "Clip"):
        return curve(y, clamp(X, *parameters))
    formula, defaults = CURVES[name]
    return curve(y, formula(*parameters[: len(defaults)] or defaults.values()))


@imports("com.microsoft.FusedGemm")
def fused_gemm(node: OnnxNode) -> Layer:
    formula, defaults = CURVES[node.choice("activation", *CURVES)]
    parameters = (node.attribute(f"activation_{name}", value) for name, value in defaults.items())
    return curve(gemm(node), formula(*parameters))


@imports("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(node: OnnxNode) -> Layer:
    factors = []
    for x, side in zip(node.inputs(), "AB", strict=True):
        if node.attribute(f"transBatch{side}", 0):
            x = transpose(x, [*range(1, len(x.shape) - 1), 0, len(x.shape) - 1])
        factors.append(swapped(x, node.attribute(f"trans{side}", 0)))
    return scale(matrix_product(*factors), node.attribute("alpha", 1.0))


@imports("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def biased_gelu(node: OnnxNode) -> Layer:
    x = add(*node.inputs()) if node.has_input(1) else node.input(0)
    return curve(x, formulas.GELU_BY_TANH if node.proto.op_type == "FastGelu" else formulas.GELU)


@imports("com.microsoft.QuickGelu")
def quick_gelu(node: OnnxNode) -> Layer:
    """With an alpha of 1 it is SiLU."""
    formula, _ = CURVES["Swish"]
    return curve(node.input(0), formula(node.attribute("alpha", 1.702)))


@imports("com.microsoft.SkipLayerNormalization")
def residual_layer_normalization(node: OnnxNode) -> list[Layer]:
    total = add(node.input(0), node.input(1))
    total = add(total, node.input(4)) if node.has_input(4) else total
    y, mean, inverse_deviation = standardized(node, total, [len(total.shape) - 1], epsilon=1e-12)
    y = multiply(y, node.input(2))
    return [add(y, node.input(3)) if node.has_input(3) else y, mean, inverse_deviation, total]
