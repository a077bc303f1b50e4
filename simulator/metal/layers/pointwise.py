"""Layers in which each element of the result comes from one element of each source."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kpuc.emitters.kmodel import nnil, v3, v4
from kpuc.simulator.metal.adapter import USE_THE_CPU
from kpuc.simulator.metal.plan import GpuWork, Place, Tensor
from kpuc.simulator.metal.shaders import element_kernel
from kpuc.toolchain.errors import HostError

Limits = tuple[float, float]
UNLIMITED = (-math.inf, math.inf)

# The stack lives in the thread, so a program cannot be split into passes as a long sum is.
_MOST_INSTRUCTIONS = 65_000


def binary(
    plan: GpuWork, a: Tensor, b: Tensor, out: Tensor, op: v4.BinaryOp, limits: Limits = UNLIMITED
) -> None:
    plan.fill(element_kernel("broadcast", "binary"), out, op=op, limits=limits, **_broadcast(a, b, out))


def quantized_binary(plan: GpuWork, a: Tensor, b: Tensor, out: Tensor, layer: v4.QuantizedBinary) -> None:
    kernel = element_kernel("broadcast", "quantized_binary")
    plan.fill(kernel, out, op=layer.op, **_broadcast(a, b, out), **_scalings(layer))


def quantized_add(plan: GpuWork, a: Tensor, b: Tensor, out: Tensor, layer: v3.QuantizedAdd) -> None:
    plan.fill(element_kernel("quantized_add"), out, a=a.place, b=b.place, **_scalings(layer))


def unary(plan: GpuWork, source: Tensor, out: Tensor, op: v4.UnaryOp) -> None:
    plan.fill(element_kernel("unary"), out, source=source.place, op=op)


def logistic(plan: GpuWork, source: Tensor, out: Tensor) -> None:
    plan.fill(element_kernel("logistic"), out, source=source.place)


def look_up(plan: GpuWork, source: Tensor, table: Place, out: Tensor) -> None:
    plan.fill(element_kernel("lookup"), out, source=source.place, table=table)


def quantize(plan: GpuWork, source: Tensor, out: Tensor, layer: v3.Quantize | v4.Quantize) -> None:
    if isinstance(layer, v3.Quantize):
        terms = {"before": -layer.bias, "scale": _reciprocal(layer.scale), "after": 0.0, "first_away": 0}
    else:
        # The board converts in pairs, to even. An odd last element goes as all do on a PC.
        paired = out.count - out.count % 2 if plan.fused else 0
        terms = {"before": 0.0, "scale": layer.scale, "after": layer.zero_point, "first_away": paired}
    plan.fill(element_kernel("quantize"), out, source=source.place, **terms)


def dequantize(plan: GpuWork, source: Tensor, out: Tensor, scale_bias: ArrayLike, offset: int = 0) -> None:
    """Each pair of a scale and a bias serves one run of the last axis."""
    (pairs,) = plan.tables(np.asarray(scale_bias, np.float32))
    plan.fill(
        element_kernel("dequantize"),
        out,
        source=source.place,
        offset=offset,
        pairs=pairs,
        channel_size=out.shape[-1],
    )


def dequantize_v4(plan: GpuWork, source: Tensor, out: Tensor, layer: v4.Dequantize) -> None:
    scale = _reciprocal(layer.scale)
    if plan.fused:
        with np.errstate(all="ignore"):
            dequantize(plan, source, out, (scale, float(np.float32(-layer.zero_point) * np.float32(scale))))
    else:
        dequantize(plan, source, out, (scale, -0.0), offset=-layer.zero_point)


def run_nnil(plan: GpuWork, source: Tensor, out: Tensor, code: bytes) -> None:
    program = [_encode(instruction) for instruction in nnil.disassemble(code)[:-1]]
    if len(program) > _MOST_INSTRUCTIONS:
        raise HostError(
            f"A layer has {len(program):,} NNIL instructions; the GPU runs at most {_MOST_INSTRUCTIONS:,}.",
            USE_THE_CPU,
        )
    (table,) = plan.tables(np.array(program, [("opcode", "<u4"), ("operand", "<f4")]))
    plan.fill(element_kernel("nnil"), out, source=source.place, program=table, length=len(program))


def _encode(instruction: nnil.Instruction) -> tuple[int, float]:
    if isinstance(instruction, float):
        return nnil.CONSTANT_OPCODE, instruction
    return nnil.assemble([instruction])[0], float(instruction is nnil.Control.ONE)


def _reciprocal(scale: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(1) / np.float32(scale))


def _broadcast(a: Tensor, b: Tensor, out: Tensor) -> dict[str, Any]:
    return {"a": a.place, "b": b.place, "a_shape": a.shape, "b_shape": b.shape, "shape": out.shape}


def _scalings(layer: v3.QuantizedAdd | v4.QuantizedBinary) -> dict[str, Any]:
    return {
        "a_scaling": scaling(layer.a_offset, layer.a_mul, layer.a_shift),
        "b_scaling": scaling(layer.b_offset, layer.b_mul, layer.b_shift),
        "scaling": scaling(layer.out_offset, layer.out_mul, layer.out_shift),
    }


def scaling(offset: int, multiplier: int, shift: int) -> tuple[int, int, int]:
    """The runtime cuts a shift to a byte, and only those below 64 are defined."""
    return offset, multiplier, min(shift & 0xFF, 63)
