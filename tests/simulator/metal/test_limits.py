"""Models at the edges of what WebGPU, and lavapipe, allow."""

import numpy as np
import pytest

from kpuc.emitters.kmodel import nnil, v4
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Probe
from kpuc.simulator.metal import plan, shaders
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import HostError
from tests.support.kmodels import codes, floats, small_kmodel, v4_model
from tests.support.metal import assert_same, normal, random_codes

LONG = 70_001


def test_a_reduction_outlasts_the_loop_cap():
    source, shape = floats(0, LONG), (1, 1, 1, LONG)
    layer = v4.Reduce(
        source=source,
        out=floats(source.size, 1),
        op=v4.ReduceOp.MEAN,
        in_shape=shape,
        out_shape=(1,) * 4,
        init=0,
    )
    assert_same(v4_model([layer], [(source, shape)]), [normal(0, 2, LONG)])


@pytest.mark.parametrize("side", [1, 8], ids=["thin", "tiled"])
def test_a_product_outlasts_the_loop_cap(side):
    a, b = codes(0, side * LONG), codes(side * LONG, side * LONG)
    layer = v4.QuantizedMatMul(
        a=a,
        b=b,
        out=codes(2 * a.size, side * side),
        a_rows=side,
        a_cols=LONG,
        b_cols=side,
        a_offset=-128,
        b_offset=-127,
        out_mul=3,
        out_shift=17,
        out_offset=128,
        bias=np.arange(side, dtype=np.int32),
    )
    model = v4_model([layer], [(a, (side, LONG)), (b, (LONG, side))])
    found = assert_same(model, [random_codes(0, 2, a.size), random_codes(1, 2, b.size)])
    assert 0 < found.min() < found.max() < 255


def test_a_layer_may_need_more_workgroups_than_one_axis_holds():
    count = 65_535 * 64 + 100
    source = floats(0, 1)
    layer = v4.Pad(
        source=source, out=floats(4, count), in_shape=(1,) * 4, pads=((0, 0),) * 3 + ((count - 1, 0),)
    )
    assert assert_same(v4_model([layer], [(source, (1,))]), [np.float32([7])])[0, -1] == 7


def test_neighbouring_byte_tensors_keep_each_others_words():
    source = codes(0, 64)
    starts = [64, 65, 67, 70, 71, 76, 83, 85]
    layers = [
        v4.Concat(
            out=codes(start, stop - start),
            inner_size=1,
            outer_size=1,
            sources=(codes(start - 64, stop - start),),
            dims=(stop - start,),
        )
        for start, stop in zip(starts, [*starts[1:], 99], strict=True)
    ]
    x = random_codes(0, 3, 64)
    model = v4_model(layers[::2] + layers[1::2], [(source, (64,))], [codes(64, 35)])
    np.testing.assert_array_equal(assert_same(model, [x], noise_seed=1), x[:, :35])


def test_a_result_may_overlap_its_source():
    source, shape = floats(0, 3000), (1, 1, 50, 60)
    layer = v4.Transpose(source=source, out=floats(40, 3000), in_shape=shape, perm=(0, 1, 3, 2))
    assert_same(v4_model([layer], [(source, shape)]), [normal(0, 2, 3000)])


def test_a_thousand_layers_are_one_submission_of_few_pipelines(gpu, monkeypatch):
    source = codes(0, 3000)
    layers = [
        v4.Dequantize(source=codes(3 * n, 3), out=floats(3000 + 12 * n, 3), zero_point=n % 256, scale=n + 1)
        for n in range(1000)
    ]
    data = write_kmodel(v4_model(layers, [(source, (3000,))], [floats(3000, 3000)]))
    simulator, x = Simulator(data, "metal"), [random_codes(0, 5, 3000)]
    assert simulator.batch_size >= 5
    compiled = shaders.pipeline.cache_info().misses
    submissions, submit = [], gpu.device.queue.submit
    # wgpu makes an empty submission of its own before it maps a buffer.
    monkeypatch.setattr(gpu.device.queue, "submit", lambda work: (submissions.append(work), submit(work)))
    np.testing.assert_array_equal(simulator.run(x)[0], Simulator(data, "reference").run(x)[0])
    assert len(submissions) <= 2
    assert shaders.pipeline.cache_info().misses - compiled <= 2


def test_batches_may_grow_shrink_and_exceed_the_batch_size():
    data = small_kmodel(4)
    gpu, cpu = Simulator(data, "metal"), Simulator(data, threads=1)
    for samples in (1, 3, 2, gpu.batch_size + 1):
        x = [random_codes(samples, samples, 3, 16, 16)]
        np.testing.assert_array_equal(gpu.run(x)[0], cpu.run(x)[0])


def test_weights_and_traces_may_outgrow_one_buffer(monkeypatch):
    monkeypatch.setattr(plan, "MAX_BINDING_BYTES", 900)
    monkeypatch.setattr(plan, "_STAGE_BYTES", 700)
    data, x = small_kmodel(), [random_codes(0, 2, 3, 16, 16)]
    gpu, cpu = Simulator(data, "metal"), Simulator(data, "reference")
    probes = [Probe(index + 1, access(layer).writes[0]) for index, layer in enumerate(gpu.model.layers)]
    for found, expected in zip(gpu.probe(probes, x).tensors, cpu.probe(probes, x).tensors, strict=True):
        np.testing.assert_array_equal(found, expected)
    monkeypatch.setattr(plan, "MAX_BINDING_BYTES", 100)
    with pytest.raises(HostError, match="bytes of weights"):
        gpu.run(x)


def test_unwritten_memory_is_zero_or_noise():
    source = floats(0, 1)
    data = write_kmodel(
        v4_model([v4.MemoryCopy(source=source, out=floats(512, 1))], [(source, (1,))], [codes(4, 500)])
    )
    clean, noisy, other = (
        Simulator(data, "metal", noise_seed=seed).run([np.float32([1])])[0] for seed in (None, 1, 2)
    )
    assert not clean.any()
    assert len(np.unique(noisy)) > 180
    assert (noisy != other).mean() > 0.9


def test_refuses_what_no_buffer_or_loop_holds():
    source = floats(0, 1)
    far = v4.MemoryCopy(source=source, out=floats(200 << 20, 1))
    code = nnil.assemble([nnil.Control.INPUT, *[v4.UnaryOp.NEG] * LONG, nnil.Control.RETURN])
    long = v4.NnilUnaryMethod(source=source, out=floats(4, 1), code=code)
    for layer, cause in ((far, "working memory"), (long, "NNIL instructions")):
        with pytest.raises(HostError, match=f"(?s){cause}.*--backend cpu"):
            Simulator(write_kmodel(v4_model([layer], [(source, (1,))])), "metal").run([np.float32([1])])
