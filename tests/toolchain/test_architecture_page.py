"""The example of docs/architecture.md is what the compiler does."""

import re

import kpuc
from kpuc.emitters.kmodel.file import read_kmodel
from tests.support.cli import ROOT
from tests.support.onnx_nets import Net


def test_the_page_follows_its_model(tmp_path):
    net = Net()
    x = net.Relu(net.batch_norm(net.conv(net.input(1, 3, 16, 16), 8)))
    y = net.MaxPool(net.Add(x, net.conv(x, 8, group=8)), kernel_shape=[2, 2], strides=[2, 2])
    model = kpuc.build(net.model(y), dump_ir=tmp_path)
    page, dumps = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), sorted(tmp_path.iterdir())
    for dump in (dumps[0], dumps[1], dumps[-1]):
        lines = re.findall(r"^(%.*?\)).*?(  # .*)?$", dump.read_text(encoding="utf-8"), re.MULTILINE)
        assert "```text\n" + "".join(f"{step}{origin}\n" for step, origin in lines) + "```" in page
    layers = read_kmodel(model.data).layers
    first, second = (layer.kpu.descriptor.image_dst_addr for layer in layers[:2])
    assert (second - first, len(layers), layers[-1].NAME) == (32, 4, "CHANNELWISE_DEQUANTIZE")
