"""Damaged kmodels and sidecars, through validate, inspect and run: a result or a UserError, in little memory.

KPUC_FUZZ_ROUNDS asks for a longer search.
"""

import io
import json
import os
import random
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from rich.console import Console

import kpuc
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.emitters.sidecar import sidecar_path
from kpuc.reports.page import html_page
from kpuc.reports.registers import layer_json
from kpuc.reports.terminal import render_inspection
from kpuc.toolchain.errors import UserError
from kpuc.validation.validate import validate_kmodel
from tests.support.golden import UNIT_FOLDERS
from tests.support.sound_files import HOSTILE, dense_v3, sidecar_for_v3, sound_v3, sound_v4, with_word

ROUNDS = int(os.environ.get("KPUC_FUZZ_ROUNDS", "1"))
MOST_BYTES = 128 << 20
WORDS = [0, 1, 2, 3, 7, 8, 64, 255, 1024, 65_536, 1 << 20, 1 << 28, 2**31 - 1, 2**31, 2**32 - 8, 2**32 - 1]
VALUES = [None, True, -1, 0, 2**70, 1e308, float("nan"), "", HOSTILE, [], {}, [0], [2**31] * 4, [[1]], [1.5]]


@pytest.fixture(autouse=True)
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MOST_BYTES


def damaged(data, rng):
    """Mostly where the fields are: in the header, and at the start of a body."""
    starts = [0, *(body.start for body in read_kmodel(data).bodies)]
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = min(rng.choice(starts) + 4 * rng.randrange(rng.choice((8, 32))), len(data) - 4)
        word = int.from_bytes(data[at : at + 4], "little")
        nearby = [word ^ 1 << rng.randrange(32), word + rng.randint(-8, 8), word // 2, word * 2]
        data = with_word(data, at, rng.choice([*nearby, rng.choice(WORDS), rng.choice(WORDS)]) % 2**32)
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def use(path, *, render):
    """Whether the file got as far as running."""
    json.dumps(validate_kmodel(path.read_bytes()).to_json(), allow_nan=False)
    with suppress(UserError):
        model = kpuc.load(path)
        inspection = model.inspect()
        json.dumps(inspection.to_json(), allow_nan=False)
        if render:
            json.dumps([layer_json(inspection, layer.index) for layer in inspection.layers], allow_nan=False)
            Console(file=io.StringIO()).print(render_inspection(inspection))
            html_page(inspection)
        sizes = [port.elements if 0 < port.elements < 1 << 20 else 1 for port in model.inputs]
        model.run([np.ones(size, port.dtype) for size, port in zip(sizes, model.inputs, strict=True)])
        return True
    return False


def fuzz(data, folder, count):
    path, ran = folder / "model.kmodel", []
    for seed in range(count * ROUNDS):
        path.write_bytes(damaged(data, random.Random(seed + len(data))))
        ran.append(use(path, render=seed % 8 == 1))
    return ran


@pytest.mark.parametrize("model", [sound_v3(), sound_v4(), dense_v3()], ids=["v3", "v4", "dense"])
def test_damaged_kmodels(model, tmp_path):
    assert set(fuzz(write_kmodel(model), tmp_path, 40)) == {False, True}


def test_damaged_kmodels_of_every_layer_type(tmp_path):
    paths = [folder / "model.kmodel" for folder in UNIT_FOLDERS]
    assert {ran for path in paths for ran in fuzz(path.read_bytes(), tmp_path, 1)} == {False, True}


def places(node):
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_damaged_sidecars(tmp_path):
    path, data = tmp_path / "model.kmodel", write_kmodel(sound_v3())
    path.write_bytes(data)
    text, ran = sidecar_for_v3(data).to_json(), set()
    for seed in range(50 * ROUNDS):
        rng, document = random.Random(seed), json.loads(text)
        node, key = rng.choice(list(places(document)))
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(VALUES)
        cut = rng.randrange(len(text)) if rng.random() < 0.05 else None
        sidecar_path(path).write_text(json.dumps(document)[:cut], encoding="utf-8")
        ran.add(use(path, render=seed % 8 == 0))
    assert ran == {False, True}
