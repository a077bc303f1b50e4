"""Sound files read bytes that nothing wrote. Each such pattern must pass, and its nearest fault must not."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.model import KmodelV3
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import PoolType
from tests.support.sound_files import averaging, some_weights, validated

UP, CENTRE, DOWN, LEFT = (np.eye(9, dtype=int)[tap].reshape(1, 1, 3, 3) for tap in (1, 4, 7, 3))


def conv(shape, weights, source, out, **options):
    return v3.KpuConv(kpu=averaging(shape, weights, source, out, **options))


def mix(shape, source, out, channels=3, **options):
    return conv(shape, some_weights(channels, shape[0], 1, 1), source, out, **options)


def depthwise(shape, tap, source, out):
    return conv(shape, tap.repeat(shape[0], axis=0), source, out, depthwise=True)


def model_of(*layers, after=(), output=None):
    """3×8×10 at line 100 comes first. The last KPU layer downloads to byte 0."""
    last = replace(layers[-1], flags=v3.MAIN_MEM_OUT)
    return KmodelV3(
        layers=(mix((3, 8, 10), 0, 100), *layers[:-1], last, *after),
        outputs=(output or (0, int(np.prod(last.kpu.descriptor.out_shape))),),
        main_memory_bytes=4096,
    )


def neighbours(gap_weight):
    weights = some_weights(2, 7, 3, 3)
    weights[:, 3] = 0
    weights[1, 3, 2, 2] = gap_weight
    return model_of(mix((3, 8, 10), 0, 108), conv((7, 8, 10), weights, 100, 200))


def one_row_later(pool):
    return model_of(mix((3, 8, 10), 101, 200, pool=pool))


def wider_view(width):
    return model_of(mix((3, 8, 12), 100, 200), mix((3, 8, width), 200, 300))


def shifted_out(tap):
    return model_of(depthwise((3, 9, 10), tap, 100, 200), mix((3, 9, 10), 200, 300))


def rows_of_a_larger_map(second_at):
    return model_of(mix((3, 4, 10), 100, 200), mix((3, 4, 10), 104, second_at), mix((3, 8, 10), 200, 300))


def cropped(columns):
    sizes = {"in_w": 12, "in_h": 8, "in_c": 3, "out_w": columns, "out_h": 8, "out_c": 3}
    window = {"kernel_w": 1, "kernel_h": 1, "stride_w": 1, "stride_h": 1, "pad_w": 0, "pad_h": 0}
    crop = v3.QuantizedMaxPool2D(source=0, out=1000, **sizes, **window)
    return model_of(mix((3, 8, 12), 100, 200), after=[crop], output=(1000, 24 * columns))


def one_cell_of_4x4(tap):
    first = replace(mix((3, 8, 10), 100, 200), flags=v3.MAIN_MEM_OUT, out=1000)
    corner = v3.KpuAddPadding(source=1000, kpu_out=300, channels=6)
    dense = conv((6, 4, 4), tap * some_weights(5, 6, 1, 1), 300, 400)
    return model_of(
        first, corner, dense, after=[v3.KpuRemovePadding(source=0, out=500, channels=5)], output=(500, 5)
    )


def slack_over_sound_bytes(width):
    return model_of(mix((3, 8, 10), 100, 200), mix((3, 8, width), 100, 200), mix((3, 8, 10), 200, 300))


PATTERNS = {
    "a gap channel": (neighbours(0), neighbours(1), 2),
    "a stray last row": (one_row_later(PoolType.PICK_RIGHT_2), one_row_later(PoolType.MAX_2), 1),
    "a wider view": (wider_view(10), wider_view(11), 1),
    "junk shifted out": (shifted_out(UP), shifted_out(LEFT), 1),
    "rows of a larger map": (rows_of_a_larger_map(204), rows_of_a_larger_map(205), 3),
    "a crop on the CPU": (cropped(10), cropped(11), 1),
    "one cell of a 4x4 map": (one_cell_of_4x4(CENTRE + UP), one_cell_of_4x4(DOWN), 3),
    "output slack": (slack_over_sound_bytes(10), slack_over_sound_bytes(9), 3),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_only_what_reaches_an_output_is_a_fault(pattern):
    sound, faulty, layer = PATTERNS[pattern]
    assert validated(sound).errors == ()
    assert [(each.check, each.layer) for each in validated(faulty).errors] == [("unwritten", layer)]


def test_the_blame_skips_a_harmless_earlier_reader():
    model = model_of(mix((3, 8, 10), 101, 200, pool=PoolType.PICK_LEFT_2), mix((3, 5, 5), 200, 300))
    assert [(each.check, each.layer) for each in validated(model).errors] == [("unwritten", 2)]


@given(st.integers(0, 10**6))
@settings(max_examples=25)
def test_a_channel_is_reported_exactly_when_noise_in_memory_changes_it(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(3, 6)), int(rng.integers(8, 10)), int(rng.integers(9, 12)))
    weights = (rng.random((4, shape[0], 3, 3)) < 0.06).astype(int)
    pool = rng.choice([pool for pool in PoolType if pool.stride < 4])
    shifted = depthwise(shape, [UP, CENTRE, DOWN, LEFT][seed % 4], int(rng.integers(100, 102)), 200)
    model = model_of(shifted, conv(shape, weights, 200, 300, pool=PoolType(pool)))
    picture = rng.integers(0, 256, (1, 3, 8, 10), np.uint8)
    runs = [Simulator(write_kmodel(model), threads=1, noise_seed=n).run([picture])[0] for n in range(4)]
    changes = np.ptp(runs, axis=0).reshape(4, -1).any(axis=1)
    size = model.outputs[0][1] // 4
    reported = [not validated(replace(model, outputs=((n * size, size),))).ok for n in range(4)]
    assert reported == changes.tolist()
