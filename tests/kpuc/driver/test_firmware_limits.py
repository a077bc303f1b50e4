"""Room for the camera, streaming from flash, joined outputs, and refusals that name what works."""

import re
from dataclasses import asdict, replace

import numpy as np
import pytest

import kpuc
from kpuc.driver.streams import planned_stream
from kpuc.emitters.flash import reversed_words
from kpuc.emitters.kmodel.file import read_kmodel, write_kmodel
from kpuc.toolchain.firmwares import CANMV, FIRMWARES, MAIXPY, SDK
from kpuc.validation.heap import stream_of
from tests.support.board_checks import check_programs
from tests.support.builds import build, decibels
from tests.support.onnx_nets import Net, run_onnxruntime, upsampler
from tests.support.sound_files import chain_v3
from tests.support.stand_in_board import Board, Crash
from tests.support.stand_ins.flash_loader import StreamedFile

PICTURES = np.random.default_rng(0).integers(256, size=(8, 3, 8, 8), dtype=np.uint8)


def heavy(channels):
    """Nearly all of its bytes are the 9·channels² weights of one layer."""
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), channels, 1))
    return net.model(net.conv(net.Relu(net.conv(x, channels)), 4, 1))


def branches(*channels):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 4))
    return net.model(*(net.Mul(net.conv(x, count, 1), 100.0**-n) for n, count in enumerate(channels)))


def test_a_build_that_fits_only_without_the_camera_says_so():
    model = kpuc.build(heavy(16), PICTURES, firmware="maixpy", ram="300K")
    assert ["only without the camera" in warning for warning in model.warnings] == [True]
    assert "no room for the camera" in " ".join(model.summary().split())
    assert kpuc.build(heavy(16), PICTURES, firmware="maixpy", ram="400K").warnings == []


def test_time_is_traded_for_the_cameras_room():
    model = upsampler()
    roomy = kpuc.build(model, PICTURES[..., :6, :6], firmware="maixpy")
    ram = roomy.validate().verdict.heap_bytes + 384_000 - 1
    assert kpuc.build(model, PICTURES[..., :6, :6], firmware="maixpy", ram=ram).warnings == []


def test_a_refusal_names_each_firmware_that_fits_and_they_work():
    with pytest.raises(kpuc.FitError) as refusal:
        kpuc.build(heavy(530), PICTURES, firmware="maixpy")
    whole, streamed, _ = refusal.value.remedy.splitlines()
    named = re.findall(r"--firmware ([\w-]+)( \(without the camera\))?", whole)
    assert [name for name, _ in named] == ["sdk", "maixpy-minimum", "maixpy-minimum-v4"]
    assert [bool(caveat) for _, caveat in named] == [False, False, True]
    assert "builds with --from-flash," in streamed
    model = kpuc.build(heavy(530), PICTURES, firmware="maixpy-minimum-v4")
    assert "only without the camera" in model.warnings[0]
    remedy = model.validate(firmware="canmv").errors[0].remedy
    assert remedy.startswith("It fits sdk, maixpy-minimum and maixpy-minimum-v4 (without the camera).")


def test_a_model_that_needs_v4_is_sent_to_the_firmwares_that_read_it():
    net = Net()
    x = net.input(1, 4)
    with pytest.raises(kpuc.ModelError, match=r"(?s)cannot express.*--firmware maixpy-minimum-v4"):
        kpuc.build(net.model(net.Mul(x, net.Sin(x))), firmware="maixpy-minimum", float=True)


def test_a_budget_that_the_user_gave_stays_in_the_remedies():
    with pytest.raises(kpuc.FitError) as refusal:
        kpuc.build(heavy(128), PICTURES, firmware="maixpy", ram="120K")
    assert refusal.value.remedy.startswith("It builds with --from-flash (without the camera)")
    assert (
        kpuc.build(heavy(128), PICTURES, firmware="maixpy", ram="120K", from_flash=True)
        .validate(ram="120K")
        .ok
    )


