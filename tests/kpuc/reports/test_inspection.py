import io
import json
from dataclasses import replace
from itertools import combinations

import pytest
from rich.console import Console

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.reports.inspection import inspect_kmodel
from kpuc.reports.registers import layer_json, render_layer
from kpuc.reports.terminal import render_inspection, render_time
from kpuc.reports.verdicts import render_validation
from kpuc.toolchain.errors import OptionError
from tests.support.golden import FOLDERS
from tests.support.sound_files import (
    HOSTILE,
    averaging,
    chain_v3,
    sidecar_for_v3,
    some_weights,
    sound_v3,
    sound_v4,
    validated,
    with_layer,
    with_registers,
)

DATA = write_kmodel(sound_v3())


def printed(renderable, encoding="utf-8", width=100):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding, newline="\n")
    Console(file=stream, width=width, force_terminal=False).print(renderable)
    stream.seek(0)
    return stream.read()


def spans(memory):
    return [(b.start, b.stop, b.first, b.last, b.role) for b in memory.blocks]


def test_the_json_has_the_promised_keys():
    report = json.loads(json.dumps(inspect_kmodel(DATA).to_json(), allow_nan=False))
    expected = {"format": 3, "file_bytes": len(DATA), "main_memory_bytes": 2000, "kpu_memory_bytes": 216 * 64}
    assert report.items() >= (expected | {"kpu_layers": 2, "cpu_layers": 1, "warnings": []}).items()
    layers_ms = sum(layer["estimated_ms"] for layer in report["layers"])
    assert report["estimated_ms"] == pytest.approx(report["input_ms"] + layers_ms, abs=1e-5)
    assert "floats" in report["layers"][2]["why"]


def test_blocks_live_from_their_writer_to_their_last_reader():
    inspection = inspect_kmodel(write_kmodel(sound_v4()))
    assert spans(inspection.kpu_memory) == [
        (0, 512, 0, 1, "transfer"),
        (6400, 6912, 1, 2, "kpu"),
        (12800, 13824, 2, 2, "kpu"),
    ]
    assert spans(inspection.main_memory) == [
        (0, 240, -1, 0, "input"),
        (0, 400, 2, 3, "transfer"),
        (400, 2000, 3, 4, "output"),
        (2000, 2032, 4, 4, "output"),
    ]


def test_what_is_left_of_a_block_lives_on_while_it_is_read():
    model = sound_v3()
    copies = (v3.QuantizedConcat(out=0, parts=((400, 100),)), v3.QuantizedConcat(out=400, parts=((300, 8),)))
    memory = inspect_kmodel(write_kmodel(replace(model, layers=model.layers + copies))).main_memory
    assert {(0, 400, 1, 2, "transfer"), (100, 400, 3, 4, "transfer")} <= set(spans(memory))


def test_a_stray_row_keeps_no_neighbour_alive():
    first, second, last = sound_v3().layers
    first = replace(first, kpu=averaging((3, 8, 10), some_weights(4, 3, 3, 3), 108, 100))
    second = replace(second, kpu=averaging((4, 8, 10), some_weights(5, 4, 1, 1), 101, 200))
    memory = inspect_kmodel(write_kmodel(replace(sound_v3(), layers=(first, second, last)))).kpu_memory
    assert [block.readers for block in memory.blocks] == [(0,), (1,), ()]


def test_golden_files_render_and_their_blocks_never_collide():
    for path in (folder / "model.kmodel" for folder in FOLDERS.values()):
        inspection = inspect_kmodel(path.read_bytes())
        for index in range(len(inspection.layers)):
            json.dumps(layer_json(inspection, index), allow_nan=False)
        assert "Estimated time" in printed(render_time(inspection))
        for memory in (inspection.kpu_memory, inspection.main_memory):
            for a, b in combinations(memory.blocks, 2):
                assert a.stop <= b.start or b.stop <= a.start or a.last <= b.first or b.last <= a.first, path


def test_the_terminal_report_draws_both_memories():
    text = printed(render_inspection(inspect_kmodel(DATA)))
    assert "conv 1×1, download" in text
    drawing = text[text.index("Working memory:") :].splitlines()[1:13]
    assert drawing[0].split() == ["2,000", "·" * 18 + "▒" * 6]
    assert drawing[-1].split() == ["0", "·" * 12 + "▓" * 12]
    assert "KPU RAM: 13.5 KiB" in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252", "cp437"])
def test_names_stay_text_in_any_encoding(encoding):
    inspection = inspect_kmodel(DATA, sidecar=sidecar_for_v3(DATA, HOSTILE), name=HOSTILE)
    for report in (render_inspection(inspection), render_layer(inspection, 2)):
        text = printed(report, encoding, width=300)
        assert "[bold]" in text
        assert "\\x1b[2J" in text
        assert "\x1b" not in text
        assert text.isascii() == (encoding != "utf-8")


@pytest.mark.parametrize("width", [20, 80])
def test_a_long_model_fits_a_narrow_terminal(width):
    text = printed(render_inspection(inspect_kmodel(write_kmodel(chain_v3(100)))), width=width)
    assert max(map(len, text.splitlines())) <= width


def test_one_layer_in_full():
    inspection = inspect_kmodel(DATA)
    layer = layer_json(inspection, 1)
    assert layer["words"][1] == f"{200:08x}{100:08x}"
    assert layer["registers"]["o_ch_num"] == 4
    assert layer["batch_norm"]["shift"] == [15] * 5
    assert "image_dst_addr 200" in printed(render_layer(inspection, 1))
    assert layer_json(inspection, 2)["fields"]["scale"] == 0.5
    with pytest.raises(OptionError, match="no layer 3"):
        render_layer(inspection, 3)


def test_a_stale_sidecar_is_reported_and_left_aside():
    assert inspect_kmodel(DATA, sidecar=sidecar_for_v3(DATA)).outputs[0].shape == (1, 5, 8, 10)
    inspection = inspect_kmodel(DATA, sidecar=sidecar_for_v3(b"another"))
    assert (inspection.outputs[0].name, inspection.outputs[0].shape) == ("output_0", (400,))
    assert "stale" in inspection.warnings[0]


def test_a_faulty_file_is_still_shown():
    inspection = inspect_kmodel(write_kmodel(with_layer(sound_v3(), 2, out=1 << 31)))
    assert "out of range" in printed(render_inspection(inspection), width=300)


def test_the_validation_report():
    text = printed(render_validation(validated(sound_v4())), "ascii")
    assert "no: cannot load this format" in text
    assert "OK for Standalone SDK" in text
    text = printed(render_validation(validated(with_registers(sound_v3(), 1, wb_group=1))))
    assert "error: In layer 1 (K210_CONV), wb_group is 1" in text
    assert "FAILED" in text
