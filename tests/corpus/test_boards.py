"""Pretrained models, for a board on which one of their patterns has failed."""

import pytest

from benchmarks.corpus import corpus_models
from kpuc.driver.compile import compile_graph
from kpuc.driver.options import BuildOptions
from kpuc.probing.trials import trials
from kpuc.toolchain.firmwares import SDK
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.patterns import Pattern


@pytest.mark.parametrize("name", ["resnet8_cifar10", "mnist_valid"])
def test_each_pattern_of_a_build_has_a_probe_and_can_be_avoided(corpus, name):
    model = corpus_models(corpus)[name]
    graph, samples = import_model(model.path), model.calibration(2)

    def patterns(*avoided):
        options = BuildOptions(preprocessing=model.preprocessing, avoided=frozenset(avoided))
        return set(map(Pattern, compile_graph(graph, options, lambda _: samples).sidecar.unprecedented))

    used = patterns()
    assert used and used <= {trial.pattern for trial in trials(SDK)}
    assert [pattern for pattern in used if pattern in patterns(pattern)] == []
