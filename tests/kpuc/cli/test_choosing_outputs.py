"""`kpuc inspect` of a model, and the cuts that reports advise."""

import shlex

import numpy as np
import pytest

from tests.support.cli import kpuc, kpuc_json
from tests.support.onnx_nets import Net
from tests.support.tflite_nets import TfliteNet
from tests.support.tflite_nets import options as o


def onnx_model(folder, size=8):
    net = Net()
    x = net.Relu(net.conv(net.input("batch", 3, size, size), 8, name="stem"), name="body")
    scores = net.Softmax(net.dense(net.Flatten(net.GlobalAveragePool(x)), 5, name="fc"), name="probabilities")
    return net.save(folder / "net.onnx", net.conv(x, 2, name="side"), scores)


def tflite_model(folder):
    net = TfliteNet()
    x = net.conv(net.input(1, 8, 8, 3), 3, 8, name="stem;relu")
    x = net.MEAN(x, [1, 2], o("Reducer"))
    x = net.FULLY_CONNECTED(x, *net.weights(x, 5, 8), o("FullyConnected"), name="dense;bias")
    return net.save(folder / "net.tflite", net.SOFTMAX(x, o("Softmax", beta=1.0), name="Identity"))


def test_a_tflite_models_tensors_are_listed_under_its_own_names(tmp_path):
    path = tflite_model(tmp_path)
    lines = [line.split() for line in kpuc("inspect", path).stdout.splitlines()]
    assert lines[0] == ["net.tflite:", "TFLite,", "269", "weights"]
    for line in ("in 1x8x8x3 float32 input", "out 1x5 float32 Identity", "CONV_2D 1x8x8x8 224 stem;relu"):
        assert line.split() in lines
    assert "--html is for a kmodel" in kpuc("inspect", path, "--html", tmp_path / "x", status=2).stderr


@pytest.mark.parametrize("make", [onnx_model, tflite_model])
def test_every_listed_tensor_can_be_an_output(tmp_path, make):
    path = make(tmp_path)
    tensors = kpuc_json("inspect", path)["tensors"]
    flags = [word for x in tensors for word in ("--output", x["name"])]
    outputs = kpuc_json("build", path, "--float", *flags)["outputs"]
    assert [(y["name"], y["shape"]) for y in outputs] == [(x["name"], x["shape"]) for x in tensors] != []


def test_a_model_that_cannot_be_built_is_listed_too(tmp_path):
    net = Net()
    x = net.Conv(net.input(1, 3, "h", "w"), net.random(2, 3, 1, 1), name="stem")
    path = net.save(tmp_path / "net.onnx", net.Cast(net.NonZero(x, name="hits"), to=1, name="last"))
    listing = kpuc_json("inspect", path)
    assert [(x["name"], x["shape"], x["weights"]) for x in listing["tensors"]] == [
        ("stem_out", [1, 2, 224, 224], 6),
        ("hits_out", None, 0),
        ("last_out", None, 0),
    ]
    assert (listing["inputs"][0]["shape_assumed"], listing["cut"]) == (True, ["stem_out"])
    assert "add: --output stem_out" in kpuc("inspect", path).stdout


@pytest.mark.parametrize(
    ("make", "cut"), [(onnx_model, ["side_out", "fc_out"]), (tflite_model, ["dense;bias"])]
)
def test_the_advised_cut_removes_the_layer(tmp_path, make, cut):
    path = make(tmp_path)
    kpuc("build", path)
    kmodel = path.with_suffix(".kmodel")
    (advice,) = {
        x["advice"] for x in kpuc_json("inspect", kmodel)["layers"] if "softmax" in x["type"].lower()
    }
    flags = advice.partition("Add: ")[2]
    assert f"Add: {flags}\n" in kpuc("inspect", kmodel).stdout
    assert [y["name"] for y in kpuc_json("build", path, *shlex.split(flags))["outputs"]] == cut
    assert not [x for x in kpuc_json("inspect", kmodel)["layers"] if "softmax" in x["type"].lower()]
    np.save(tmp_path / "x.npy", np.full((3, 8, 8), 99, np.uint8))
    report = kpuc_json("validate", kmodel, "--against", path, "--dataset", tmp_path / "x.npy")
    assert report["accuracy"]["sqnr_db"] > 20


def test_no_cut_is_advised_in_the_middle_of_a_network(tmp_path):
    net = Net()
    x = net.Softmax(net.dense(net.input(1, 6), 6))
    kpuc("build", net.save(tmp_path / "net.onnx", net.dense(x, 6)))
    layers = kpuc_json("inspect", tmp_path / "net.kmodel")["layers"]
    assert [x["advice"] for x in layers if "divide" in x.get("why", "")][-1:] == [""]


def test_a_nodes_name_gets_both_cuts(tmp_path):
    message = kpuc("build", onnx_model(tmp_path), "--output", "probabilities", status=2).stderr
    assert "before it: --output fc_out\nTo cut after it: --output probabilities_out" in message
