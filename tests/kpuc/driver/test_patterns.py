"""The compiler's choices, against what an independent scan finds in the bytes."""

from pathlib import Path

import numpy as np
import pytest

import kpuc
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.model import KpuConv
from kpuc.toolchain.chip import ACCUMULATOR_LIMIT
from kpuc.toolchain.firmwares import MAIXPY, SDK
from kpuc.toolchain.patterns import NEVER_EMITTED, USUAL_PATTERNS, Pattern
from kpuc.validation.precedent import find_patterns
from kpuc.validation.validate import validate_kmodel
from tests.support.builds import build, checked_build
from tests.support.onnx_nets import Net
from tests.support.random_networks import random_network


def patterns_of(built, firmware=SDK):
    return set(find_patterns(read_kmodel(built.data), firmware, built.sidecar))


def network(shape, body):
    net = Net()
    outputs = body(net, net.input(1, *shape))
    return net.model(*(outputs if isinstance(outputs, list) else [outputs]))


def stem(net, x, channels=8):
    return net.Relu(net.conv(x, channels))


def max_pool(net, x, size, stride):
    return net.MaxPool(x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def odd_rows(net, x):
    return net.Slice(x, [1, 0], [99, 99], [2, 3], [2, 2])


def doubled(net, x):
    return net.conv(net.Resize(stem(net, x), "", np.float32([1, 1, 2, 2])), 2, stride=2)


def gated(net, x):
    x = stem(net, x, 16)
    return net.conv(net.Mul(x, net.Sigmoid(net.conv(x, 16))), 2, stride=2)


def squeezed(net, x):
    x = stem(net, x, 32)
    for _ in range(6):
        x = net.Relu(net.conv(net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 32, 1))), 32, 1))
    return net.conv(x, 2)


USERS = {
    Pattern.MANY_DOWNLOADS: ((3, 8, 8), lambda net, x: [net.conv(stem(net, x), 4) for _ in range(5)]),
    Pattern.POOLED_DOWNLOAD: ((3, 16, 16), lambda net, x: net.conv(stem(net, x), 4, stride=2)),
    Pattern.LARGE_DOWNLOAD: ((3, 24, 24), lambda net, x: net.conv(stem(net, x), 4)),
    Pattern.WIDE_SLIDING_POOL: ((3, 12, 20), lambda net, x: net.conv(max_pool(net, stem(net, x), 3, 1), 4)),
    Pattern.ODD_HEIGHT: ((3, 17, 16), lambda net, x: net.conv(net.conv(x, 8, stride=2, pads=[0] * 4), 4)),
    Pattern.FLAT_VIEW: ((3, 40, 64), gated),
    Pattern.MERGED_VIEW: ((3, 8, 16), gated),
    Pattern.HALF_LINES: ((3, 8, 40), lambda net, x: net.conv(stem(net, x), 4)),
    Pattern.TALL_VIEW: ((3, 12, 12), doubled),
    Pattern.OTHER_INPUT_SHAPE: ((1, 300, 40), lambda net, x: net.conv(stem(net, x, 4), 2, stride=2)),
    Pattern.OTHER_WIDTH: ((3, 8, 9), lambda net, x: net.conv(net.conv(stem(net, x), 8, stride=2), 4)),
    Pattern.SHARED_TENSOR: ((3, 29, 32), lambda net, x: net.conv(net.conv(stem(net, x), 8, stride=2), 4)),
    Pattern.ROW_RANGE: ((3, 16, 16), lambda net, x: net.conv(net.conv(odd_rows(net, stem(net, x)), 8, 1), 4)),
    Pattern.NEIGHBOURS: ((3, 8, 8), lambda net, x: net.conv(net.Concat(stem(net, x), x, axis=1), 4)),
    Pattern.CHANNEL_RANGE: ((3, 8, 8), lambda net, x: net.conv(net.conv(stem(net, x, 6), 6, group=6), 4)),
    Pattern.CONSTANT_SEGMENT: ((3, 8, 8), lambda net, x: net.conv(silu(net, net.conv(x, 8)), 4)),
    Pattern.FINE_SHIFT: ((3, 8, 8), lambda net, x: net.conv(net.LeakyRelu(net.Sub(net.conv(x, 8), 3.0)), 4)),
    Pattern.MANY_LAYERS: ((3, 8, 8), squeezed),
}


