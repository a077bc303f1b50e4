"""Every refusal names its cause, and gives a remedy that works."""

import io
import shlex
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from kpuc.toolchain.errors import ModelError, UserError
from kpuc.toolchain.importer.limits import FILE_BYTES, NODES
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.problems import NodesRefused
from tests.support.onnx_nets import Net


def varied_model():
    net = Net()
    x = net.Pad(net.input(1, 2, 6, 6), [0, 0, 1, 1, 0, 0, 1, 1])
    x = net.MaxPool(net.Clip(net.batch_norm(net.conv(x, 2, kernel=1)), 0.0, 6.0), kernel_shape=[2, 2])
    x = net.Resize(net.Concat(x, net.Slice(x, [0], [1], [1]), axis=1), None, [1.0, 1.0, 2.0, 2.0])
    return net.model(net.Softmax(net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), [1, -1])))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (b"", "empty"),
        (varied_model().SerializeToString()[:300], "truncated"),
        (varied_model().SerializeToString()[:2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (zipped(), "zip"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"hello", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, data, word):
    (tmp_path / "net.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=rf"net\.onnx .*{word}"):
        import_model(tmp_path / "net.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        import_model(tmp_path / "net.onnx")
    with pytest.raises(ModelError, match="is a folder"):
        import_model(tmp_path)


def test_external_data_that_is_short_missing_or_elsewhere(tmp_path):
    path, data = tmp_path / "net.onnx", tmp_path / "net.data"
    onnx.save(varied_model(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    with pytest.raises(ModelError, match="has not been loaded"):
        import_model(model)

    (tmp_path / "inner").mkdir()
    model.graph.initializer[0].external_data[0].value = "../net.data"
    (tmp_path / "inner" / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="its own folder"):
        import_model(tmp_path / "inner" / "net.onnx")

    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"net\.data is truncated"):
        import_model(path)
    data.unlink()
    with pytest.raises(ModelError, match=r"external data file net\.data, which is missing"):
        import_model(path)


def test_external_data_is_followed_through_links_only_to_where_the_model_lies(tmp_path):
    blobs, cache, other = folders = [tmp_path / name for name in ("blobs", "cache", "other")]
    for folder in folders:
        folder.mkdir()
    onnx.save(
        varied_model(), blobs / "net.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    try:
        for link in (cache / "net.onnx", cache / "data", other / "data"):
            link.symlink_to(blobs / link.name)
    except OSError:
        pytest.skip("this user may not make links")
    assert import_model(cache / "net.onnx").outputs
    (other / "net.onnx").write_bytes((blobs / "net.onnx").read_bytes())
    with pytest.raises(ModelError, match="a link to a place outside the model's folder"):
        import_model(other / "net.onnx")


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_broken_weight_is_named_also_behind_folded_nodes(value, word):
    net = Net()
    weights = net.Transpose(net.constant([[1.0, value], [0.0, 1.0]], "fc.weight"))
    with pytest.raises(NodesRefused, match=f"'fc' .*'fc.weight' holds {word}") as caught:
        import_model(net.model(net.MatMul(net.Relu(net.input(1, 2)), weights, name="fc")))
    assert not caught.value.cut


def test_all_problems_are_listed_and_the_cut_compiles():
    net = Net()
    x = net.Relu(net.input(1, 4, 6), name="body")
    kept, scores = net.Neg(x, name="kept"), net.Sigmoid(x, name="my scores")
    odd = net.Relu(net.Hardmax(x, name="angle"), name="odd", unheard_of=1)
    best = net.Cast(net.ArgMax(scores, name="best"), to=TensorProto.FLOAT)
    model = net.model(kept, odd, net.Mystery(best, name="last", domain="custom"))
    with pytest.raises(NodesRefused) as caught:
        import_model(model)
    assert [problem.node for problem in caught.value.problems] == ["angle", "odd", "best", "last"]
    assert "unheard_of" in caught.value.cause
    outputs = shlex.split(caught.value.remedy.partition("add: ")[2])[1::2]
    assert import_model(model, outputs=outputs).output_names == ("kept_out", "body_out", "my scores_out")


REFUSED = {
    "training mode": lambda n, x: n.Dropout(x, 0.5, True),
    "its output": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1],
    "input 1": lambda n, x: n.Relu(x, x),
    "mode = magic": lambda n, x: n.Pad(x, [0] * 8, mode="magic"),
    "computes with int32": lambda n, x: n.Neg(n.Cast(x, to=TensorProto.INT32)),
    "has to be a constant": lambda n, x: n.Gather(x, n.Cast(x, to=TensorProto.INT64)),
    "looks up by 'ids', which comes with the data": lambda n, x: n.Gather(
        n.random(9, 4), n.input(1, 3, name="ids", dtype=np.int64)
    ),
    "classical machine learning": lambda n, x: n.TreeEnsembleRegressor(x, domain="ai.onnx.ml"),
    "random numbers": lambda n, x: n.Add(x, n.RandomNormal(shape=[1])),
    "cannot reshape 1x2x4x4 to 5x5": lambda n, x: n.Reshape(x, [5, 5]),
    "weights take 3 channels": lambda n, x: n.Conv(x, n.random(1, 3, 1, 1)),
    "variance": lambda n, x: n.BatchNormalization(x, *[[1.0, -1.0]] * 4),
    "nothing produces tensor 'ghost'": lambda n, x: n.Add(x, "ghost"),
    "depends on itself": lambda n, x: n.Add(x, "loop_out", name="loop"),
    "no elements": lambda n, x: n.Slice(x, [0], [0]),
}
HUGE = 10**9
TOO_LARGE = {
    "Expand": lambda n, x: n.Expand(x, [HUGE, 1, 1, 1]),
    "Tile": lambda n, x: n.Tile(x, [1, 1, HUGE, HUGE]),
    "Pad": lambda n, x: n.Pad(x, [0, 0, HUGE, 0, 0, 0, 0, 0], mode="reflect"),
    "Resize": lambda n, x: n.Resize(x, None, [1.0, 1.0, 1e9, 1.0]),
    "Conv": lambda n, x: n.Conv(x, n.random(1, 2, 1, 1), pads=[HUGE] * 4, strides=[HUGE] * 2),
    "ConvTranspose": lambda n, x: n.ConvTranspose(x, n.random(2, 1, 1, 1), strides=[HUGE, 1]),
    "ConstantOfShape": lambda n, x: n.ConstantOfShape([HUGE, HUGE]),
    "Range": lambda n, x: n.Range(0, HUGE, 1),
    "constant sum": lambda n, x: n.Add(n.random(50_000, 1), n.random(50_000)),
    "constant product": lambda n, x: n.MatMul(n.random(50_000, 1), n.random(1, 50_000)),
    "OneHot": lambda n, x: n.OneHot([0], HUGE, [0.0, 1.0]),
    "input": lambda n, x: n.Relu(n.input(HUGE, 3)),
    "RNN": lambda n, x: n.RNN(n.input(10**6, 1, 1), n.random(1, 1, 1), n.random(1, 1, 1)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_node_is_refused_with_its_cause(words):
    net = Net()
    with pytest.raises(ModelError, match=words):
        import_model(net.model(REFUSED[words](net, net.input(1, 2, 4, 4))))


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_huge_tensor_is_refused_before_it_is_made(name):
    net = Net()
    with pytest.raises(ModelError, match=r"the limit is|of up to"):
        import_model(net.model(TOO_LARGE[name](net, net.input(1, 2, 4, 4))))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "net.onnx").open("wb") as file:
        file.truncate(FILE_BYTES.most + 1)
    with pytest.raises(ModelError, match="the limit is"):
        import_model(tmp_path / "net.onnx")
    (tmp_path / "net.onnx").unlink()


def test_too_many_nodes_also_through_a_recursive_function():
    net = Net()
    model = net.model(net.Again(net.input(1), domain="local"))
    call = helper.make_node("Again", ["a"], ["b"], domain="local")
    model.functions.append(helper.make_function("local", "Again", ["a"], ["b"], [call], model.opset_import))
    with pytest.raises(ModelError, match=f"the limit is {NODES.most:,}"):
        import_model(model)


SOUND = varied_model().SerializeToString()


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_is_imported_or_refused_but_never_crashes(tmp_path, changes):
    data = bytearray(SOUND)
    for position, byte in changes:
        data[position] = byte
    (tmp_path / "net.onnx").write_bytes(data)
    try:
        assert import_model(tmp_path / "net.onnx").outputs
    except UserError as error:
        assert error.cause
        assert error.remedy
