"""Each fault is planted in a sound file, and must be reported at its layer."""

from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.emitters.kmodel.kpu import PerTable
from kpuc.emitters.kmodel.ranges import Memory
from kpuc.emitters.sidecar import OutputNote
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.errors import KmodelError
from kpuc.validation.problems import abridged
from tests.support.kmodels import codes, floats
from tests.support.sound_files import (
    averaging,
    chain_v3,
    found,
    sidecar_for_v3,
    some_weights,
    sound_v3,
    sound_v4,
    validated,
    with_kpu,
    with_layer,
    with_registers,
    with_word,
)

V3, V4 = sound_v3(), sound_v4()
V3_BYTES, V4_BYTES = write_kmodel(V3), write_kmodel(V4)
FIRST_HEADER, FIRST_BODY = 36, 60


def appended(model, *layers, room=4000):
    return replace(model, layers=model.layers + layers, main_memory_bytes=model.main_memory_bytes + room)


def quantized_add(a, b, out, count, shift=1):
    factors = {
        f"{name}_{key}": value for name in ("a", "b", "out") for key, value in (("offset", 0), ("mul", 1))
    }
    return v3.QuantizedAdd(a=a, b=b, out=out, count=count, a_shift=0, b_shift=0, out_shift=shift, **factors)


def max_pool(**changes):
    sizes = {"in_w": 10, "in_h": 8, "in_c": 5, "out_w": 5, "out_h": 4, "out_c": 5, "pad_w": 0, "pad_h": 0}
    window = dict.fromkeys(("kernel_w", "kernel_h", "stride_w", "stride_h"), 2)
    return v3.QuantizedMaxPool2D(**{"source": 0, "out": 2000} | sizes | window | changes)


def with_table(name, **changes):
    return with_kpu(V3, 0, **{name: replace(getattr(V3.layers[0].kpu, name), **changes)})


def with_conv(in_shape, weights, **options):
    return appended(V3, v3.KpuConv(kpu=averaging(in_shape, weights, 200, 9000, **options)), V3.layers[2])


