"""How a file takes its input. v3 has no place to describe it, so its runtime learns it from the first layer.

That layer is a convolution of the whole input, which the runtime puts straight into KPU RAM, or a dense layer
on the CPU, to which it copies floats.
"""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.chip import CHANNELS, COLUMNS, ROWS, channels_per_line
from kpuc.toolchain.ir.arrays import Shape
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.lowering.machinery.builder import Builder
from kpuc.toolchain.lowering.machinery.frames import Axis
from kpuc.toolchain.lowering.machinery.maps import Map, planes_of
from kpuc.toolchain.lowering.machinery.sheets import RECASTING
from kpuc.toolchain.lowering.machinery.values import Value
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.cells import Region
from kpuc.toolchain.program.cpu_steps import Dense, behind_reshapes
from kpuc.toolchain.program.crossings import CodedInput
from kpuc.toolchain.program.kpu_steps import KpuCopy, KpuLayer, KpuStep, Upload
from kpuc.toolchain.program.program import Inexpressible, Program
from kpuc.toolchain.program.sheet_steps import Planes
from kpuc.toolchain.target import Target


def require_takes_inputs(inputs: tuple[Input, ...], target: Target) -> None:
    if target.version == 3 and len(inputs) > 1:
        raise Inexpressible(_named(inputs[1]), 3, "it takes only one input")


def input_value(b: Builder, x: Input, *, wanted_in_kpu_ram: bool, may_be_tall: bool) -> Value:
    """`may_be_tall` says that its readers can take a map of too many rows."""
    if not isinstance(x, CodedInput):
        return Value(x.shape, x, coded=False)
    _, channels, height, width = x.shape
    problem = CHANNELS.violation(channels) or COLUMNS.violation(width)
    dims = x.shape[1:]
    if b.target.version == 3:
        if not problem and height > ROWS.most and may_be_tall:
            dims = _declared_shape(b, dims)
        if problem := problem or ROWS.violation(dims[1]):
            raise Inexpressible(_named(x), 3, f"the input goes straight to the KPU, and has {problem}")
    elif problem or not wanted_in_kpu_ram or not (ROWS.allows(height) or may_be_tall):
        return Value(x.shape, x)
    placed: KpuStep = b.shared(Upload(x=x, dims=dims, origin=b.origin))
    if placed.shape != x.shape[1:]:
        everything = Region(range(height), range(width))
        placed = Planes(x=placed, dims=x.shape[1:], used=np.ones(channels, bool), valid=everything)
    return Value(x.shape, Map(planes_of(placed), Axis.holding(height), Axis.holding(width)))


def _declared_shape(b: Builder, dims: Shape) -> Shape:
    """The same bytes as more channels of fewer rows, where the firmware takes any picture of that size."""
    channels, height, width = dims
    if (
        b.target.firmware.checks_input_shape
        or channels_per_line(width) > 1
        or not b.may(Pattern.OTHER_INPUT_SHAPE, *RECASTING)
    ):
        return dims
    rows = (
        n
        for n in range(ROWS.most, ROWS.least - 1, -1)
        if height % n == 0 and CHANNELS.allows(channels * height // n)
    )
    return next(((channels * height // n, n, width) for n in rows), dims)


def with_opening(program: Program) -> Program:
    """Names a v3 program's first layer. Where none will do, one is added whose result nothing reads."""
    first = program.outputs[0]
    if not program.inputs:
        raise Inexpressible(first, 3, "the format has one input, and the model has 0")
    (x,) = program.inputs
    opening: Layer | None
    if isinstance(x, CodedInput):
        match program.readers[x]:
            case [Upload() as placed] if placed.size == x.size:
                layers = (reader for reader in program.readers[placed] if isinstance(reader, KpuLayer))
                # A 1×1 layer on a partly filled line would be without precedent.
                dummy = KpuCopy(
                    x=placed, depthwise=False, wide=True, picks=np.zeros(1, int), origin=(x.name,)
                )
                return replace(program, opening=next(layers, dummy))
        raise Inexpressible(first, 3, "a file must start with a convolution of the whole input")
    opening = next((step for step in program.layers if _is_dense_of(step, x)), None)
    if opening is None and not program.target.any_opening:
        reader = next((step for step in program.layers if step.origin and step is not x), first)
        raise Inexpressible(reader, 3, "a file with a float input must start with a dense layer on the CPU")
    return replace(program, opening=opening or _dummy_dense(x))


def _is_dense_of(step: Layer, x: Input) -> bool:
    return isinstance(step, Dense) and step.shape[0] == 1 and behind_reshapes(step)[-1] is x


def _dummy_dense(x: Input) -> Dense:
    weights, bias = np.zeros((1, x.size), np.float32), np.zeros(1, np.float32)
    return Dense(x=Reshape(x=x, dims=(1, x.size)), weights=weights, bias=bias, origin=(x.name,))


def _named(x: Input) -> Input:
    return replace(x, origin=(x.name,))
