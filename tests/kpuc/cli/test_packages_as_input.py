import io
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpuc as api
from kpuc.emitters.kfpkg import read_kfpkg
from tests.support.cli import kpuc, kpuc_json


def archive(members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return stream.getvalue()


def listing(*entries):
    rows = (f'{{"address": {at}, "bin": "{name}", "sha256Prefix": {prefix}}}' for at, name, prefix in entries)
    return '\ufeff{"version": "0.1.0",\r\n"files": [' + ",\r\n".join(rows) + "]}"


@pytest.mark.parametrize("flags", [["--for", "sdk"], ["--for", "maixpy", "--from-flash"]])
def test_our_own_package_stands_for_its_kmodel(here, flags):
    kpuc("package", "model.kmodel", *flags, "--labels", "labels.txt", "-o", "flash")
    expected = kpuc("run", "model.kmodel", "picture.png", "--labels", "labels.txt").stdout
    assert kpuc("run", "flash/model.kfpkg", "picture.png").stdout == expected
    report = kpuc_json("inspect", "flash/model.kfpkg")
    assert report["inputs"] == kpuc_json("inspect", "model.kmodel")["inputs"]
    assert (report["firmware"], report["flash_ms"] > 0) == (flags[1], len(flags) > 2)
    kpuc("validate", "flash/model.kfpkg", "--against", "model.onnx", "--dataset", "picture.png")


def test_a_vendors_package_with_firmware_hexadecimal_addresses_and_two_models(here):
    data = (here / "model.kmodel").read_bytes()
    swapped = b"".join(data[at : at + 4][::-1] for at in range(0, len(data), 4))
    files = listing(
        (0, "maixpy.bin", "true"), ("0x00A00000", "a.kmodel", "false"), ('"0xC00000"', "b.bin", "false")
    )
    members = {"flash-list.json": files, "maixpy.bin": b"firmware", "a.kmodel": data, "b.bin": swapped}
    (here / "all.kfpkg").write_bytes(archive(members))
    refusal = kpuc("inspect", "all.kfpkg", status=1).stderr
    assert "a.kmodel at 0xa00000, b.bin at 0xc00000" in refusal
    kpuc("inspect", refusal.split()[-1])
    assert api.load("all.kfpkg:a").data == api.load("all.kfpkg:b.bin").data == data
    assert "reversed" in kpuc("validate", "all.kfpkg:b.bin", "--firmware", "sdk", status=1).stdout
    assert "no model 'c'" in kpuc("run", "all.kfpkg:c", "picture.png", status=1).stderr


ONE = listing((1, "m.kmodel", "false"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: archive({"m.kmodel": "x"}), "no flash-list.json"),
        (lambda: archive({"flash-list.json": ONE}), "does not hold it"),
        (lambda: archive({"flash-list.json": "[1"}), "damaged package"),
        (lambda: archive({"flash-list.json": ONE, "m.kmodel": "x"})[:-9], "damaged package"),
        (lambda: archive({"flash-list.json": ONE, "m.kmodel": bytes(17 << 20)}), "more than 16 MiB"),
        (lambda: archive({"flash-list.json": ONE, "m.kmodel": "x"}, zipfile.ZIP_BZIP2), "deflate"),
        (lambda: archive({"flash-list.json": ONE.replace("false", "true"), "m.kmodel": "x"}), "sha256Prefix"),
        (lambda: archive({"flash-list.json": listing((0, "f.bin", "true")), "f.bin": "x"}), "only f.bin"),
    ],
)
def test_a_bad_package_is_named(tmp_path, content, words):
    (tmp_path / "bad.kfpkg").write_bytes(content())
    assert words in kpuc("validate", tmp_path / "bad.kfpkg", status=1).stderr


@settings(max_examples=300)
@given(st.data())
def test_damage_anywhere_is_a_short_error_or_harmless(data):
    content = bytearray(archive({"flash-list.json": ONE, "m.kmodel": b"\3\0\0\0" * 9}))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert read_kfpkg(bytes(content), "p").data == b"\3\0\0\0" * 9
    except api.KmodelError as error:
        assert error.cause.startswith("p ")
