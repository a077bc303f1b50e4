"""The checks of a descriptor agree with the compiler's derivation, and do not rest on it."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpuc.emitters.kmodel import derivation
from kpuc.emitters.kmodel.descriptor import Descriptor
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.simulator.faults.descriptors import descriptor_faults, most_channels_in_a_load
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.errors import KmodelError
from tests.support.kmodels import kpu_chain
from tests.support.sound_files import averaging, found, some_weights, sound_v3, with_registers


@st.composite
def layers(draw):
    channels, depthwise = draw(st.integers(1, 1024)), draw(st.booleans())
    return {
        "in_shape": (channels, draw(st.integers(16, 256)), draw(st.integers(16, 70) | st.integers(16, 512))),
        "out_channels": channels if depthwise else draw(st.integers(1, 1024)),
        "kernel": draw(st.sampled_from([1, 3])),
        "depthwise": depthwise,
        "pool": draw(st.sampled_from(PoolType)),
        "weight_bytes": draw(st.sampled_from([1, 2])),
    }


@given(layers())
def test_what_the_compiler_derives_passes(layer):
    descriptor = derivation.derive_descriptor(**layer, source_line=0, out_line=0)
    assert descriptor_faults(descriptor, layer["weight_bytes"]) == []
    assert descriptor.o_ch_num_coef < most_channels_in_a_load(descriptor, layer["weight_bytes"])


@pytest.mark.parametrize(
    ("helper", "wrong", "register"),
    [
        ("channels_per_line", lambda width: 2, "coef_group"),
        ("lines_per_row", lambda width: 2, "channel_switch_addr"),
        ("ceil_div", lambda count, divisor: count // divisor + 1, "load_time"),
    ],
)
def test_a_mistake_in_the_derivation_is_caught(monkeypatch, helper, wrong, register):
    monkeypatch.setattr(derivation, helper, wrong)
    model = sound_v3()
    assert set(found(model)) == {("error", "descriptor", 0), ("error", "descriptor", 1)}
    with pytest.raises(KmodelError, match=f"layer 0 .*, {register} is"):
        Simulator(write_kmodel(model))


def wide_layer():
    """The buffer takes 53 of its 60 channels at once."""
    return kpu_chain([averaging((64, 4, 4), some_weights(60, 64, 3, 3), 0, 100)])


def test_a_derivation_that_overfills_the_buffer_is_caught(monkeypatch):
    assert found(wide_layer()) == []
    monkeypatch.setattr(derivation, "load_channels", lambda **_: 54)
    assert found(wide_layer()) == [("error", "weight-loads", 0)]


def test_every_field_is_checked_or_free():
    sound = wide_layer().layers[0].kpu.descriptor
    free = {"image_src_addr", "image_dst_addr", "pad_value", "shr_w", "shr_x", "arg_w", "arg_x", "arg_add"}
    set_by_the_runtime = {"int_en", "send_data_out", "bwsx_base_addr", "para_start_addr", "active_addr"}
    unnoticed = {
        field.name
        for field in fields(Descriptor)
        if not descriptor_faults(replace(sound, **{field.name: getattr(sound, field.name) ^ 1}), 1)
    }
    assert unnoticed == free | set_by_the_runtime | {"unnamed_bits"}


@pytest.mark.parametrize(("channels", "loads"), [(1, 60), (7, 9), (8, 8), (30, 2), (48, 2), (53, 2)])
def test_any_consistent_load_that_fits_is_accepted(channels, loads):
    registers = {"o_ch_num_coef": channels - 1, "load_time": loads - 1, "para_size": channels * 9 * 64}
    model = with_registers(wide_layer(), 0, **registers)
    assert found(model) == []
    x = [np.random.default_rng(0).integers(0, 256, (1, 64, 4, 4), np.uint8)]
    np.testing.assert_array_equal(*(Simulator(write_kmodel(each)).run(x) for each in (model, wide_layer())))
    for name, value in registers.items():
        assert ("error", "descriptor", 0) in found(with_registers(model, 0, **{name: value + 1}))


def test_depthwise_weights_in_several_loads_are_only_unproven():
    model = kpu_chain([averaging((4, 8, 10), some_weights(4, 1, 3, 3), 0, 100, depthwise=True)], 4)
    in_two = with_registers(model, 0, o_ch_num_coef=1, load_time=1, para_size=18)
    assert found(in_two) == [("warning", "unproven", 0)]
