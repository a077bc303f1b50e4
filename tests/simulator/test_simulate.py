from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.simulator.backend import Probe
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import DataError, KmodelError, OptionError
from tests.support.kmodels import codes, floats, identity_layer, kpu_range, small_kmodel, v4_model

X = np.random.default_rng(0).integers(0, 256, (150, 3, 16, 16), np.uint8)


def test_threads_batches_formats_and_noise_change_nothing():
    alone = Simulator(small_kmodel(3), "reference", threads=1)
    expected = np.concatenate([alone.run([x])[0] for x in X])
    assert expected.shape == (150, 640)
    assert len(np.unique(expected)) > 100
    for version, threads, seed in [(3, 1, None), (3, 3, 1), (4, 2, 2)]:
        simulator = Simulator(small_kmodel(version), threads=threads, noise_seed=seed)
        np.testing.assert_array_equal(simulator.run([X])[0], expected)
        np.testing.assert_array_equal(simulator.run([X[:2]])[0], expected[:2])


def test_no_samples_give_no_results():
    assert Simulator(small_kmodel()).run([X[:0]])[0].shape == (0, 640)


def test_runs_up_to_a_layer():
    simulator = Simulator(small_kmodel())
    before_dequantize = simulator.run_to(-2, [X[:2]])
    assert before_dequantize.shape == (2, 10, 8, 8)
    np.testing.assert_array_equal(before_dequantize.reshape(2, -1) / 8 - 8, simulator.run([X[:2]])[0])


def test_a_probe_outside_memory_is_refused():
    simulator = Simulator(small_kmodel())
    with pytest.raises(OptionError, match="out of range: working memory"):
        simulator.probe([Probe(1, replace(simulator.outputs[0], start=1 << 20))], [X[0]])


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_v4_batch_and_two_inputs(backend):
    shape = (2, 3, 4, 17)
    layers = [
        v4.KpuUpload(source=codes(0, 408), out=kpu_range(0, shape[1:], 2), in_shape=shape),
        v4.KpuConv2D(main_out=codes(512, 408), batches=2, kpu=identity_layer(shape[1:], out_line=16)),
    ]
    inputs = [(codes(0, 408), shape), (floats(1024, 2), (2,))]
    simulator = Simulator(write_kmodel(v4_model(layers, inputs, [codes(512, 408), floats(1024, 2)])), backend)
    x = X.reshape(150, -1)[:3, :408]
    images, numbers = simulator.run([x, np.arange(6.0)])
    np.testing.assert_array_equal(images, x)
    assert numbers.tolist() == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(DataError, match="different numbers of samples"):
        simulator.run([x, np.arange(4.0)])


def test_floats_beside_codes_are_added_in_the_firmwares_order():
    rng = np.random.default_rng(0)
    sizes = {"a_rows": 1, "a_cols": 200, "b_cols": 4}
    layers = [
        v4.MatMul(a=floats(0, 200), b=floats(800, 800), out=floats(4000, 4), **sizes, bias=np.zeros(4)),
        v4.Quantize(source=floats(4000, 4), out=codes(4016, 4), zero_point=128, scale=4),
    ]
    data = write_kmodel(v4_model(layers, [(floats(0, 1000), (1000,))], [floats(4000, 4)]))
    x = [rng.normal(size=(5, 1000))]
    np.testing.assert_array_equal(Simulator(data).run(x)[0], Simulator(data, "reference").run(x)[0])


@pytest.mark.parametrize(
    ("inputs", "words"),
    [([X, X], "was given 2"), ([X / 2], "is float64"), ([X[0, :, :, :5]], "takes 3×16×16 uint8")],
)
def test_wrong_inputs_are_refused(inputs, words):
    with pytest.raises(DataError, match=words):
        Simulator(small_kmodel()).run(inputs)


@pytest.mark.parametrize("options", [{"backend": "cuda"}, {"threads": 0}, {"half": True}, {"variant": "x"}])
def test_wrong_options_are_refused(options):
    with pytest.raises(OptionError):
        Simulator(small_kmodel(), **options)


@pytest.mark.parametrize("version", [3, 4])
def test_a_damaged_file_runs_or_is_refused(version):
    rng, data, refused = np.random.default_rng(version), small_kmodel(version), 0
    for offset in range(0, 260, 2):
        damaged = bytearray(data)
        damaged[offset + rng.integers(2)] ^= 1 << rng.integers(8)
        try:
            simulator = Simulator(bytes(damaged), threads=1)
            simulator.run([np.zeros(region.shape, region.dtype) for region in simulator.inputs])
        except KmodelError:
            refused += 1
    assert 30 < refused < 130
