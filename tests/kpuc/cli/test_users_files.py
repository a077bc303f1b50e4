"""Files as users have them, and what the system says about them, through the command line."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kpuc as api
from tests.support.cli import ROOT, kpuc, kpuc_json
from tests.support.onnx_nets import Net

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, permissions and signals")

COMMANDS = [
    "build {} -o new.kmodel",
    "build model.onnx --dataset {} -o new.kmodel",
    "inspect {}",
    "inspect model.kmodel --html {}",
    "run model.kmodel {}",
    "run model.kmodel picture.png --labels {}",
    "run model.kmodel picture.png -o {}",
    "run model.kmodel picture.png --trace {}",
    "run model.kmodel picture.png --compare {}",
    "validate model.kmodel --against {}",
    "validate model.kmodel --dataset pictures --labels {}",
    "package model.kmodel --for sdk -o {}",
]


def python(script):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)


def test_the_encoding_that_was_taken_reaches_the_user(here):
    names = ["圆形", "十字", "方形", "星形", "三角形"]
    (here / "names.txt").write_bytes("\n".join(names).encode("gbk"))
    result = kpuc("run", "model.kmodel", "picture.png", "--labels", "names.txt")
    assert result.stderr.startswith("warning: names.txt was read as GBK") and "星形" in result.stdout
    for command in ("build model.onnx -o new.kmodel", "package model.kmodel --for sdk -o flash"):
        assert "read as GBK" in kpuc(*command.split(), "--labels", "names.txt").stderr
    for folder, name in zip(sorted((here / "pictures").iterdir()), names, strict=True):
        folder.rename(folder.with_name(name))
    report = kpuc_json("validate", "model.kmodel", "--dataset", "pictures", "--labels", "names.txt")
    assert report["accuracy"]["top1"] == 1 and "GBK" in report["problems"][0]["message"]


def test_float_pixels_get_a_warning_from_every_command_and_from_python(here):
    shape = api.load("model.kmodel").inputs[0].shape
    np.save("pixels.npy", np.random.default_rng(0).integers(0, 256, shape).astype(np.float32))
    for command in (
        "run model.kmodel pixels.npy --trace trace",
        "validate model.kmodel --against model.onnx --dataset pixels.npy",
        "build model.onnx --dataset pixels.npy -o new.kmodel",
    ):
        assert kpuc(*command.split()).output.count("seems to hold pixels") == 1
    for call in (api.load("model.kmodel").run, api.load("model.kmodel").trace):
        with pytest.warns(UserWarning, match="seems to hold pixels"):
            call("pixels.npy")


def test_a_table_of_readings_calibrates_runs_and_gives_its_own_labels(here):
    net = Net()
    net.save(here / "sensor.onnx", net.dense(net.input(1, 6), 3))
    readings = np.random.default_rng(0).normal(size=(30, 6))
    np.savetxt("log.csv", readings, delimiter=",")
    kpuc("build", "sensor.onnx", "--dataset", "log.csv")
    (scores,) = api.load("sensor.kmodel").run(readings)
    table = np.column_stack([np.arange(30), readings, scores.argmax(-1)])
    np.savetxt("log.csv", table, delimiter=",", header="time,a,b,c,d,e,f,label", comments="")
    report = kpuc_json("validate", "sensor.kmodel", "--dataset", "log.csv", "--labels", "log.csv")
    assert (report["accuracy"]["samples"], report["accuracy"]["top1"], report["problems"]) == (30, 1, [])


@posix
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("name", "number"), [("loop.npz", errno.ELOOP), ("n" * 300, errno.ENAMETOOLONG)], ids=str
)
def test_a_path_that_the_system_refuses_gets_its_reason(here, command, name, number):
    Path("loop.npz").symlink_to("loop.npz")
    assert os.strerror(number) in kpuc(*command.format(name).split(), status=1).output


@posix
def test_a_loop_of_links_in_a_dataset_is_skipped(here):
    Path("pictures/star/loop.png").symlink_to("loop.png")
    Path("pictures/star/again").symlink_to("..")
    report = kpuc_json("validate", "model.kmodel", "--dataset", "pictures")
    assert report["accuracy"]["samples"] == 40 and "loop.png" in report["problems"][0]["message"]


@posix
def test_folders_that_cannot_be_entered(here):
    shutil.copytree("pictures/star", "locked")
    for folder in ("locked", "pictures/star"):
        Path(folder).chmod(0)
    # Root enters any folder. It runs each command once first, since another user may not read Python's files.
    result = python("""if True:
        import contextlib, io, os
        from kpuc.cli.app import app
        def run(*arguments):
            with contextlib.suppress(SystemExit):
                app(["run", "model.kmodel", *arguments])
        with contextlib.redirect_stderr(io.StringIO()):
            run("picture.png", "-o", "out.npz")
        if os.getuid() == 0:
            os.chmod(".", 0o755)
            os.setuid(65534)
        for arguments in (["locked"], ["locked/0.png"], ["picture.png", "-o", "locked/a.npz"], ["pictures"]):
            run(*arguments)
    """)
    for folder in ("locked", "pictures/star"):
        Path(folder).chmod(0o755)
    lines = [line.split(": ")[0] for line in result.stderr.splitlines() if "Permission denied" in line]
    assert (result.returncode, lines) == (0, ["error", "error", "error", "warning"]), result.stderr


@pytest.mark.parametrize("key", ["host_ms", "device_ms", "channels"])
def test_a_huge_number_in_a_trace(here, key):
    kpuc("run", "model.kmodel", "picture.png", "--trace", "trace")
    index = json.loads(Path("trace/trace.json").read_text())
    index["layers"][0][key] = [10**400] if key == "channels" else 10**400
    Path("trace/trace.json").write_text(json.dumps(index))
    assert "damaged" in kpuc("run", "model.kmodel", "picture.png", "--compare", "trace", status=1).stderr


@posix
@pytest.mark.parametrize(("module", "raised"), [("click", "KeyboardInterrupt"), ("numpy", "ImportError")])
def test_an_interrupt_while_importing(here, module, raised):
    result = python(f"""if True:
        import runpy, signal, sys
        class Interrupter:
            def find_spec(self, name, *_):
                try:
                    if name == {module!r}:
                        signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    raise {raised} from None
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, Interrupter())
        sys.argv[1:] = ["inspect", "model.kmodel"]
        runpy.run_module("kpuc", run_name="__main__")
    """)
    assert (result.returncode, result.stderr.strip()) == (1, "Aborted!")
