"""The list of passes, its verifier, and the dumps."""

from dataclasses import replace

import numpy as np
import pytest

import kpuc
from kpuc.toolchain import passes
from kpuc.toolchain.chip import PoolType
from kpuc.toolchain.ir.expression import RELU
from kpuc.toolchain.ir.layers import ChannelAffine, Curve
from kpuc.toolchain.passes import PASSES, Pass, simplify
from kpuc.toolchain.program.crossings import CodedInput, Dequantize, Download
from kpuc.toolchain.program.kpu_steps import Block, KpuCopy, Upload, View
from kpuc.toolchain.program.verify import program_faults
from kpuc.toolchain.rewrites.driver import rewrite
from kpuc.toolchain.target import Target
from tests.support.cpu_programs import program_of
from tests.support.graphs import graph_of, source
from tests.support.onnx_nets import Net

V3 = Target(version=3)


def faults(make_layer, channels=8, target=V3, finish=lambda codes: Dequantize(x=codes)):
    x = CodedInput(name="x", dims=(1, channels, 8, 8))
    layer = make_layer(Upload(x=x, dims=x.shape[1:]))
    return " ".join(program_faults(program_of([x], [finish(Download(x=layer))], target)))


def copy(x, **fields):
    return KpuCopy(x=x, picks=np.arange(x.shape[0]), **{"depthwise": True} | fields)


def channels_from(x, first):
    return View(parts=(x,), blocks=(Block(range(first, first + 4), range(8)),), dims=(4, 8, 8))


def test_a_sound_program_has_no_fault():
    assert faults(copy) == faults(lambda x: copy(channels_from(x, 4))) == ""


def test_a_pooling_depthwise_step_of_2000_channels_has_two():
    found = faults(lambda x: copy(x, pool=PoolType.MAX_2), 2000)
    assert "2000 channels" in found
    assert "pools in a depthwise layer" in found


def test_the_verifier_knows_maps_views_memories_and_formats():
    assert "2 rows" in faults(lambda x: copy(x, depthwise=False, pool=PoolType.MAX_4))
    assert "cuts through a group" in faults(lambda x: copy(channels_from(x, 2)))
    assert "not in floats" in faults(copy, finish=lambda codes: codes)
    assert "needs floats" in faults(copy, finish=lambda codes: Curve(x=codes, function=RELU))
    ones = np.ones(8, np.float32)
    assert "no step of kmodel v3" in faults(
        copy, finish=lambda codes: ChannelAffine(x=Dequantize(x=codes), scale=ones, offset=ones)
    )


def test_a_program_keeps_to_its_targets_patterns():
    found = faults(lambda x: copy(channels_from(x, 4)), target=replace(V3, patterns=frozenset()))
    assert "some of a tensor's channels, which the target does not allow" in found


def test_a_faulty_pass_is_named(monkeypatch):
    faulty = Pass("forgetful", "simplify", lambda graph, _: replace(graph, outputs=(source(1, 4),)))
    monkeypatch.setattr(passes, "PASSES", (*PASSES, faulty))
    with pytest.raises(AssertionError, match="after the pass 'forgetful', a layer reads an input"):
        simplify(graph_of(Curve(x=source(1, 4), function=RELU)), V3)


def test_the_rewrite_driver_says_when_its_budget_ends():
    def endless(layer, uses):
        return replace(layer) if isinstance(layer, Curve) else None

    graph, warnings = graph_of(Curve(x=source(1, 4), function=RELU)), []
    rewrite(graph, [], warnings.append)
    assert not warnings
    rewrite(graph, [endless], warnings.append)
    assert ["20 rewrites a layer" in text for text in warnings] == [True]


def test_dump_ir_writes_each_pass_of_the_format_that_won(tmp_path):
    net = Net()
    model = net.model(net.Relu(net.conv(net.input(1, 3, 8, 8), 4)))
    assert kpuc.build(model, dump_ir=tmp_path / "ir").data == kpuc.build(model).data
    files = sorted((tmp_path / "ir").iterdir())
    assert [file.stem[3:] for file in files] == ["import", *(p.name for p in PASSES if p.applies(V3))]
    assert "= Conv(" in files[0].read_text()
    assert "= KpuConv(" in files[-1].read_text()
