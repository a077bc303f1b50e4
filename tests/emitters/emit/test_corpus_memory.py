"""benchmarks/memory.py has every model. These are the small ones, and the one that is hardest to pack."""

import pytest

from benchmarks.corpus import corpus_models
from kpuc.driver.compile import plan_build
from kpuc.driver.options import BuildOptions
from kpuc.toolchain.importer.load import import_model


@pytest.mark.parametrize(
    "name", ["mnist_valid", "kws_dscnn", "resnet8_cifar10", "toycar_autoencoder", "yolox_nano_224"]
)
def test_memory_is_near_its_bounds_and_below_nncase(corpus, name):
    model = corpus_models(corpus)[name]
    options = BuildOptions(preprocessing=model.preprocessing)
    memory = plan_build(import_model(model.path), options, lambda _: model.calibration(12)).candidate.memory
    assert memory.main_bytes <= 1.05 * memory.main_bound_bytes
    assert memory.kpu_bytes <= 1.05 * memory.kpu_bound_bytes
    assert memory.file_bytes + memory.main_bytes < model.baselines["nncase"]["main_memory_bytes"]