def test_from_flash_splits_the_largest_body_and_runs(tmp_path):
    model = kpuc.build(heavy(200), PICTURES, firmware="maixpy", ram="800K", from_flash=True)
    verdict = model.validate(ram="800K").verdict
    assert (verdict.heap.flash_buffers, verdict.heap.fits_with_display) == (2, True)
    assert max(map(len, read_kmodel(model.data).bodies)) < 140_000 < 360_000 < len(model.data)
    kpuc.package(model, tmp_path, firmware="maixpy")
    assert check_programs(tmp_path, "model", MAIXPY) == ["camera", "LCD"]
    again = kpuc.load(tmp_path / "model.kfpkg")
    assert (again.data, again.estimated_ms) == (
        model.data,
        kpuc.Model(model.data, model.sidecar, name="").estimated_ms,
    )


@pytest.mark.parametrize(("layers", "buffers"), [(255, 2), (257, 1), (507, 1)])
def test_long_files_stream_through_one_buffer_and_pay_for_it(layers, buffers):
    data = write_kmodel(chain_v3(layers))
    model = kpuc.Model(data, None, name="chain", was_reversed=True)
    report = model.inspect().to_json()
    assert (len(report["layers"]), report["validation"]["ok"]) == (layers, True)
    assert report["validation"]["verdicts"]["maixpy"]["flash_buffers"] == buffers
    reading_ms = 2 * (len(data) - 36 - 8 * layers) / 60e3
    assert (
        report["flash_ms"] == pytest.approx(reading_ms, abs=1e-3)
        if buffers == 1
        else report["flash_ms"] < reading_ms
    )
    whole_ms = kpuc.Model(data, None, name="chain").inspect(firmware="maixpy").estimate.total_ms
    assert report["estimated_ms"] == pytest.approx(whole_ms + report["flash_ms"])
    StreamedFile(Board({1: reversed_words(data)}), 1, (3,), buffers=buffers)


def test_tables_beyond_the_kept_bytes_cannot_stream():
    data = write_kmodel(chain_v3(509))
    assert [each.check for each in kpuc.Model(data, None, name="").validate(from_flash=True).errors] == [
        "streaming"
    ]
    with pytest.raises(Crash, match="beyond"):
        StreamedFile(Board({1: reversed_words(data)}), 1, (3,), buffers=1)


def test_a_v4_model_whose_constants_cannot_stream_is_refused():
    net = Net()
    model = net.model(net.Mul(net.input(1, 2000), net.random(1, 2000)))
    with pytest.raises(
        kpuc.FitError, match=r"4,096 bytes.*\nWithout --from-flash, it fits with --firmware sdk, "
    ):
        kpuc.build(model, firmware="maixpy", from_flash=True, format="v4")
    with pytest.raises(kpuc.OptionError, match="CanMV cannot run a model from flash"):
        kpuc.build(model, firmware="canmv", from_flash=True)


@pytest.mark.parametrize("version", ["v3", "v4"])
def test_outputs_are_joined_for_canmv_and_given_apart(version, tmp_path):
    onnx_model = branches(2, 3, 1)
    kpuc.build(onnx_model, PICTURES, firmware="canmv", format=version).save(tmp_path / "model.kmodel")
    model = kpuc.load(tmp_path / "model.kmodel")
    assert len(read_kmodel(model.data).outputs) == 1
    assert [port.shape for port in model.outputs] == [(1, 2, 8, 8), (1, 3, 8, 8), (1, 1, 8, 8)]
    outputs = model.run(PICTURES)
    exact = run_onnxruntime(onnx_model, [(PICTURES[:, None] / 255).astype(np.float32)])
    assert min(map(decibels, exact, outputs)) > 30
    result = model.validate(against=onnx_model, dataset=PICTURES, min_sqnr=30)
    assert (result.problems, len(result.accuracy.outputs)) == ((), 3)
    (whole,) = kpuc.Model(model.data, None, name="").run(PICTURES)
    np.testing.assert_array_equal(whole, np.hstack([out.reshape(len(out), -1) for out in outputs]))


