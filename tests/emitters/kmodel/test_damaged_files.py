import struct

import numpy as np
import pytest

from kpuc.emitters.kmodel import v4
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.emitters.kmodel.model import KmodelV4
from kpuc.toolchain.errors import KmodelError
from tests.support.kmodels import floats, small_kmodel

V3, V4 = small_kmodel(3), small_kmodel(4)
V3_BODY = read_kmodel(V3).bodies[0].start
MAP = {"source": floats(0, 4), "out": floats(16, 4), "in_shape": (1, 1, 2, 2)}


def patched(data, offset, value):
    return data[:offset] + struct.pack("<I", value) + data[offset + 4 :]


def swapped(data):
    return np.frombuffer(data, "<u4").byteswap().tobytes()


CASES = {
    "only 0 bytes": b"",
    "4,000,000,000 layers": patched(V3, 12, 4_000_000_000),
    "4,000,000,000 outputs": patched(V3, 24, 4_000_000_000),
    "4,000,000,000 bytes of constants": patched(V4, 16, 4_000_000_000),
    "4,000,000,000 inputs": patched(V4, 28, 4_000_000_000),
    "byte order reversed": swapped(V3),
    "every group of 4 bytes": swapped(V4),
    "version 5, from nncase 1.x": patched(V4, 4, 5),
    "version 7, from nncase 2.x": patched(V4, 4, 7),
    "version 1": patched(V3, 0, 1),
    "sha256Prefix": b"\0" + struct.pack("<I", len(V3)) + V3,
    "erased flash": b"\xff" * 100,
    "kfpkg": b"PK\3\4" + bytes(30),
    "ONNX": b"\x08\x07\x12\x07pytorch",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
    "not a kmodel: it begins with the bytes 68 65": b"hello, world",
    "layer 1 has the unknown type 99": patched(V3, 44, 99),
    "layer 1 is a MAX_POOL2D": patched(V3, 44, 7),
    r"layer 0 \(K210_CONV\).*past the end": patched(V3, V3_BODY + 12, 1 << 31),
    r"layer 0 \(K210_CONV\).*pool_type is 12": patched(V3, V3_BODY + 28 + 32, 12 << 4),
    r"layer 3 \(DEQUANTIZE\).*its body has 8": patched(V3, 64, 8),
    "9 is not a known Memory": patched(V4, 40, 9),
}


@pytest.mark.parametrize("words", CASES)
def test_the_message_names_the_cause(words):
    with pytest.raises(KmodelError, match=words) as caught:
        read_kmodel(CASES[words])
    assert caught.value.remedy


@pytest.mark.parametrize("data", [V3, V4], ids=["v3", "v4"])
def test_a_file_cut_anywhere_is_refused(data):
    for size in [*range(140), *range(140, len(data) - 8, 37), len(data) - 8]:
        with pytest.raises(KmodelError, match="cut short"):
            read_kmodel(data[:size])


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (
            v4.Binary(
                a=floats(0, 0),
                b=floats(0, 4),
                out=floats(16, 4),
                op=v4.BinaryOp.ADD,
                a_shape=(1, 1, 0, 2),
                b_shape=(1, 1, 2, 2),
                out_shape=(1, 1, 2, 2),
            ),
            "empty operand",
        ),
        (v4.Transpose(**MAP, perm=(0, 1, 1, 3)), "not an order"),
        (v4.StridedSlice(**MAP, begin=(0,) * 4, end=(1, 1, 2, 3), strides=(1,) * 4), "0 to 2 of an axis"),
        (v4.StridedSlice(**MAP, begin=(0,) * 4, end=(1,) * 4, strides=(0,) * 4), "strides is 0"),
        (v4.Pad(**MAP, pads=((0, 0), (0, 0), (0, 0), (-2, -2))), "negative shape"),
        (v4.ReduceWindow2D(**MAP, op=v4.ReduceOp.MAX, kh=1, kw=1, stride_h=0, init=0), "below 1"),
        (v4.Reduce(**MAP, op=v4.ReduceOp.SUM, out_shape=(1, 1, 3, 1), init=0), "it reduces"),
        (v4.NnilUnaryMethod(source=floats(0, 4), out=floats(0, 4), code=b"\x03"), "never returns"),
        (v4.NnilUnaryMethod(source=floats(0, 4), out=floats(0, 4), code=b"\x03\x40\xa0"), "leaves the stack"),
        (v4.NnilUnaryMethod(source=floats(0, 4), out=floats(0, 4), code=b"\x77"), "0x77"),
    ],
)
def test_an_impossible_node_is_refused(node, words):
    model = KmodelV4(layers=(node,), inputs=(), input_shapes=(), outputs=(), main_memory_bytes=32)
    with pytest.raises(KmodelError, match=rf"layer 0 \({node.NAME}\).*{words}"):
        read_kmodel(write_kmodel(model))
