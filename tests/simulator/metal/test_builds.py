"""What the compiler writes gives the same results on the GPU as on the reference kernels."""

import numpy as np
import pytest

import kpuc
from benchmarks.corpus import corpus_models
from benchmarks.metal import build, model_inputs, verdict, worst_decibels


@pytest.mark.parametrize("name", ["mnist_valid", "kws_dscnn", "resnet8_cifar10"])
def test_a_quantized_build_equals_the_reference(corpus, name):
    model = corpus_models(corpus)[name]
    built, inputs = build(model), model_inputs(model, 2)
    found, expected = (built.run(inputs, backend=backend) for backend in ("metal", "reference"))
    assert verdict(found, expected) != "DIFFERENT"


def test_a_float_build_equals_onnxruntime(corpus):
    model = corpus_models(corpus)["resnet8_cifar10"]
    found = kpuc.build(model.path, float=True, ram="unlimited").run(model_inputs(model, 2), backend="metal")
    assert worst_decibels(found, model.reference(model.evaluation(2))) >= 60


def test_the_verdict_tells_a_last_bit_from_a_code():
    x = np.float32([1, 2])
    verdicts = [verdict([ours], [x]) for ours in (x, x * 1.000001, x + 1 / 255)]
    assert verdicts == ["identical", "within tolerance", "DIFFERENT"]
