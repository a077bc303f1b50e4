"""Runs a model on the GPU beside the reference kernels."""

import numpy as np

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.simulator.simulate import Simulator


def on_both(model, inputs, **options):
    """The first output, from the GPU and from the reference."""
    data = write_kmodel(model)
    return [Simulator(data, backend, **options).run(inputs)[0] for backend in ("metal", "reference")]


def assert_same(model, inputs, **options):
    found, expected = on_both(model, inputs, **options)
    np.testing.assert_array_equal(found, expected, strict=True)
    return found


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_codes(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