def test_the_programs_split_joined_outputs(tmp_path):
    model = kpuc.build(branches(100, 20, 8), PICTURES, firmware="canmv")
    for firmware in (CANMV, MAIXPY, SDK):
        kpuc.package(model, tmp_path / firmware.name, firmware=firmware.name)
        assert "camera" in check_programs(tmp_path / firmware.name, "model", firmware)


def test_outputs_too_long_for_canmv_together_are_not_joined():
    model = kpuc.build(branches(100, 29), PICTURES, firmware="canmv")
    assert len(read_kmodel(model.data).outputs) == 2
    assert "can read 1 of the 2" in model.warnings[0]


def test_canmv_cannot_return_a_long_output():
    model = kpuc.build(branches(129), PICTURES, firmware="canmv")
    assert "at most 8,192 values beside a picture" in model.warnings[0]
    assert model.validate().verdict.readable_outputs == ()


def test_maixpy_takes_at_most_16_outputs_of_v4():
    net = Net()
    x = net.input(1, 4)
    model = net.model(*(net.Mul(x, net.Add(x, float(n))) for n in range(17)))
    with pytest.raises(kpuc.ModelError, match="at most 16 outputs"):
        kpuc.build(model, firmware="maixpy", float=True)
    built = kpuc.build(model, float=True)
    verdicts = built.validate().to_json()["verdicts"]
    assert [name for name in FIRMWARES if verdicts[name]["ok"]] == ["sdk", "canmv"]
    file = read_kmodel(built.data)
    assert (
        kpuc.Model(write_kmodel(replace(file, outputs=file.outputs[:16])), None, name="")
        .validate(firmware="maixpy")
        .ok
    )


def test_the_summary_says_where_a_files_bytes_go_when_it_is_well_over_its_weights():
    net = Net()
    x = net.conv(net.conv(net.input(1, 3, 8, 8), 400, 1), 400, group=400)
    x = net.Resize(net.Relu(x), "", np.float32([1, 1, 2, 2]))
    model = kpuc.build(net.model(net.conv(x, 4)), PICTURES)
    parts = model.to_json()["file_parts"]
    assert (sum(parts.values()), parts["weights"]) == (len(model.data), 400 * (3 + 9 + 4 * 9))
    assert "weights added to keep work on the KPU" in " ".join(model.summary().split())
    assert "for the model's weights" not in kpuc.build(heavy(100), PICTURES).summary()


def test_a_price_on_layers_gets_a_long_file_within_the_kept_bytes(monkeypatch):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 8))
    model = net.model(net.conv(net.Relu(net.conv(x, 8, 7, group=8)), 8, 1))
    usual = read_kmodel(kpuc.build(model, PICTURES, firmware="maixpy", from_flash=True).data)
    monkeypatch.setattr("kpuc.toolchain.streaming.KEPT_BYTES", usual.bodies[0].start - 1)
    shorter = read_kmodel(kpuc.build(model, PICTURES, firmware="maixpy", from_flash=True).data)
    assert len(shorter.layers) < len(usual.layers)


@pytest.mark.parametrize("version", [3, 4])
def test_a_stream_is_planned_at_no_less_than_the_files_sizes(version):
    net = Net()
    x = net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 8, 8), 40)))
    model = net.model(net.Softmax(net.dense(net.Flatten(x), 9)), net.dense(net.Flatten(x), 2))
    built = build(model, firmware=MAIXPY, version=version, from_flash=True)
    planned, real = (
        asdict(planned_stream(built.program, built.memory)),
        asdict(stream_of(read_kmodel(built.data))),
    )
    assert [key for key in real if planned[key] < real[key]] == []
