"""Finds the patterns without precedent in any kmodel, from its bytes alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.kpu import KpuLayer
from kpuc.emitters.kmodel.model import Kmodel, KpuConv
from kpuc.emitters.kmodel.regions import input_regions
from kpuc.emitters.sidecar import Sidecar
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT, DMA_BYTES, DMA_COLUMNS, PoolType, channels_per_line
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.patterns import (
    MOST_DMA_BYTES,
    MOST_DMA_DOWNLOADS,
    MOST_KPU_LAYERS,
    USUAL_SHIFT,
    Pattern,
    by_risk,
    is_large_download,
    is_unusual_download_pool,
    is_wide_for_sliding,
)
from kpuc.validation.steps import Step, steps_of
from kpuc.validation.views import view_patterns

Found = dict[Pattern, tuple[int, ...]]
"""The layers that have each pattern, the riskiest first."""


def find_patterns(model: Kmodel, firmware: Firmware, sidecar: Sidecar | None = None) -> Found:
    """Only the sidecar can tell that an input is declared in another shape than its own."""
    steps = steps_of(model)
    on_kpu = [step for step in steps if isinstance(step.layer, KpuConv)]
    pairs = [
        *((pattern, step.index) for step in steps for pattern in _step_patterns(step, model.weight_bytes)),
        *view_patterns(input_regions(model), steps),
        *((Pattern.MANY_LAYERS, step.index) for step in on_kpu[MOST_KPU_LAYERS:]),
        *(_download_patterns(steps) if firmware.downloads_by_dma else ()),
    ]
    if sidecar and model.version == 3 and (region := input_regions(model)[0]).in_lines:
        pairs += [(Pattern.OTHER_INPUT_SHAPE, 0)] * (
            region.shape[-2:] != sidecar.inputs[0].spec.board_shape[-2:]
        )
    return {
        pattern: tuple(sorted({index for each, index in pairs if each is pattern}))
        for pattern in by_risk(pattern for pattern, _ in pairs)
    }


def download_oddity(step: Step) -> str | None:
    """What sets a v3 download apart in the ways that are suspected of hanging DMA."""
    if not isinstance(step.layer, v3.KpuConv) or not step.layer.downloads:
        return None
    download = step.writes[1]
    if step.layer.kpu.descriptor.depthwise:
        return "is from a depthwise layer"
    if not DMA_COLUMNS.allows(download.shape[-1]):
        return f"is {download.shape[-1]} wide (over {DMA_COLUMNS.most})"
    if not DMA_BYTES.least <= download.count <= MOST_DMA_BYTES:
        return f"has {download.count:,} bytes (outside {DMA_BYTES.least} to {MOST_DMA_BYTES:,})"
    return None


def _download_patterns(steps: Sequence[Step]) -> Iterator[tuple[Pattern, int]]:
    count = 0
    for step in steps:
        if isinstance(step.layer, v3.KpuConv) and step.layer.downloads:
            descriptor, count = step.layer.kpu.descriptor, count + 1
            tests = {
                Pattern.ODD_DOWNLOAD: download_oddity(step) is not None,
                Pattern.MANY_DOWNLOADS: count > MOST_DMA_DOWNLOADS,
                Pattern.POOLED_DOWNLOAD: is_unusual_download_pool(descriptor.pool),
                Pattern.LARGE_DOWNLOAD: is_large_download(*descriptor.out_shape[1:]),
            }
            yield from ((pattern, step.index) for pattern, holds in tests.items() if holds)


def _step_patterns(step: Step, weight_bytes: int) -> list[Pattern]:
    if not isinstance(step.layer, KpuConv):
        return []
    tests = _descriptor_tests(step.layer.kpu) | _table_tests(step.layer.kpu)
    return [
        pattern for pattern, holds in (tests | {Pattern.WIDE_WEIGHTS: weight_bytes == 2}).items() if holds
    ]


def _descriptor_tests(kpu: KpuLayer) -> dict[Pattern, bool]:
    layer = kpu.descriptor
    channels, rows, columns = layer.in_shape
    group, in_parts = channels_per_line(columns), layer.loads > 1
    is_pointwise = layer.kernel == 1 and not layer.depthwise
    last_load = layer.out_shape[0] - (layer.loads - 1) * (layer.o_ch_num_coef + 1)
    return {
        Pattern.MEAN_POOL: layer.pool.kind == "mean",
        Pattern.UNALIGNED_LOADS: in_parts and layer.para_size % 8 > 0,
        Pattern.SINGLE_DEPTHWISE: layer.depthwise and channels == 1,
        Pattern.PARTIAL_DEPTHWISE: layer.depthwise and channels % group > 0,
        Pattern.UNEVEN_LOADS: is_pointwise and in_parts and (channels % 8 > 0 or last_load == 1),
        Pattern.PARTIAL_PAIR: is_pointwise and group == 2 and channels % 2 > 0,
        Pattern.WIDE_SLIDING_POOL: layer.pool == PoolType.MAX_2_STRIDE_1 and is_wide_for_sliding(columns),
        Pattern.ODD_HEIGHT: layer.pool in (PoolType.PICK_LEFT_2, PoolType.PICK_RIGHT_2) and rows % 2 > 0,
    }


def _table_tests(kpu: KpuLayer) -> dict[Pattern, bool]:
    table = kpu.activation
    return {
        Pattern.CONSTANT_SEGMENT: bool(table.mul[0] == 0 and table.bias[0] != 0),
        Pattern.PARKED_AT_LIMIT: bool(np.any(table.start == ACCUMULATOR_LIMIT - 1)),
        Pattern.FINE_SHIFT: bool(np.any(table.shift > USUAL_SHIFT)),
    }
