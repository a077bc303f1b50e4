"""Each KPU layer against the chip's rules. The vendor's simulators work from the shapes and check none."""

from collections.abc import Iterator

import numpy as np

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.descriptor import Descriptor
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.model import Kmodel, KpuConv
from kpuc.simulator.checks import accumulator_bounds
from kpuc.simulator.faults.descriptors import descriptor_faults, most_channels_in_a_load
from kpuc.toolchain.chip import (
    ACCUMULATOR_BITS,
    ACCUMULATOR_LIMIT,
    CHANNELS,
    COLUMNS,
    ROWS,
    PoolType,
)
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step


def descriptor_problems(model: Kmodel, step: Step) -> Iterator[Problem]:
    if not isinstance(step.layer, KpuConv):
        return
    kpu = step.layer.kpu
    for fault in descriptor_faults(kpu.descriptor, model.weight_bytes):
        yield step.error("descriptor", fault)
    yield from _limit_problems(step, kpu.descriptor)
    yield from _load_problems(step, kpu.descriptor, model.weight_bytes)
    yield from _flag_problems(step, kpu.descriptor, model.version)
    yield from _zero_point_problems(step, kpu.descriptor)
    yield from _arithmetic_problems(step, kpu)


def weight_zero(descriptor: Descriptor) -> float:
    """The stored weight that has no effect. If it is not a whole number, every weight has one."""
    return -descriptor.arg_x / (1 << descriptor.shr_x)


def _limit_problems(step: Step, descriptor: Descriptor) -> Iterator[Problem]:
    for name, shape in (("input", descriptor.in_shape), ("output", descriptor.out_shape)):
        for limit, found in zip((CHANNELS, ROWS, COLUMNS), shape, strict=True):
            if violation := limit.violation(found):
                yield step.error("limits", f"the {name} has {violation}")
    if descriptor.depthwise and descriptor.pool != PoolType.NONE:
        yield step.error("limits", f"pool_type is {descriptor.pool_type}, but a depthwise layer cannot pool")
    if descriptor.pool.kind == "mean":
        what = (
            "the mean pool rounds down in the simulator, but to the nearest code by one report from a board"
        )
        yield step.warning("mean-pool", what, "Build it again: kpuc does not use that pool.")
    if descriptor.depthwise and descriptor.kernel == 1:
        yield step.warning("unproven", "the kernel is a depthwise 1×1, which no shipped file has")
    if isinstance(step.layer, v4.KpuConv2D) and step.layer.batches < 1:
        yield step.error("limits", "the batch is empty")


def _load_problems(step: Step, descriptor: Descriptor, weight_bytes: int) -> Iterator[Problem]:
    channels, kernel = descriptor.in_shape[0], descriptor.kernel
    most = most_channels_in_a_load(descriptor, weight_bytes)
    if descriptor.o_ch_num_coef >= most:
        what = f"a weight load has {descriptor.o_ch_num_coef + 1} channels; the buffer safely takes {most}"
        # nncase exceeds the safe size for these layers, so the chip may put up with it.
        yield (step.warning if kernel == 1 and channels % 8 else step.error)("weight-loads", what)
    if descriptor.depthwise and descriptor.loads > 1:
        yield step.warning("unproven", "depthwise weights come in several loads, as in no shipped file")


def _flag_problems(step: Step, descriptor: Descriptor, version: int) -> Iterator[Problem]:
    # v4's runtime overwrites both. v3's sets the one that it needs and clears neither.
    for name in ("int_en", "send_data_out") if version == 3 else ():
        if getattr(descriptor, name):
            yield step.error("descriptor", f"{name} is 1; the runtime needs it to be 0 in the file")
    if descriptor.unnamed_bits:
        yield step.warning("descriptor", "the descriptor has bits set that belong to no field")


def _zero_point_problems(step: Step, descriptor: Descriptor) -> Iterator[Problem]:
    input_zero = -descriptor.arg_w / (1 << descriptor.shr_w)
    if input_zero % 1 or weight_zero(descriptor) % 1:
        yield step.warning(
            "zero-points", "shr_w or shr_x drops bits, and how the chip rounds then is unknown"
        )
        return
    product = descriptor.kernel**2 * input_zero * weight_zero(descriptor)
    if descriptor.arg_add != product:
        what = f"arg_add is {descriptor.arg_add} where arg_w and arg_x give {product:.0f}"
        yield step.warning("zero-points", what)
    if descriptor.kernel > 1 and descriptor.pad_value != input_zero:
        what = f"pad_value is {descriptor.pad_value} where arg_w gives the zero point {input_zero:.0f}"
        yield step.warning("zero-points", what)


def _arithmetic_problems(step: Step, kpu: KpuLayer) -> Iterator[Problem]:
    sums = np.stack(accumulator_bounds(kpu)).astype(float)
    table = kpu.batch_norm
    scaled = sums * table.mul / 2.0**table.shift + table.add
    for what, values in (("sum", sums), ("batch-norm result", scaled)):
        worst = np.maximum(values, -1 - values).max(axis=0)
        if worst.max() >= ACCUMULATOR_LIMIT:
            channel = int(worst.argmax())
            yield step.error(
                "overflow",
                f"channel {channel}'s {what} can reach {worst[channel]:.3g}, "
                f"which overflows the KPU's {ACCUMULATOR_BITS}-bit accumulator",
            )
            break
    if (table.mul < 0).any():
        yield step.warning("unproven", "a batch-norm multiplier is negative, as in no shipped file")
    if (np.diff(kpu.activation.start) < 0).any():
        yield step.warning("unproven", "the activation's segments are out of order, as in no shipped file")
