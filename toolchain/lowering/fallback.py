"""The ways in which the CPU can do a layer."""

from collections.abc import Callable, Sequence
from functools import partial

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant, Curve, Pool
from kpuc.toolchain.ir.moves import Move, Pad
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.program.crossings import Lookup
from kpuc.toolchain.program.program import Inexpressible


def on_cpu(
    b: Builder, layer: Layer, operands: Sequence[Value], *, prefer_codes: bool, roundings: float = 0.0
) -> Value:
    """In floats, or on codes where the layer allows it: whichever is preferred and the runtime has.

    A table of codes is charged with `roundings`.
    """

    def in_floats() -> Value:
        step = b.on_cpu(layer.with_inputs([x.as_floats(b) for x in operands]), coded=False)
        return Value(layer.shape, step, coded=False)

    def moving_codes() -> Value:
        return Value(layer.shape, b.on_cpu(layer.with_inputs([x.as_codes(b) for x in operands]), coded=True))

    def by_table(curve: Curve) -> Value:
        x = operands[0].as_codes(b)
        step = Lookup(x=x, function=curve.function, roundings=roundings, origin=b.origin, tensor=curve.tensor)
        return Value(curve.shape, step)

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
