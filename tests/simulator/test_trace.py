import json
from dataclasses import replace

import numpy as np
import pytest

from kpuc.emitters.sidecar import LayerNote
from kpuc.files import write_files
from kpuc.quantize.grid import Grid
from kpuc.simulator.simulate import Simulator
from kpuc.simulator.trace import first_difference, record_trace
from kpuc.simulator.trace_folder import load_trace, trace_files
from kpuc.toolchain.errors import DataError, OptionError
from kpuc.toolchain.program.cells import UNUSED, Region
from tests.support.kmodels import small_kmodel

X = [np.random.default_rng(0).integers(0, 256, (2, 3, 16, 16), np.uint8)]
HALVES = Grid(np.full(8, 0.5), np.arange(8.0))
NOTES = [
    LayerNote(
        origin=("conv", "relu"),
        tensor="/block/relu:0",
        channels=(6, 5, 4, 3, 2, 1, 0, UNUSED),
        valid=Region(range(1, 7), range(0, 8, 2)),
        grid=HALVES,
    ),
    LayerNote(tensor="joined", channels=tuple(range(10, 18)), grid=HALVES),
    LayerNote(tensor="joined", channels=tuple(range(10)), grid=Grid(np.ones(1), np.zeros(1))),
    LayerNote(origin=("head",), tensor="scores"),
]


def traced(version=3, backend="cpu", inputs=X, **options):
    return record_trace(Simulator(small_kmodel(version), backend), inputs, notes=NOTES, **options)


def saved(trace, folder):
    write_files({folder / name: content for name, content in trace_files(trace).items()})
    return folder


@pytest.mark.parametrize("version", [3, 4])
def test_codes_are_dequantized_under_their_names(version):
    trace = traced(version)
    raw = trace.layers[0].raw.reshape(2, 8, 8, 8)
    expected = ((raw - np.arange(8)[:, None, None]) * 0.5)[:, 6::-1, 1:7, ::2]
    np.testing.assert_array_equal(trace.tensor("/block/relu:0"), expected)
    np.testing.assert_array_equal(trace.tensor("scores"), Simulator(small_kmodel(version)).run(X)[0])


def test_a_tensor_that_two_layers_share_is_joined():
    trace = traced()
    expected = np.concatenate([trace.layers[2].raw, trace.layers[1].values], axis=1)
    np.testing.assert_array_equal(trace.tensor("joined"), expected)
    with pytest.raises(OptionError, match="only in parts"):
        traced(until=1).tensor("joined")
    with pytest.raises(OptionError, match="scores"):
        trace.tensor("missing")


@pytest.mark.parametrize(("until", "count"), [(0, 1), (-2, 3), ("joined", 3), ("relu", 1), (None, 4)])
def test_runs_up_to_a_layer(until, count):
    assert len(traced(until=until).layers) == count


@pytest.mark.parametrize("until", [4, "nowhere"])
def test_refuses_a_layer_that_is_not_there(until):
    with pytest.raises(OptionError, match=str(until)):
        traced(until=until)


def test_codes_without_a_sidecar_have_no_values():
    trace = record_trace(Simulator(small_kmodel()), X)
    assert [layer.values is None for layer in trace.layers] == [True, True, True, False]
    assert "0000_K210_CONV.raw.npy" in trace_files(trace)


def test_a_folder_reads_back(tmp_path):
    trace = traced(device_ms=[1, 2, 3, 4])
    loaded = load_trace(saved(trace, tmp_path))
    assert first_difference(trace, loaded) is None
    np.testing.assert_array_equal(loaded.tensor("joined"), trace.tensor("joined"))
    np.testing.assert_array_equal(np.load(tmp_path / "0000_block_relu_0.npy"), trace.layers[0].values)
    assert [layer.device_ms for layer in loaded.layers] == [1, 2, 3, 4]
    assert all(layer.host_ms > 0 for layer in loaded.layers)


def test_the_timeline_has_layers_end_to_end():
    events = json.loads(trace_files(traced(device_ms=[1, 2, 3, 4]))["timeline.json"])["traceEvents"]
    device = [event for event in events if event["ph"] == "X" and event["pid"] == 1]
    assert [event["ts"] for event in device] == [0, 1000, 3000, 6000]
    assert [event["name"] for event in device] == ["/block/relu:0", "joined", "joined", "scores"]
    assert sum(event["ph"] == "X" for event in events) == 8


def test_finds_the_first_layer_that_differs():
    trace = traced()
    assert first_difference(trace, traced(backend="reference")) is None
    changed = trace.layers[2].raw.copy()
    changed[1, 3, 4, 5] ^= 1
    other = replace(trace, layers=(*trace.layers[:2], replace(trace.layers[2], raw=changed), trace.layers[3]))
    assert str(first_difference(trace, other)) == (
        "layer 2 (joined): 1 of 1,280 values differ, by up to 1; the first is at [3, 4, 5] of sample 1"
    )
    assert first_difference(trace, traced(until=0)).index == 1
    assert "kpu_conv2d" in first_difference(trace, traced(4)).detail


@pytest.mark.parametrize(("factor", "differs"), [(1 + 1e-6, False), (1.01, True)])
def test_floats_need_only_be_close(factor, differs):
    trace = traced()
    last = replace(trace.layers[3], raw=trace.layers[3].raw * np.float32(factor))
    assert bool(first_difference(trace, replace(trace, layers=(*trace.layers[:3], last)))) == differs


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("trace.json", None, "Cannot read"),
        ("trace.json", b"[1", "damaged"),
        ("trace.json", b'{"version": 2}', "version 2"),
        ("0003_scores.npy", b"", "damaged"),
        ("0003_scores.npy", None, "0003_scores.npy"),
    ],
)
def test_a_damaged_folder_is_refused(tmp_path, name, content, words):
    (saved(traced(), tmp_path) / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=words):
        load_trace(tmp_path)