def test_every_pattern_of_a_default_build_has_a_case():
    assert set(USERS) == USUAL_PATTERNS - {Pattern.WIDE_WEIGHTS}


@pytest.mark.parametrize("pattern", USERS, ids=lambda pattern: pattern.name)
def test_a_pattern_is_found_where_it_is_used_and_can_be_avoided(pattern):
    model = network(*USERS[pattern])
    assert pattern in patterns_of(build(model))
    assert pattern not in patterns_of(checked_build(model, avoided=frozenset([pattern]), least_db=18))


@pytest.mark.parametrize("pattern", USERS, ids=lambda pattern: pattern.name)
def test_a_conservative_build_has_none(pattern):
    assert patterns_of(checked_build(network(*USERS[pattern]), conservative=True, least_db=18)) == set()


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_keep_to_ordinary_descriptors(seed):
    assert not patterns_of(build(random_network(seed, length=4))) & NEVER_EMITTED


@pytest.mark.parametrize("conservative", [False, True])
@pytest.mark.parametrize(
    ("channels", "outputs", "kernel", "width"),
    [(511, 20, 3, 4), (250, 300, 1, 4), (256, 241, 1, 4), (5, 8, 1, 20)],
)
def test_awkward_counts_of_channels_get_ordinary_loads(channels, outputs, kernel, width, conservative):
    model = network((3, 4, width), lambda net, x: net.conv(stem(net, x, channels), outputs, kernel))
    assert not patterns_of(checked_build(model, conservative=conservative)) & NEVER_EMITTED


def test_unused_segments_are_parked_as_the_vendor_parks_them():
    layers = read_kmodel(build(network((3, 8, 8), stem)).data).layers
    table = next(layer.kpu.activation for layer in layers if isinstance(layer, KpuConv))
    assert (ACCUMULATOR_LIMIT - table.start[-3:]).tolist() == [14, 13, 12]
    assert not (table.mul[-3:].any() or table.shift[-3:].any() or table.bias[0])


def test_a_conservative_build_says_what_it_cannot_do_without():
    net = Net()
    x = net.input(1, 3, 4, 4)
    for _ in range(54):
        x = stem(net, x, 4)
    summary = " ".join(kpuc.build(net.model(x), conservative=True).summary().split())
    assert "has more than 52 KPU layers (low risk). The model cannot do without this." in summary


def test_a_pattern_that_failed_on_the_board_is_never_used():
    def deep(net, x):
        for _ in range(54):
            x = stem(net, x, 4)
        return x

    options = {"avoided": frozenset([Pattern.MANY_LAYERS]), "version": 3}
    with pytest.raises(kpuc.ModelError, match="more than 52 KPU layers, which failed on the board"):
        build(network((3, 4, 4), deep), **options)


def test_a_classifier_for_maixpy_is_not_said_to_hang_elsewhere():
    def classifier(net, x):
        return net.dense(net.Flatten(net.GlobalAveragePool(stem(net, stem(net, x), 32))), 2)

    built = build(network((3, 6, 6), classifier), firmware=MAIXPY)
    assert validate_kmodel(built.data, firmware=SDK).warnings == ()


def test_public_files_have_none(corpus):
    for path in (corpus / "kmodels").glob("v[34]_*/model.kmodel"):
        assert find_patterns(read_kmodel(path.read_bytes()), SDK) == {}, path
        assert not [each for each in validate_kmodel(path.read_bytes()).warnings if each.check == "dma"]


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[3] / "docs" / "precedent.md").read_text(encoding="utf-8")
    rows = (f"| {p.risk} | {p.value} | {'yes' if p in USUAL_PATTERNS else 'no'} |\n" for p in Pattern)
    assert "---|\n" + "".join(rows) + "\n" in page
