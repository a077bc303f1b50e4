import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.emitters.sidecar import (
    InputNote,
    LayerNote,
    OutputNote,
    Sidecar,
    StaleSidecarError,
    load_sidecar,
    parse_sidecar,
    sha256,
    sidecar_path,
)
from kpuc.quantize.grid import Grid
from kpuc.toolchain.errors import KmodelError
from kpuc.toolchain.inputs import InputSpec, Preprocessing
from kpuc.toolchain.program.cells import Region

PICTURE = InputSpec(
    name="picture",
    shape=(1, 8, 8, 3),
    layout="nhwc",
    coded=True,
    preprocessing=Preprocessing(mean=(1.0, 2.0, 3.0), std=(58.0,), bgr=True, resize="crop"),
)
SIDECAR = Sidecar(
    kmodel_sha256=sha256(b"model"),
    inputs=(
        InputNote(spec=PICTURE, grid=Grid(*PICTURE.pixel_grid()), takes_pixels=True),
        InputNote(spec=InputSpec(name="número", shape=(), layout="plain", coded=False)),
    ),
    outputs=(OutputNote(name="y", shape=(1, 0, 4)),),
    layers=(
        LayerNote(
            origin=("conv", "relu"),
            tensor="t",
            channels=(1, -1, 0),
            valid=Region(range(4), range(1, 8, 2)),
            grid=Grid(np.array([0.5, 1, 2]), np.zeros(3)),
        ),
        LayerNote(channels=(0, 1, 2)),
        LayerNote(reason="why", advice="what to do"),
    ),
    firmware="maixpy",
    options={"ram_bytes": None, "float": False, "weights_bits": 8},
    unprecedented=("a view",),
)


def test_everything_comes_back():
    read = parse_sidecar(SIDECAR.to_json())
    assert [note.spec for note in read.inputs] == [note.spec for note in SIDECAR.inputs]
    np.testing.assert_array_equal(read.inputs[0].grid.scale, [1 / 58] * 3)
    assert (read.inputs[0].grid.zero.tolist(), read.inputs[0].takes_pixels) == ([3, 2, 1], True)
    first = read.layers[0]
    assert (first.channels, first.valid) == ((1, -1, 0), SIDECAR.layers[0].valid)
    assert (first.grid.scale.tolist(), first.grid.zero.tolist()) == ([0.5, 1, 2], [0, 0, 0])
    assert (read.layers[1:], read.outputs, read.options) == (
        SIDECAR.layers[1:],
        SIDECAR.outputs,
        SIDECAR.options,
    )
    assert read.to_json() == SIDECAR.to_json()


def test_missing_sound_and_stale(tmp_path):
    path = tmp_path / "model.kmodel"
    assert load_sidecar(path, b"model") is None
    sidecar_path(path).write_text(SIDECAR.to_json(), encoding="utf-8")
    assert load_sidecar(path, b"model").firmware == "maixpy"
    with pytest.raises(StaleSidecarError, match="stale"):
        load_sidecar(path, b"another model")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"\xff\xfe\xfd", "damaged"),
        ("[" * 100_000, "damaged"),
        ("[]", "should be an object"),
        ('{"version": 3}', "format version 3"),
        (SIDECAR.to_json().replace("[58.0]", "[0]"), "std"),
        (SIDECAR.to_json().replace("[58.0]", "[NaN]"), "finite"),
        (SIDECAR.to_json().replace("[1,0,4]", "[4000000000,4000000000]"), r"outputs\[0\].shape"),
    ],
    ids=range(7),
)
def test_damage_is_named(text, words):
    with pytest.raises(KmodelError, match=words):
        parse_sidecar(text)


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from slots(value[key])


JUNK = st.sampled_from(
    [None, True, -1, 0, 1, 2**70, 10**400, 0.5, 1e300, float("nan"), "", "\ud800", [], [0], [[]], {}]
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 1000), JUNK, st.booleans())
def test_any_changed_value_is_refused_or_usable(choice, junk, remove):
    document = json.loads(SIDECAR.to_json())
    found = list(slots(document))
    holder, key = found[choice % len(found)]
    holder[key] = junk
    if remove:
        del holder[key]
    try:
        read = parse_sidecar(json.dumps(document))
    except KmodelError:
        return
    assert parse_sidecar(read.to_json()).to_json() == read.to_json()
