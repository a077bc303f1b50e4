"""The kmodels, sidecars and trace that release 5064b25 wrote open whole, and mean what they meant."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import kpuc
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.simulator.trace_folder import load_trace
from tests.support import cli
from tests.support.onnx_nets import run_onnxruntime

STORED = Path(__file__).parent / "5064b25"
PICTURE = STORED / "picture.png"
FIRMWARE = {3: "maixpy", 4: "sdk"}
both_formats = pytest.mark.parametrize("version", FIRMWARE)


def stored_json(name):
    return json.loads((STORED / name).read_text(encoding="utf-8"))


def in_float(name):
    """onnxruntime's value of one tensor, with the preprocessing that the builds were given."""
    model = onnx.load(STORED / "model.onnx")
    model.graph.output.extend(model.graph.value_info)
    bgr = np.asarray(Image.open(PICTURE))[..., ::-1]
    x = ((bgr - np.array([120, 115, 100])) / 60).transpose(2, 0, 1).astype(np.float32)
    names = [output.name for output in model.graph.output]
    return run_onnxruntime(model, [x[None, None]])[names.index(name)]


def assert_near_float(found, name):
    expected = in_float(name).reshape(found.shape)
    np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())


def assert_holds(found, stored):
    """A later version may add keys, but must keep every value."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == stored


@both_formats
def test_a_kmodel_gives_the_outputs_that_it_gave(version):
    path = STORED / f"v{version}.kmodel"
    model = kpuc.load(path)
    assert model.format == version
    assert write_kmodel(read_kmodel(model.data)) == path.read_bytes()
    assert [(port.name, port.shape) for port in model.outputs] == [
        ("map_out", (1, 5, 5, 5)),
        ("scores_out", (1, 3)),
    ]
    with np.load(STORED / f"v{version}.outputs.npz") as stored:
        for index, (port, found) in enumerate(zip(model.outputs, model.run(PICTURE), strict=True)):
            np.testing.assert_allclose(found, stored[f"output_{index}"], rtol=1e-5, strict=True)
            assert_near_float(found, port.name)


@both_formats
def test_a_sidecar_loses_nothing(version):
    sidecar = kpuc.load(STORED / f"v{version}.kmodel").sidecar
    stored = stored_json(f"v{version}.kmodel.json")
    assert stored.pop("version") == 1
    assert_holds(json.loads(sidecar.to_json()), stored)


@both_formats
def test_the_commands_take_them(version, tmp_path):
    path = STORED / f"v{version}.kmodel"
    result = cli.kpuc_json("validate", path, "--against", STORED / "model.onnx", "--dataset", PICTURE)
    assert (result["ok"], result["firmware"]) == (True, FIRMWARE[version])
    assert "stem" in cli.kpuc("inspect", path).stdout
    cli.kpuc("package", path, "--for", FIRMWARE[version], "-o", tmp_path / "flash")
    assert (tmp_path / "flash" / path.name).read_bytes() == path.read_bytes()


def test_a_trace_loses_nothing():
    folder, stored = STORED / "v3.trace", stored_json("v3.trace/trace.json")
    trace = load_trace(folder)
    assert (stored["version"], trace.backend, len(trace.layers)) == (1, stored["backend"], 14)
    for layer, entry in zip(trace.layers, stored["layers"], strict=True):
        for key in ("index", "kind", "name", "host_ms", "device_ms"):
            assert getattr(layer, key) == entry[key]
        assert list(layer.origin) == entry["origin"]
        assert list(layer.channels or ()) == entry.get("channels", [])
        for key in ("raw", "values"):
            array = np.load(folder / entry[key]) if key in entry else None
            np.testing.assert_array_equal(getattr(layer, key), array, strict=True)


@pytest.mark.parametrize("name", ["features_out", "relu3_out", "relu5_out", "scores_out"])
def test_a_trace_and_a_sidecar_give_the_tensors_that_they_gave(name):
    stored = load_trace(STORED / "v3.trace").tensor(name)
    assert_near_float(stored, name)
    np.testing.assert_allclose(kpuc.load(STORED / "v3.kmodel").trace(PICTURE).tensor(name), stored, rtol=1e-5)


def test_a_run_is_compared_with_a_stored_trace():
    run = ("run", STORED / "v3.kmodel")
    cli.kpuc(*run, PICTURE, "--compare", STORED / "v3.trace")
    other = cli.CLASSIFIER / "pictures/circle/0.png"
    assert "layer 0" in cli.kpuc(*run, other, "--compare", STORED / "v3.trace", status=1).output