def test_the_sound_files_have_no_problems():
    assert found(V3) == found(V4) == []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "cut short"),
        (V3_BYTES[:20], "cut short"),
        (V3_BYTES[:-200], "layer 1"),
        (V4_BYTES[:-200], "cut short"),
        (with_word(V3_BYTES, 12, 4_000_000_000), "4,000,000,000 layers"),
        (with_word(V4_BYTES, 24, 4_000_000_000), "4,000,000,000 layers"),
        (with_word(V4_BYTES, 32, 1 << 30), "outputs"),
        (with_word(V3_BYTES, FIRST_BODY + 12, 1 << 20), "layer 0"),
        (np.frombuffer(V3_BYTES, "<u4").byteswap().tobytes(), "byte order"),
        (np.frombuffer(V4_BYTES, "<u4").byteswap().tobytes(), "byte order"),
        (with_word(V4_BYTES, 4, 5), "version 5"),
        (with_word(V4_BYTES, 4, 7), "version 7"),
        (with_word(V3_BYTES, FIRST_HEADER + 16, 7), "layer 2 is a MAX_POOL2D"),
        (with_word(V3_BYTES, FIRST_HEADER + 16, 99), "layer 2 has the unknown type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read(data, words):
    validation = validated(data)
    (problem,) = validation.problems
    assert (validation.ok, problem.check) == (False, "structure")
    assert words in problem.message


ERRORS = {
    "no outputs": (replace(V3, outputs=()), "header", None),
    "arch": (replace(V3, arch=1), "header", None),
    "target": (replace(V4, target=2), "header", None),
    "weights off 128": (with_kpu(V3, 0, offsets=PerTable(264, 0, 0)), "alignment", 0),
    "activation off 256": (with_kpu(V4, 1, offsets=PerTable(0, 0, 1152)), "alignment", 1),
    "bodies off 4": (replace(V4, constants=b"12", bodies=(range(0),)), "alignment", 0),
    "table in the header": (with_word(V3_BYTES, FIRST_BODY + 12, 0), "offsets", 0),
    "tables overlap": (with_word(V3_BYTES, FIRST_BODY + 12, 512), "offsets", 0),
    "float off 4": (with_layer(V4, 4, source=floats(402, 8)), "alignment", 4),
    "download off 8": (with_layer(V3, 1, out=4), "alignment", 1),
    "upload off a line": (with_layer(V4, 0, out=replace(V4.layers[0].out, start=8)), "alignment", 0),
    **{
        register: (with_registers(V3, 1, **{register: value}), "descriptor", 1)
        for register, value in {
            "channel_switch_addr": 9,
            "row_switch_addr": 2,
            "coef_group": 2,
            "wb_channel_switch_addr": 7,
            "wb_row_switch_addr": 2,
            "wb_group": 1,
            "load_time": 1,
            "para_size": 21,
            "o_ch_num_coef": 2,
            "o_row_wid": 8,
            "dma_total_byte": 400,
            "channel_byte_num": 0,
            "first_stride": 1,
            "load_act": 0,
            "int_en": 1,
            "send_data_out": 1,
        }.items()
    },
    "v4 descriptor": (with_registers(V4, 2, coef_group=1), "descriptor", 2),
    "3 rows": (with_conv((1, 3, 8), some_weights(1, 1, 1, 1)), "limits", 3),
    "257 rows": (with_conv((1, 257, 8), some_weights(1, 1, 1, 1)), "limits", 3),
    "513 columns": (with_conv((1, 4, 513), some_weights(1, 1, 1, 1)), "limits", 3),
    "pooled to 2 rows": (with_conv((1, 4, 8), some_weights(1, 1, 1, 1), pool=PoolType.MAX_2), "limits", 3),
    "depthwise pools": (
        with_conv((1, 8, 8), some_weights(1, 1, 3, 3), depthwise=True, pool=PoolType.MAX_2),
        "limits",
        3,
    ),
    "empty batch": (with_layer(V4, 1, batches=0), "limits", 1),
    "batch norm overflows": (
        with_table("batch_norm", mul=np.full(4, 2**22), shift=np.zeros(4, int)),
        "overflow",
        0,
    ),
    "sum overflows": (with_registers(V3, 0, arg_add=2**34), "overflow", 0),
    "beyond KPU RAM": (with_registers(V3, 1, image_dst_addr=32760), "range", 1),
    "beyond working memory": (replace(V3, main_memory_bytes=1999), "range", 2),
    "output beyond it": (replace(V3, outputs=((404, 1600),)), "range", None),
    "input beyond it": (replace(V4, inputs=(codes(2000, 240),)), "range", None),
    "beyond the constants": (
        with_layer(V4, 4, source=replace(floats(0, 8), memory=Memory.CONSTANTS)),
        "range",
        4,
    ),
    "upload to working memory": (with_layer(V4, 0, out=codes(1024, 512)), "range", 0),
    "KPU overlap": (with_registers(V3, 1, image_dst_addr=107), "overlap", 1),
    "KPU in place": (with_registers(V4, 2, image_dst_addr=100), "overlap", 2),
    "CPU overlap": (with_layer(V3, 2, out=396), "overlap", 2),
    "elementwise, shifted": (appended(V3, quantized_add(0, 0, 8, 16)), "overlap", 3),
    "overrun past the end": (appended(V3, quantized_add(0, 0, 2000, 9), room=9), "overrun", 3),
    "overrun into an output": (appended(V3, quantized_add(0, 0, 391, 9)), "overrun", 3),
    "download overruns an input": (
        replace(
            V3,
            layers=(
                *V3.layers[:2],
                v3.KpuConv(flags=1, out=0, kpu=averaging((4, 5, 5), some_weights(1, 4, 1, 1), 100, 300)),
                V3.layers[2],
            ),
        ),
        "overrun",
        2,
    ),
    "KPU reads nothing": (with_registers(V3, 1, image_src_addr=300), "unwritten", 1),
    "no download": (with_layer(V3, 1, flags=0), "unwritten", 2),
    "output partly written": (with_layer(V3, 2, count=399), "unwritten", None),
    "CPU layer first": (replace(V3, layers=V3.layers[2:]), "first-layer", 0),
    "no layers": (replace(V3, layers=()), "first-layer", None),
    "last without output": (replace(V3, layers=(*V3.layers, V3.layers[0])), "last-layer", 3),
    "negative shift": (appended(V3, quantized_add(0, 0, 2000, 8, shift=-1)), "shift", 3),
    "window beyond the map": (appended(V3, max_pool(out_h=5)), "window", 3),
}


@pytest.mark.parametrize("fault", ERRORS)
def test_an_error(fault):
    model, check, layer = ERRORS[fault]
    validation = validated(model)
    assert ("error", check, layer) in found(model)
    assert not validation.ok
    assert not any(verdict["ok"] for verdict in validation.to_json()["verdicts"].values())
    problem = next(each for each in validation.errors if (each.check, each.layer) == (check, layer))
    assert layer is None or f"layer {layer} (" in problem.message


WARNINGS = {
    "flags": (replace(V3, flags=3), "header", None),
    "bits of no field": (with_registers(V3, 0, unnamed_bits=1 << 20), "descriptor", 0),
    "pad value": (with_registers(V3, 0, pad_value=7), "zero-points", 0),
    "arg_add": (with_registers(V3, 0, arg_add=1), "zero-points", 0),
    "shift drops bits": (with_registers(V3, 0, shr_x=3), "zero-points", 0),
    "negative multiplier": (with_table("batch_norm", mul=np.full(4, -1)), "unproven", 0),
    "unsorted segments": (with_table("activation", start=-np.arange(16)), "unproven", 0),
    "depthwise 1x1": (with_conv((1, 8, 8), some_weights(1, 1, 1, 1), depthwise=True), "unproven", 3),
    "17 CPU layers": (appended(V3, *[V3.layers[2]] * 16), "stack", 2),
    "copy of 7 bytes": (appended(V4, v4.MemoryCopy(source=codes(0, 7), out=codes(2040, 7))), "ignored", 5),
    "two inputs": (replace(V4, inputs=V4.inputs * 2, input_shapes=V4.input_shapes * 2), "inputs", None),
}


@pytest.mark.parametrize("doubt", WARNINGS)
def test_a_warning(doubt):
    model, check, layer = WARNINGS[doubt]
    assert found(model) == [("warning", check, layer)]
    assert validated(model).ok


@pytest.mark.parametrize(
    "model",
    [
        with_registers(V3, 1, image_dst_addr=108),
        with_registers(V3, 1, image_dst_addr=32752),
        appended(V3, quantized_add(0, 0, 0, 400)),
        appended(V3, quantized_add(0, 0, 2000, 9), room=16),
        appended(V3, *[V3.layers[2]] * 15),
        appended(V3, max_pool(source=11, kernel_w=1, kernel_h=1, out=400)),
    ],
    ids=["touching", "at the end", "in place", "room to overrun", "16 CPU layers", "crop beside its output"],
)
def test_just_inside_the_rules(model):
    assert found(model) == []


def test_the_overflow_bound_is_exact():
    largest_sum = 255 * int(some_weights(4, 3, 3, 3)[0].sum())
    mul = 2**35 // largest_sum
    room = 2**35 - 1 - largest_sum * mul

    def with_add(add):
        return with_table(
            "batch_norm", mul=np.array([mul, 1, 1, 1]), shift=np.zeros(4, int), add=np.full(4, add)
        )

    assert found(with_add(room)) == []
    assert found(with_add(room + 1)) == [("error", "overflow", 0)]


@pytest.mark.parametrize(
    ("sidecar", "words"),
    [
        (sidecar_for_v3(V4_BYTES), "stale"),
        (KmodelError("the sidecar is damaged", "Delete it."), "The sidecar is damaged."),
        (replace(sidecar_for_v3(V3_BYTES), layers=()), "layers are not"),
        (replace(sidecar_for_v3(V3_BYTES), outputs=(OutputNote(name="y", shape=(3,)),)), "outputs are not"),
    ],
)
def test_a_sidecar_that_is_stale_damaged_or_at_odds(sidecar, words):
    assert found(V3_BYTES, sidecar=sidecar_for_v3(V3_BYTES)) == []
    (problem,) = validated(V3_BYTES, sidecar=sidecar).errors
    assert problem.check == "sidecar"
    assert words in problem.message


@pytest.mark.parametrize(("in_channels", "severity"), [(32, "error"), (33, "warning")])
def test_a_weight_load_beyond_the_buffer(in_channels, severity):
    model = with_conv((in_channels, 4, 4), some_weights(1000, in_channels, 1, 1))
    assert found(model) == []
    in_one_load = with_registers(model, 3, o_ch_num_coef=999, load_time=0, para_size=1000 * in_channels)
    assert found(in_one_load) == [(severity, "weight-loads", 3)]


def test_a_long_list_of_one_kind_is_abridged():
    model = chain_v3(20)
    for index in range(12):
        model = with_registers(model, index, pad_value=1)
    shown = abridged(validated(with_registers(model, 15, int_en=1)).problems)
    assert [problem.layer for problem in shown] == [15, 0, 1, 2, 3, 4]
    assert "7 more" in shown[-1].message


def test_the_real_files_have_no_errors(corpus):
    paths = sorted(corpus.glob("kmodels/v[34]_*/model.kmodel"))
    assert len(paths) == 15
    assert {
        path.parent.name: errors for path in paths if (errors := validated(path.read_bytes()).errors)
    } == {}


def test_a_fault_in_a_real_file_names_its_layer(corpus):
    model = read_kmodel((corpus / "kmodels/v3_face_detect/model.kmodel").read_bytes())
    assert found(with_registers(model, 9, row_switch_addr=2)) == [("error", "descriptor", 9)]
    assert found(with_registers(model, 9, image_src_addr=0)) == [("error", "unwritten", 9)]
