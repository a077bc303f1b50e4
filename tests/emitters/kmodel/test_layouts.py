"""A round trip passes even with a wrong layout, so these tests pin known bytes."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.derivation import derive_descriptor
from kpuc.emitters.kmodel.descriptor import DESCRIPTOR
from kpuc.emitters.kmodel.fields import FieldError
from kpuc.emitters.kmodel.file import V3_TYPES, V4_TYPES, read_kmodel, write_kmodel
from kpuc.emitters.kmodel.kpu import PerTable, build_tables
from kpuc.emitters.kmodel.nnil import Control, assemble, disassemble
from kpuc.simulator.faults.descriptors import descriptor_faults
from kpuc.toolchain.chip import PoolType
from tests.support.kmodels import (
    activation,
    batch_norm,
    codes,
    floats,
    identity_layer,
    kpu_chain,
    kpu_layer,
    small_kmodel,
    small_model,
    v3_model,
    v4_model,
)

# The first layer of Kendryte's face detector.
FACE_DETECT_WORDS = """
    0000000000000000 00005b70000071f0 000f000f00000002 0001dc9f0003bd3f
    00000000000f0411 0000000000d80001 0000000000000000 00000000900504b0
    0000000000130168 00a78000000000f0 0000000000000000 0004afff4aff0000
"""


def test_the_descriptor_equals_a_shipped_one():
    derived = derive_descriptor(
        in_shape=(3, 240, 320),
        out_channels=16,
        kernel=3,
        pool=PoolType.MAX_2,
        source_line=29168,
        out_line=23408,
    )
    descriptor = replace(derived, shr_x=15, arg_x=-177 << 15)
    words = struct.pack("<12Q", *(int(word, 16) for word in FACE_DETECT_WORDS.split()))
    assert DESCRIPTOR.build(descriptor) == words
    assert DESCRIPTOR.parse(words) == descriptor
    assert descriptor_faults(descriptor, 1) == []


def test_weights_are_loaded_in_parts():
    descriptor = derive_descriptor(
        in_shape=(256, 8, 8), out_channels=30, kernel=3, source_line=0, out_line=900
    )
    assert (descriptor.o_ch_num_coef + 1, descriptor.loads, descriptor.para_size) == (13, 3, 13 * 2304)
    assert descriptor_faults(replace(descriptor, o_ch_num_coef=9, para_size=23040), 1) == []
    assert descriptor_faults(replace(descriptor, load_time=1), 1) == [
        "load_time is 1 where the shapes give 2"
    ]


def test_table_words():
    layer = identity_layer((1, 4, 4), norm=batch_norm(1, 1, -2, 5), table=activation((-1, -2, 20, 7)))
    tables = build_tables(layer, 1)
    assert tables["batch_norm"].hex() == "010000feffffff05"
    assert tables["activation"][:16].hex() == "0000000000000008" + "14feffffffffff0f"
    assert tables["activation"][128:131] == bytes([0, 7, 0])


def test_a_v3_file():
    layer = v3.Dequantize(source=8, out=16, count=3, scale=0.5, bias=-1)
    expected = struct.pack("<7I 2I 2I 4I2f4x", 3, 1, 0, 1, 32768, 28, 1, 16, 12, 12, 28, 1, 8, 16, 3, 0.5, -1)
    assert write_kmodel(v3_model([layer])) == expected


def test_a_v4_file():
    layer = v4.Dequantize(source=codes(0, 3), out=floats(8, 3), zero_point=-5, scale=2)
    source, out = (1, 1, 0, 3), (1, 0, 8, 12)
    words = (4, 0, 1, 8, 20, 1, 1, 1, 0, *source, 1, 1, 1, 3, *out, 7, 0, 3, 40, *source, *out)
    expected = b"LDMK" + struct.pack(f"<{len(words)}Iif", *words, -5, 2)
    assert write_kmodel(v4_model([layer], [(codes(0, 3), (3,))], constants=b"\7")) == expected


def test_every_type_has_a_layout():
    assert (len(V3_TYPES), len(V4_TYPES)) == (22, 28)


@pytest.mark.parametrize("version", [3, 4])
def test_tables_are_aligned_and_read_back(version):
    made, read = small_model(version), read_kmodel(small_kmodel(version))
    for before, after, body in zip(made.layers[:3], read.layers, read.bodies, strict=False):
        assert [offset % size for offset, size in zip(after.kpu.offsets, (128, 128, 256), strict=True)] == [
            0
        ] * 3
        assert all(offset in body for offset in after.kpu.offsets)
        assert after.kpu.descriptor == before.kpu.descriptor
        assert build_tables(after.kpu, 1) == build_tables(before.kpu, 1)
        assert not after.kpu.weights.flags.writeable


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("ending", [{}, {"trailer": b"signed by me"}])
def test_oddities_of_vendor_files_survive_a_round_trip(version, ending):
    layer = identity_layer((2, 4, 4))
    odd = replace(
        layer,
        descriptor=replace(layer.descriptor, unnamed_bits=1 << 63),
        activation=replace(layer.activation, junk=np.arange(16)),
        offsets=PerTable(1024, 1032, 1280) if version == 3 else PerTable(1280, 264, 512),
    )
    data = write_kmodel(replace(kpu_chain([odd], version), **ending))
    read = read_kmodel(data)
    assert (read.layers[0].kpu.offsets, read.layers[0].kpu.activation.junk[15]) == (odd.offsets, 15)
    assert write_kmodel(read) == data


def test_the_last_padding_may_be_missing():
    data = write_kmodel(v3_model([v3.Softmax(source=0, out=8, channels=2)]))[:-4]
    assert read_kmodel(data).missing_bytes == 4
    assert write_kmodel(read_kmodel(data)) == data


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (identity_layer((1, 4, 4), out_line=32768), "image_dst_addr is 32768"),
        (identity_layer((1, 4, 4), norm=batch_norm(1, mul=1 << 23)), "BatchNorm.mul is 8388608"),
        (identity_layer((1, 4, 4), table=activation((0, 1, 0, 256))), "do not fit"),
        (identity_layer((1, 4, 4), norm=batch_norm(2)), "needs 1 integers"),
        (kpu_layer(np.ones((512, 512, 3, 3)), (512, 4, 4)), "load_time is 85"),
    ],
)
def test_a_value_that_overflows_its_field_raises(layer, words):
    with pytest.raises(FieldError, match=words):
        write_kmodel(kpu_chain([layer]))


def test_nnil_operands_are_aligned():
    program = (Control.INPUT, 1.5, v4.BinaryOp.MUL, v4.UnaryOp.NEG, Control.RETURN)
    code = assemble(program)
    assert code.hex(" ") == "03 00 00 06 00 00 c0 3f 42 26 a0"
    assert [repr(each) for each in disassemble(code + bytes(5))] == [repr(each) for each in program]
