"""The ways in which the CPU can do a layer, and what to tell the user about it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, Constant, Conv, Curve, MatMul, Pool, Reduce, Softmax
from kpuc.toolchain.ir.moves import Move, Nearest, Pad, Transpose
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.program.crossings import Lookup
from kpuc.toolchain.program.program import CpuReason, Inexpressible


def on_cpu(b: Builder, layer: Layer, operands: Sequence[Value], *, prefer_codes: bool) -> Value:
    """In floats, or on codes where the layer allows it: whichever is preferred and the runtime has."""

    def in_floats() -> Value:
        step = b.on_cpu(layer.with_inputs([x.as_floats(b) for x in operands]), coded=False)
        return Value(layer.shape, step, coded=False)

    def moving_codes() -> Value:
        return Value(layer.shape, b.on_cpu(layer.with_inputs([x.as_codes(b) for x in operands]), coded=True))

    def by_table(curve: Curve) -> Value:
        x = operands[0].as_codes(b)
        return Value(curve.shape, Lookup(x=x, function=curve.function, origin=b.origin, tensor=curve.tensor))

    if not b.target.quantized or any(isinstance(x.home, Constant) for x in operands) or not layer.size:
        return in_floats()
    on_codes: Callable[[], Value]
    if isinstance(layer, Curve):
        on_codes = partial(by_table, layer)
    elif (isinstance(layer, Move) and not (isinstance(layer, Pad) and layer.value)) or (
        isinstance(layer, Pool) and layer.kind == "max"
    ):
        on_codes = moving_codes
    else:
        return in_floats()
    first, second = (on_codes, in_floats) if prefer_codes else (in_floats, on_codes)
    try:
        return first()
    except Inexpressible:
        return second()


def cpu_reason(layer: Layer, obstacle: str | None) -> CpuReason:
    """`obstacle` is why the KPU's ways did not apply, or None if one did and was slower."""
    if obstacle is None:
        return CpuReason(
            "the KPU could do it, but its layers and transfers would cost more in time and memory",
            "No change to the model is needed.",
        )
    reason = _reason(layer)
    return replace(reason, why=obstacle) if obstacle and isinstance(layer, Conv | Pool) else reason


def _reason(layer: Layer) -> CpuReason:
    match layer:
        case Softmax():
            return CpuReason(
                "the KPU cannot divide by a sum",
                "If only the best class matters, cut the model before it with --output.",
            )
        case Binary() if any(isinstance(x, Constant) for x in layer.inputs):
            return CpuReason(
                "its constant differs from cell to cell",
                "Cut the model before it with --output, and apply it only to the results that you keep.",
            )
        case Binary(op="add" | "sub"):
            return CpuReason("the KPU adds only maps of equal size", "Add maps of equal shape.")
        case Binary():
            return CpuReason(
                f"the KPU has no {layer.op} of two computed tensors",
                "Remove gates such as squeeze-and-excite, or put them on small maps.",
            )
        case MatMul():
            return CpuReason("the KPU multiplies only by constant weights", "Use convolutions instead.")
        case Reduce():
            return CpuReason(
                "the KPU has no reduction along these axes",
                "Reduce over whole maps, or over smaller tensors.",
            )
        case Nearest() | Bilinear():
            return CpuReason("a map cannot grow in KPU RAM", "Upsample fewer channels, or smaller maps.")
        case Transpose() if len(layer.shape) > 4:
            return CpuReason(
                "it trades channels for cells, as a transposed convolution or depth-to-space does",
                "Do that on fewer channels, or on smaller maps.",
            )
        case Transpose():
            return CpuReason(
                "the KPU keeps channels first", "Leave maps channels first, or cut before it with --output."
            )
        case Move():
            return CpuReason("it moves cells within a map", "Slice, join and pad along channels only.")
        case Conv() | Pool():
            return CpuReason("the KPU cannot take it", "Use one map at a time, with small square windows.")
    return CpuReason("its data is in main memory", "Put it directly after a convolution.")
