"""Pastes each remedy that a refusal prints. A sentence that this file cannot follow fails the test."""

import re
import shlex

import numpy as np
import onnx
import pytest

from tests.support.cli import kpuc
from tests.support.onnx_nets import Net


def heavy(channels):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), channels, 1))
    return net.model(net.conv(net.Relu(net.conv(x, channels)), 4, 1))


def dense_maps(side, channels=8, channels_last=False):
    net = Net()
    x = net.input(1, side, side, 3) if channels_last else net.input(1, 3, side, side)
    x = net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
    return net.model(net.conv(net.Relu(net.conv(x, 8)), channels))


def fixed_size(side):
    net = Net()
    return net.model(net.Reshape(net.conv(net.input(1, 3, side, side), 8), [1, 8, side * side]))


def divided(operator="Div"):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 4)
    y = net.Add(net.Sigmoid(net.conv(x, 4)), 1.0)
    return net.model(net.op(operator, x, y, name="my ratio"))


def scaled(length):
    net = Net()
    return net.model(net.Mul(net.input(1, length), net.random(1, length)))


def products(count):
    net = Net()
    x = net.input(1, 4)
    return net.model(*(net.Mul(x, net.Add(x, float(n))) for n in range(count)))


def with_unknown_operator(known=False):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 4), name="the body")
    return net.model(x if known else net.Hardmax(x))


def with_run_time_shape():
    net = Net()
    return net.model(net.Relu(net.Reshape(net.input(1, 12), net.input(2, name="shape", dtype=np.int64))))


def without(flags, unwanted):
    for words in map(str.split, unwanted):
        start = flags.index(words[0])
        flags = flags[:start] + flags[start + len(words) :]
    return flags


def firmware_flags(flags, text):
    flags = without(flags, ["--from-flash"]) if text.startswith("Without") else flags
    return [[*flags, "--firmware", name] for name in re.findall(r"--firmware ([\w-]+)", text)]


def added(flags, text):
    return [flags + shlex.split(text.replace("FILE.npy", "shape.npy"))]


# What a sentence says, and the command lines that follow it.
SENTENCES = {
    "firmwares": (r"((?:Without --from-flash, it|It) fits with --firmware .*)\.", firmware_flags),
    "flash": (
        r"It builds with ((?:--firmware \S+ )?--from-flash).*, reading its layers from flash .*",
        added,
    ),
    "either flag": (
        r"It builds without (?!.* and )(.*)\.",
        lambda flags, text: [without(flags, [each]) for each in re.split(", | or ", text)],
    ),
    "both flags": (
        r"It builds without (.* and .*)\.",
        lambda flags, text: [without(flags, re.split(", | and ", text))],
    ),
    "computer": (r"It builds with (--ram unlimited), to run only on this computer\.", added),
    "size": (r"It fits with (--input-shape \S+), if the model works at that size\.", added),
    "cut": (r"It builds with (--output .*), if your program does the rest\.", added),
    "import cut": (r"To compile all that comes before, and do the rest in your firmware, add: (.*)", added),
    "open size": (r"Give the size that the board will use, such as (.*)", added),
    "binding": (r"If it never changes, give its value with (.*)", added),
}

# The model, its flags, the sentences expected, and the words and the model of the remedy that edits it.
REFUSALS = {
    "heap": (heavy(530), "--firmware maixpy", {"firmwares", "flash"}, "fewer weights", heavy(100)),
    "given budget": (heavy(128), "--firmware maixpy --ram 120K", {"flash"}, "fewer weights", heavy(60)),
    "float": (heavy(128), "--float --ram 300K", {"either flag", "computer"}, "fewer weights", heavy(60)),
    "wide weights": (
        heavy(128),
        "--weights-bits 16 --ram 250K",
        {"either flag", "flash"},
        "fewer weights",
        heavy(60),
    ),
    "outputs": (dense_maps(200), "--ram 400K", {"size"}, "smaller input", dense_maps(64)),
    "channels last": (dense_maps(200, 8, True), "--ram 400K", {"size"}, "smaller input", dense_maps(64)),
    "working memory": (dense_maps(100), "--ram 330K", {"size"}, "smaller input", dense_maps(64)),
    "size in the graph": (fixed_size(200), "--ram 400K", set(), "smaller input", fixed_size(64)),
    "format": (divided(), "--format v3", {"either flag"}, "change that layer", divided("Add")),
    "two flags": (
        divided(),
        "--format v3 --weights-bits 16",
        {"both flags"},
        "change that layer",
        divided("Add"),
    ),
    "firmware": (divided(), "--firmware maixpy-minimum", {"firmwares"}, "change that layer", divided("Add")),
    "tables": (
        scaled(2000),
        "--firmware maixpy --from-flash --format v4",
        {"firmwares"},
        "simpler model",
        scaled(200),
    ),
    "many outputs": (products(17), "--firmware maixpy --float", {"firmwares"}, "outputs", products(16)),
    "operator": (with_unknown_operator(), "", {"import cut"}, "", with_unknown_operator(known=True)),
    "open size": (dense_maps("side"), "", {"open size"}, None, None),
    "binding": (with_run_time_shape(), "", {"binding"}, None, None),
}
ALSO_CUT = {"format", "two flags", "firmware"}


@pytest.mark.parametrize("name", REFUSALS)
def test_every_remedy_works(name, tmp_path, monkeypatch):
    model, flags, expected, words, edited = REFUSALS[name]
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx")
    np.save("shape.npy", np.array([3, 4]))
    flags = flags.split()
    cause, *lines = kpuc("build", "model.onnx", *flags, status=1).stderr.splitlines()
    assert not list(tmp_path.glob("*.kmodel"))

    found, edits = set(), []
    for line in (line for line in lines if not line.startswith("- ")):
        matches = {kind: m for kind, (pattern, _) in SENTENCES.items() if (m := re.fullmatch(pattern, line))}
        edits += [line] * (not matches)
        for kind, match in matches.items():
            found.add(kind)
            for followed in SENTENCES[kind][1](flags, match[1]):
                kpuc("build", "model.onnx", *followed)
    assert found == expected | ({"cut"} if name in ALSO_CUT else set())

    assert len(edits) == (edited is not None)
    for line in edits:
        assert words in line.lower()
        onnx.save(edited, "edited.onnx")
        kpuc("build", "edited.onnx", *flags)
        if "--ram" in line:
            needed = int(re.search(r"needs? ([\d,]+) bytes", cause)[1].replace(",", ""))
            kpuc("build", "model.onnx", *flags, "--ram", 2 * needed)


def test_each_kind_of_sentence_is_followed():
    assert {"cut"}.union(*(case[2] for case in REFUSALS.values())) == set(SENTENCES)


def test_outputs_beyond_the_budget_are_refused_before_any_lowering(tmp_path, monkeypatch):
    monkeypatch.setattr("kpuc.driver.planning.run_passes", None)
    onnx.save(fixed_size(640), tmp_path / "model.onnx")
    assert "outputs alone need 13,107,200" in kpuc("build", tmp_path / "model.onnx", status=1).stderr
