"""The pretrained models: exact lowering, speed and memory for all, and accuracy for the quick ones."""

import math

import numpy as np
import pytest

from benchmarks.corpus import corpus_models, more_models
from kpuc.driver.compile import compile_graph, plan_build
from kpuc.driver.options import BuildOptions
from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.reports.estimate import estimate
from kpuc.toolchain.firmwares import MAIXPY_MINIMUM
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Conv
from kpuc.toolchain.pricing.costs import program_us
from tests.support.builds import checked_build, decibels, simulate, steps
from tests.support.onnx_nets import Net, assert_close

SMALL = [
    "vww_96",
    "resnet8_cifar10",
    "kws_dscnn",
    "toycar_autoencoder",
    "mnist_valid",
    "mobilenet_v1_025_128",
]
LARGE = [
    "mobilenet_v2",
    "mobilenet_v2_128",
    "mobilenet_v1_075_192",
    "mobilenet_v3_small",
    "squeezenet_v1_1",
    "yolox_nano_224",
    "ultraface_slim_320",
    "ultraface_rfb_320",
    "fastestdet",
    "yunet_320",
]


def check_program(model, program, memory):
    picture = model.evaluation(1)
    assert_close(evaluate(program, picture.batch([0])), model.reference(picture))
    # The bound ignores that the parts of a sheet must be neighbours.
    assert memory.kpu_bytes <= 1.2 * memory.kpu_bound_bytes
    assert memory.main_bytes <= 1.05 * memory.main_bound_bytes
    if peer := model.baselines["nncase"].get("main_memory_bytes"):
        assert memory.file_bytes + memory.main_bytes < peer


@pytest.mark.parametrize("name", LARGE)
def test_large_models_lower_exactly_within_their_targets(corpus, name):
    model = corpus_models(corpus)[name]
    options = BuildOptions(preprocessing=model.preprocessing)
    candidate = plan_build(import_model(model.path), options, lambda _: model.calibration(4)).candidate
    check_program(model, candidate.program, candidate.memory)
    assert program_us(candidate.program) <= 1000 * model.goals["most_ms"]
    assert candidate.memory.file_bytes <= 1024 * model.goals.get("most_file_kib", math.inf)


def test_downloads_that_are_out_of_alignment_are_copied_once():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 22, 22), 8))
    joined = net.Concat(net.Sigmoid(net.conv(x, 1)), net.conv(x, 4), net.Relu(net.conv(x, 9)), axis=1)
    built = checked_build(net.model(net.Gather(joined, np.random.default_rng(0).permutation(14), axis=1)))
    assert program_us(built.program) == pytest.approx(
        1000 * estimate(read_kmodel(built.data)).total_ms, rel=0.01
    )


@pytest.mark.parametrize("name", SMALL)
def test_small_models_meet_every_target(corpus, name):
    model = corpus_models(corpus)[name]
    options = BuildOptions(preprocessing=model.preprocessing)
    built = compile_graph(import_model(model.path), options, lambda _: model.calibration())
    check_program(model, built.program, built.memory)
    assert not built.warnings
    assert not steps(built, Conv)
    assert built.program.target.version == (3 if built.sidecar.inputs[0].spec.coded else 4)

    estimated_ms = estimate(read_kmodel(built.data)).total_ms
    assert estimated_ms <= model.goals["most_ms"]
    assert program_us(built.program) == pytest.approx(1000 * estimated_ms, rel=0.05)

    samples = model.evaluation()
    (expected,), (found,) = model.reference(samples), simulate(built, samples.batch(range(len(samples))))
    expected = expected.reshape(found.shape)
    assert decibels(expected, found) >= model.goals["least_db"]
    assert (expected.argmax(1) == found.argmax(1)).mean() >= model.targets.get("least_agreement", 0)


@pytest.mark.parametrize("name", ["mobilenet_v3_10_classes", "lcnet_050", "unet_transposed"])
def test_modern_networks_fit_the_firmware_that_reads_only_v3(corpus, name):
    model = more_models(corpus)[name]
    options = BuildOptions(
        preprocessing=model.preprocessing, firmware=MAIXPY_MINIMUM, ram_bytes=MAIXPY_MINIMUM.budget_bytes
    )
    plan = plan_build(import_model(model.path), options, lambda _: model.calibration(4))
    assert plan.fits_with_camera
