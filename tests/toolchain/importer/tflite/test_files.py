"""A TFLite file as a whole: names, cuts, refusals, what is zipped onto it, and damage."""

import shlex
import tracemalloc
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers

from kpuc.toolchain.errors import ModelError, UserError
from kpuc.toolchain.importer.listing import list_tensors
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.model_file import read_model
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.ir.graph import evaluate
from tests.support.onnx_nets import assert_close
from tests.support.tflite_nets import TANH, TfliteNet, run_litert
from tests.support.tflite_nets import options as o

FUZZED_FILES = 200
ANCHORS = np.arange(64, dtype=np.uint8).reshape(16, 4)


def ssd(path):
    net = TfliteNet()
    x = net.conv(net.input(1, 4, 4, 3), 3, 8, name="body")
    boxes = net.RESHAPE(net.conv(x, 8, 4), [1, 16, 4], name="raw boxes")
    scores = net.LOGISTIC(net.RESHAPE(net.conv(x, 8, 2), [1, 16, 2]), name="scores")
    settings = flexbuffers.Dumps({"num_classes": 1, "y_scale": 10.0, "use_regular_nms": False})
    anchors = net.constant(ANCHORS, grid=(0.5, 0), name="anchors")
    found = net.op(
        "TFLite_Detection_PostProcess", boxes, scores, anchors, outputs=4, custom=settings, name="found"
    )
    return net.save(path, *found, net.ARG_MAX(x, 3, o("ArgMax", outputType=2), dtype=np.int32, name="best"))


def test_searches_are_refused_with_the_cut_that_works(tmp_path):
    with pytest.raises(NodesRefused) as caught:
        import_model(path := ssd(tmp_path / "net.tflite"))
    named = [(problem.node, problem.operator) for problem in caught.value.problems]
    assert named == [("found", "TFLite_Detection_PostProcess"), ("best", "ARG_MAX")]
    cut = import_model(path, outputs=shlex.split(caught.value.remedy.partition("add: ")[2])[1::2])
    assert cut.output_names == ("raw boxes", "scores", "body")


def test_the_post_processing_and_the_zipped_files_are_kept(tmp_path):
    with zipfile.ZipFile(path := ssd(tmp_path / "net.tflite"), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "chat\nvélo\n")
    model = read_model(path)
    assert [(each.key, each.value) for each in model.metadata_props] == [("labels.txt", "chat\nvélo\n")]
    (node,) = (node for node in model.graph.node if node.name == "found")
    assert {("num_classes", 1), ("y_scale", 10)} <= {(each.name, each.i or each.f) for each in node.attribute}
    (anchors,) = (each for each in model.graph.initializer if each.name == node.input[2])
    assert np.frombuffer(anchors.raw_data, np.float32).tolist() == (ANCHORS.ravel() / 2).tolist()


def test_a_cut_gives_the_files_tensor_or_its_planes_at_any_size(tmp_path):
    net = TfliteNet()
    x = net.conv(net.input(1, 5, 5, 3), 3, 4, stride=2, name="stem")
    path = net.save(tmp_path / "net.tflite", net.TANH(x))
    net.graph.tensors[0].shape, picture = [1, 8, 6, 3], net.random(1, 8, 6, 3)
    (expected,) = run_litert(net.file(x), [picture])
    graph = import_model(path, input_shapes={"": picture.shape}, outputs=["stem", "stem/channels_first"])
    assert_close(evaluate(graph, [picture[None]]), [expected[None], np.moveaxis(expected, 3, 1)[None]])


def test_a_free_size_has_to_be_given(tmp_path):
    net = TfliteNet()
    y = net.conv(net.input(1, 1, 1, 3), 3, 4)
    net.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    with pytest.raises(ModelError, match="--input-shape 1,224,224,3"):
        import_model(net.save(tmp_path / "net.tflite", y))


def test_weights_that_follow_the_tables(tmp_path):
    net = TfliteNet()
    y, stored = net.ADD(net.input(1, 4), [1.0, 2.0, 3.0, 4.0]), net.model.buffers[-1]
    weights, stored.data, stored.offset, stored.size = stored.data.tobytes(), None, 1024, 16
    (tmp_path / "net.tflite").write_bytes(net.file(y).ljust(1024, b"\0") + weights)
    assert evaluate(import_model(tmp_path / "net.tflite"), [np.zeros((1, 1, 4))])[0].tolist() == [
        [[1, 2, 3, 4]]
    ]


