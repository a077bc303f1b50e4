"""The vendor runtime's own results, for every golden folder."""

import json
import zlib

import numpy as np
import pytest

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import V3_TYPES, V4_TYPES, read_kmodel, write_kmodel
from kpuc.emitters.kmodel.regions import access
from kpuc.simulator.backend import Probe
from kpuc.simulator.simulate import Simulator
from tests.support.golden import FOLDERS, UNIT_FOLDERS


@pytest.fixture(params=FOLDERS)
def folder(request):
    return FOLDERS[request.param]


def numbered(vectors, prefix):
    return [vectors[f"{prefix}_{n}"] for n in range(sum(name.startswith(prefix) for name in vectors))]


def assert_matches(actual, expected):
    if np.asarray(expected).dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        atol = 1e-5 * np.abs(np.nan_to_num(expected)).max()
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol)


def test_the_units_cover_every_layer_type():
    assert len(UNIT_FOLDERS) == 40
    models = [read_kmodel((folder / "model.kmodel").read_bytes()) for folder in UNIT_FOLDERS]
    assert {type(layer) for model in models for layer in model.layers} == {
        *V3_TYPES.values(),
        *V4_TYPES.values(),
    }


def test_is_rewritten_byte_for_byte(folder):
    data = (folder / "model.kmodel").read_bytes()
    assert write_kmodel(read_kmodel(data)) == data


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_gives_the_golden_outputs_and_layers(folder, backend):
    vectors = dict(np.load(folder / "vectors.npz"))
    # The ties test has the board's outputs beside the PC's, and its layer checksum is the PC's.
    variant = "pc" if "board_case0_output_0" in vectors else "device"
    data = (folder / "model.kmodel").read_bytes()
    simulator = Simulator(data, backend, threads=1, variant=variant, noise_seed=1)
    layers = simulator.model.layers
    probes = [Probe(index + 1, access(layer).writes[0]) for index, layer in enumerate(layers)]
    probes += [Probe(len(layers), region) for region in simulator.outputs]
    cases = zip(numbered(vectors, "case0_input"), numbered(vectors, "case1_input"), strict=True)
    tensors = simulator.probe(probes, [np.stack(pair) for pair in cases]).tensors

    golden = json.loads((folder / "layers.json").read_text(encoding="utf-8"))
    for layer, expected, both_cases in zip(layers, golden, tensors[: len(layers)], strict=True):
        tensor = both_cases[0]
        if "crc32_of" in expected or isinstance(layer, v3.KpuAddPadding):
            tensor = tensor[:, 0, 0]
        if "crc32" in expected:
            assert zlib.crc32(tensor.tobytes()) == expected["crc32"], expected
        else:
            found = [tensor.min(), tensor.max(), tensor.mean(dtype=np.float64)]
            wanted = [expected["min"], expected["max"], expected["mean"]]
            assert_matches(found, np.array(wanted, float))
    for case in (0, 1):
        outputs = numbered(vectors, f"case{case}_output")
        for actual, expected in zip(tensors[len(layers) :], outputs, strict=True):
            assert actual.dtype == expected.dtype
            assert_matches(actual[case], expected)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_quantize_rounds_ties_as_the_board_does(backend):
    folder = FOLDERS["unit_v4_quantize_ties"]
    vectors = np.load(folder / "vectors.npz")
    simulator = Simulator((folder / "model.kmodel").read_bytes(), backend)
    for case in (0, 1):
        (actual,) = simulator.run([vectors[f"case{case}_input_0"]])
        np.testing.assert_array_equal(actual[0], vectors[f"board_case{case}_output_0"])
