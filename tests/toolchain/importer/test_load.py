"""Files as exporters write them, and the options that change what is imported."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from kpuc.toolchain.errors import ModelError, OptionError
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Conv
from tests.support.importing import assert_imports_correctly
from tests.support.onnx_nets import Net, assert_close, random_inputs, run_onnxruntime


def small_cnn(*shape):
    net = Net()
    y = net.Relu(net.conv(net.input(*shape or (1, 3, 8, 8)), 4, name="stem"), name="act")
    return net.model(net.Sigmoid(y))


def test_corpus_models_match_onnxruntime(corpus):
    paths = sorted((corpus / "models").glob("*.onnx"))
    assert paths
    for path in paths:
        graph = import_model(path)
        inputs = [np.random.default_rng(0).random((1, *x.shape), np.float32) for x in graph.inputs]
        # onnxruntime refuses candy-8, whose opset stamp is wrong.
        expected = run_onnxruntime(path.with_name(path.name.replace("candy-8", "candy_fp32")), inputs)
        for ours, theirs in zip(evaluate(graph, inputs), expected, strict=True):
            np.testing.assert_allclose(
                ours, theirs, atol=1e-4 * np.abs(theirs).max() + 1e-6, err_msg=path.name
            )


def test_layers_carry_their_node_and_tensor():
    net = Net()
    model = net.model(net.Relu(net.dense(net.input(1, 4), 3, name="fc"), name="act"))
    model.graph.node[1].name = ""
    layers = import_model(model).layers[1:]
    assert [layer.origin for layer in layers] == [("fc",)] * 4 + [("act_out",)]
    assert [layer.tensor for layer in layers] == ["", "", "", "fc_out", "act_out"]


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(small_cnn(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_imports_correctly(path, like=small_cnn())


def test_half_precision_is_computed_as_float32():
    net = Net()
    x = net.Cast(net.input(1, 3, 8, 8), to=TensorProto.FLOAT16)
    y = net.Cast(net.Conv(x, net.random(4, 3, 3, 3).astype(np.float16)), to=TensorProto.FLOAT)
    graph = assert_imports_correctly(net.model(y), tolerance=2e-3)
    assert [layer.weights.dtype for layer in graph.layers[1:]] == [np.float32]


def test_bytes_as_input():
    net = Net()
    model = net.model(net.Cast(net.Transpose(net.input(1, 4, 3, dtype=np.uint8)), to=TensorProto.FLOAT))
    graph = assert_imports_correctly(model, [np.arange(12, dtype=np.uint8).reshape(1, 1, 4, 3) * 20])
    assert graph.inputs[0].whole


@pytest.mark.parametrize("function_opset", [13, 14])
def test_local_functions(function_opset):
    body = [helper.make_node("LeakyRelu", ["a"], ["t"]), helper.make_node("Mul", ["t", "a"], ["b"])]
    body[0].attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    body[0].attribute[0].ref_attr_name = "slope"
    net, plain = Net(), Net()
    model = net.model(net.Block(net.input(2, 3), domain="local", slope=0.3))
    opsets = [helper.make_opsetid("", function_opset)]
    model.functions.append(helper.make_function("local", "Block", ["a"], ["b"], body, opsets, ["slope"]))
    x = plain.input(2, 3)
    assert_imports_correctly(model, like=plain.model(plain.Mul(plain.LeakyRelu(x, alpha=0.3), x)))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    net = Net()
    model = net.model(net.Add(net.input(2, 3), "sparse"))
    values = numpy_helper.from_array(np.array([7, 9], np.float32), "sparse")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    )
    assert evaluate(import_model(model), [np.zeros((1, 2, 3))])[0].ravel().tolist() == [0, 7, 0, 0, 0, 9]


def test_a_stamp_newer_than_the_nodes_keeps_their_old_meaning():
    net = Net(9)
    model = net.model(net.Softmax(net.Pad(net.input(1, 2, 3), pads=[0, 0, 1, 0, 0, 1])))
    restamped = onnx.ModelProto.FromString(model.SerializeToString())
    restamped.opset_import[0].version = 18
    assert_imports_correctly(restamped, like=model)


@pytest.mark.parametrize("length", [1, 2])
def test_if_on_a_size_takes_one_branch(length):
    def branch(operator):
        node = helper.make_node(operator, ["input"], ["result"])
        return helper.make_graph([node], operator, [], [helper.make_tensor_value_info("result", 1, None)])

    net = Net()
    is_single = net.Equal(net.Size(net.input(length)), 1)
    assert_imports_correctly(
        net.model(net.If(is_single, then_branch=branch("Neg"), else_branch=branch("Exp")))
    )


def test_nodes_out_of_order_and_weights_listed_as_inputs():
    model = small_cnn()
    model.graph.node.reverse()
    model.graph.input.extend(
        helper.make_tensor_value_info(w.name, 1, w.dims) for w in model.graph.initializer
    )
    assert len(assert_imports_correctly(model, like=small_cnn()).inputs) == 1


def test_free_sizes_need_the_flag_that_the_message_gives():
    model = small_cnn("batch", 3, "height", "width")
    with pytest.raises(ModelError, match=r"(?s)'input' has no fixed size.*--input-shape 1,3,224,224"):
        import_model(model)
    assert import_model(model, input_shapes={"": (1, 3, 5, 7)}).outputs[0].shape == (1, 4, 5, 7)
    assert import_model(small_cnn(), input_shapes={"input": (1, 3, 9, 9)}).outputs[0].shape == (1, 4, 9, 9)


def test_a_free_size_given_once_holds_for_all_inputs():
    net = Net()
    model = net.model(net.Add(net.input("time", "batch_size", 3), net.input("time", "batch_size", 3)))
    assert [x.shape for x in import_model(model, input_shapes={"input": (5, 1, 3)}).inputs] == [(5, 1, 3)] * 2


def test_outputs_cut_the_graph_and_drop_unused_inputs():
    net = Net()
    early = net.Relu(net.input(1, 3))
    model = net.model(net.Mystery(early, net.input("n", "m"), domain="custom"))
    graph = import_model(model, outputs=[early])
    assert (graph.output_names, [x.name for x in graph.inputs]) == ((early,), ["input"])


def test_bound_inputs_become_constants():
    net = Net()
    model = net.model(net.Conv(net.input(1, 3, 5, 5), net.Neg(net.input(2, 3, 1, 1, name="w"))))
    with pytest.raises(ModelError, match=r"--bind w=FILE\.npy"):
        import_model(model)
    x, weights = random_inputs(model)
    graph = import_model(model, bindings={"w": weights.astype(np.float64)})
    assert [type(layer) for layer in graph.layers[1:]] == [Conv]
    assert_close(evaluate(graph, [x]), run_onnxruntime(model, [x, weights]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["stem"]}, "a node, not a tensor.*'stem_out'"),
        ({"outputs": ["act_uot"]}, "no such tensor.*'act_out'"),
        ({"input_shapes": {"picture": (1, 3, 8, 8)}}, "no input 'picture'.*'input'"),
        ({"input_shapes": {"": (8, 8)}}, "does not suit"),
        ({"input_shapes": {"": (1, 3, 0, 8)}}, "positive"),
        ({"bindings": {"picture": np.zeros(1)}}, "no input 'picture'"),
        ({"bindings": {"input": np.zeros((8, 8, 3))}}, "8x8x3.*1 x 3 x 8 x 8"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(OptionError, match=f"(?s){message}"):
        import_model(small_cnn(), **options)


def test_a_long_chain_needs_no_recursion():
    net = Net()
    y = net.input(1, 2)
    for _ in range(5000):
        y = net.Neg(y)
    assert len(import_model(net.model(y)).layers) == 5001


def test_ordinary_models_do_not_load_the_reference_evaluator(tmp_path):
    net = Net()
    x = net.input("batch", 3, 2)
    dims = net.Concat(net.Mul(net.Gather(net.Shape(x), [0]), 1), [-1], axis=0)
    path = net.save(tmp_path / "model.onnx", net.Reshape(x, dims))
    script = (
        "import sys; from kpuc.toolchain.importer.load import import_model; "
        "import_model(sys.argv[1]); sys.exit('onnx.reference' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 0