@pytest.mark.parametrize(
    ("words", "make"),
    [
        ("keeps a state", lambda n, x: n.SVDF(x, o("SVDF"))),
        ("unroll=True", lambda n, x: n.WHILE(x, o("While"))),
        (r"'y' \(FlexErf\).*not supported", lambda n, x: n.op("FlexErf", x, custom=b"", name="y")),
        ("'input' is only known at run time", lambda n, x: n.CONV_2D(x, x, None, o("Conv2D"))),
        (
            "weights_format = 1",
            lambda n, x: n.FULLY_CONNECTED(x, n.random(2, 3), o("FullyConnected", weightsFormat=1)),
        ),
        ("'w' holds NaN", lambda n, x: n.MUL(x, n.constant([np.nan], name="w"))),
    ],
)
def test_an_operator_is_refused_with_its_cause(tmp_path, words, make):
    net = TfliteNet()
    with pytest.raises(NodesRefused, match=words):
        import_model(net.save(tmp_path / "net.tflite", make(net, net.input(1, 4, 4, 3))))


def test_a_damaged_length_or_zero_point_is_refused_at_once(tmp_path):
    net, path = TfliteNet(), tmp_path / "net.tflite"
    y = net.conv(net.input(1, 1638416, 8, 1, dtype=np.int8, grid=(0.1, 0)), 1, 2, shape=(1, 16, 8, 2))
    with pytest.raises(ModelError, match="comes out as 1x1638416x8x2, but the file says 1x16x8x2"):
        import_model(net.save(path, y))
    net.graph.tensors[0].quantization.zeroPoint = [1 << 40]
    with pytest.raises(ModelError, match="'input' has an impossible range"):
        import_model(net.save(path, y))


def varied_file():
    net = TfliteNet()
    x = net.conv(net.input(1, 6, 6, 2, dtype=np.int8, grid=(0.1, 3)), 2, 4, activation=1, grid=(0.2, -128))
    x = net.DEQUANTIZE(net.PAD(x, [[0, 0], [1, 1], [0, 2], [0, 0]]), dtype=np.float32, grid=None)
    x = net.MAX_POOL_2D(x, o("Pool2D", filterHeight=2, filterWidth=2, strideH=2, strideW=2))
    x = net.TRANSPOSE_CONV([1, 8, 8, 2], net.random(2, 2, 2, 4), x, o("TransposeConv", strideH=2, strideW=2))
    x = net.SPACE_TO_BATCH_ND(net.RESIZE_BILINEAR(x, [4, 4]), [2, 2], [[0, 2], [0, 2]])
    x = net.BATCH_TO_SPACE_ND(net.conv(x, 2, 2, kernel=2, padding=1), [2, 2], [[0, 0], [0, 0]])
    x = net.STRIDED_SLICE(net.TILE(x, [1, 1, 2, 1]), [0, 1], [1, 3], [1, 1], o("StridedSlice"))
    weights = net.random(2, 16), net.random(2, 2), net.random(2), net.state(1, 2)
    x = net.UNIDIRECTIONAL_SEQUENCE_RNN(
        net.RESHAPE(x, [1, 2, -1]), *weights, o("SequenceRNN", fusedActivationFunction=TANH)
    )
    return net.file(net.SOFTMAX(x, o("Softmax", beta=1.0)))


def damaged(data, random):
    if random.random() < 0.1:
        return data[: random.integers(len(data))]
    changed = bytearray(data)
    for at in random.integers(len(data), size=random.integers(1, 4)):
        changed[at] = random.choice([0, 1, 127, 255, random.integers(256)])
    return changed


def test_a_damaged_file_is_read_or_refused_with_little_time_and_memory(tmp_path):
    path, random, refused = tmp_path / "net.tflite", np.random.default_rng(0), 0
    sound = varied_file(), ssd(path).read_bytes()
    path.write_bytes(sound[0])
    assert import_model(path).outputs[0].shape == (1, 2, 2)
    tracemalloc.start()
    try:
        for index in range(FUZZED_FILES):
            path.write_bytes(damaged(sound[index % 4 == 0], random))
            try:
                assert (list_tensors if index % 3 == 0 else import_model)(path).outputs
            except UserError as error:
                assert error.cause
                assert error.remedy
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    assert 0.3 < refused / FUZZED_FILES < 0.9
