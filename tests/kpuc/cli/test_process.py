"""What shows only in a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.support.onnx_nets import Net


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, check=True, env=os.environ | environment)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy"}),
        (["inspect", "model.kmodel"], {"onnx", "networkx", "PIL"}),
        (["validate", "model.kmodel"], {"onnx", "networkx", "PIL"}),
        (["run", "model.kmodel", "picture.png"], {"onnx", "networkx", "wgpu"}),
    ],
)
def test_commands_import_only_what_they_need(here, arguments, unwanted):
    log = python("-X", "importtime", "-m", "kpuc", *arguments).stderr.decode()
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported and not imported & unwanted


def test_a_terminal_that_is_not_utf8_and_names_that_look_like_markup(here):
    net = Net()
    net.save(here / "模型.onnx", net.conv(net.input(1, 3, 8, 8, name="[bold]é[/x]"), 4, name="層[/]"))
    outputs = [
        python("-m", "kpuc", *arguments, PYTHONIOENCODING="ascii").stdout.decode("ascii")
        for arguments in (
            ["build", "模型.onnx"],
            ["validate", "模型.kmodel", "--against", "模型.onnx"],
            ["run", "模型.kmodel", "picture.png"],
        )
    ]
    assert "[bold]?[/x]" in outputs[0] and all("[/]" in output for output in outputs)
