"""Small sound kmodels with addresses chosen by hand, and ways to plant one fault in them."""

from dataclasses import replace

import numpy as np

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.emitters.kmodel.model import KmodelV3, KmodelV4
from kpuc.emitters.sidecar import InputNote, LayerNote, OutputNote, Sidecar, sha256
from kpuc.quantize.grid import Grid
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.inputs import InputSpec
from kpuc.validation.validate import validate_kmodel
from tests.support.kmodels import batch_norm, codes, floats, kpu_layer, kpu_range

WEIGHT_ZERO = 100
HOSTILE = "</script><img src=x onerror=\"document.title='x'\">[bold]'''*/\\\n\x1b[2J??/ $name 小狗\ud800"


def averaging(in_shape, weights, source, out, *, depthwise=False, pool=PoolType.NONE):
    """A KPU layer that takes a weighted mean, so that nothing saturates. `weights` are not negative."""
    weights = np.asarray(weights)
    sums = np.maximum(weights.sum(axis=(1, 2, 3)), 1)
    return kpu_layer(
        weights + WEIGHT_ZERO,
        in_shape,
        norm=batch_norm(len(weights), 2**15 // sums, shift=15),
        depthwise=depthwise,
        pool=pool,
        source_line=source,
        out_line=out,
        weight_zero=WEIGHT_ZERO,
    )


def some_weights(*shape):
    return np.random.default_rng(0).integers(1, 9, shape)


def sound_v3(channels=3, width=10):
    """Two convolutions of 8 rows, the second downloading, then a conversion to floats."""
    count = 5 * 8 * width
    return KmodelV3(
        layers=(
            v3.KpuConv(kpu=averaging((channels, 8, width), some_weights(4, channels, 3, 3), 0, 100)),
            v3.KpuConv(flags=1, out=0, kpu=averaging((4, 8, width), some_weights(5, 4, 1, 1), 100, 200)),
            v3.Dequantize(source=0, out=count, count=count, scale=0.5, bias=-3.0),
        ),
        outputs=((count, 4 * count),),
        main_memory_bytes=5 * count,
    )


def sound_v4(channels=3):
    """The same with an upload before it, and a second output."""
    first, second = (layer.kpu for layer in sound_v3(channels).layers[:2])
    shape, lines = (1, channels, 8, 10), kpu_range(0, (channels, 8, 10))
    return KmodelV4(
        layers=(
            v4.KpuUpload(source=codes(0, 80 * channels), out=lines, in_shape=shape),
            v4.KpuConv2D(kpu=first),
            v4.KpuConv2D(main_out=codes(0, 400), kpu=second),
            v4.Dequantize(source=codes(0, 400), out=floats(400, 400), zero_point=6, scale=2.0),
            v4.Softmax(source=floats(400, 8), out=floats(2000, 8), inner_size=8, outer_size=1),
        ),
        inputs=(codes(0, 80 * channels),),
        input_shapes=(shape,),
        outputs=(floats(400, 400), floats(2000, 8)),
        main_memory_bytes=2032,
    )


def dense_v3(inputs=6, outputs=4, act=v3.Act.NONE):
    weights = some_weights(outputs, inputs).astype(np.float32) / 7
    layer = v3.FullyConnected(
        source=0,
        out=4 * inputs,
        in_channels=inputs,
        out_channels=outputs,
        act=act,
        weights=weights,
        bias=weights[:, 0],
    )
    return KmodelV3(
        layers=(layer,), outputs=((4 * inputs, 4 * outputs),), main_memory_bytes=4 * (inputs + outputs)
    )


def chain_v3(length):
    """Depthwise layers that take turns at two addresses."""
    layers = [
        v3.KpuConv(kpu=averaging((4, 8, 10), some_weights(4, 1, 3, 3), at, 100 - at, depthwise=True))
        for at in (0, 100)
    ]
    model = sound_v3()
    return replace(model, layers=(*(layers * length)[: length - 2 | 1], *model.layers[1:]))


def with_layer(model, index, **changes):
    layers = list(model.layers)
    layers[index] = replace(layers[index], **changes)
    return replace(model, layers=tuple(layers))


def with_kpu(model, index, **changes):
    return with_layer(model, index, kpu=replace(model.layers[index].kpu, **changes))


def with_registers(model, index, **changes):
    return with_kpu(model, index, descriptor=replace(model.layers[index].kpu.descriptor, **changes))


def with_word(data, offset, value):
    return data[:offset] + value.to_bytes(4, "little") + data[offset + 4 :]


def sidecar_for_v3(data, name="picture"):
    """For the bytes of `sound_v3()`."""
    spec = InputSpec(name=name, shape=(1, 3, 8, 10), layout="nchw", coded=True)
    return Sidecar(
        kmodel_sha256=sha256(data),
        inputs=(InputNote(spec=spec, grid=Grid(*spec.pixel_grid()), takes_pixels=True),),
        outputs=(OutputNote(name=name, shape=(1, 5, 8, 10)),),
        layers=(*(LayerNote(origin=(name,)),) * 2, LayerNote(origin=(name,), reason=name, advice=name)),
        firmware="sdk",
    )


def validated(model, **options):
    return validate_kmodel(model if isinstance(model, bytes) else write_kmodel(model), **options)


def found(model, **options):
    return [(each.severity, each.check, each.layer) for each in validated(model, **options).problems]


def with_changed_weight(data):
    """One weight of the first layer that has any is a little different."""
    model = read_kmodel(data)
    index, layer = next(
        (n, each) for n, each in enumerate(model.layers) if hasattr(each, "kpu") or hasattr(each, "weights")
    )
    on_kpu = hasattr(layer, "kpu")
    weights = (layer.kpu if on_kpu else layer).weights.copy()
    first = weights.flat[0].item()
    weights.flat[0] = first + 4 if first < 128 else first - 4
    return write_kmodel((with_kpu if on_kpu else with_layer)(model, index, weights=weights))
