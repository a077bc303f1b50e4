"""Finding the adapter, and refusing one that computes wrongly."""

import sys
from dataclasses import replace

import pytest

from kpuc.simulator.metal import adapter, backend, runner, shaders
from kpuc.simulator.metal.self_check import require_sound
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.errors import HostError
from tests.support.kmodels import small_kmodel


def test_says_which_adapter_runs(gpu):
    assert gpu.device.adapter.info["device"] in Simulator(small_kmodel(), "metal").description


def test_the_device_has_only_the_default_limits(gpu):
    assert {name: gpu.device.limits[name] for name in adapter.DEFAULT_LIMITS} == adapter.DEFAULT_LIMITS


def test_without_wgpu_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(HostError, match=r"pip install wgpu .*extra 'metal'"):
        adapter.open_gpu.__wrapped__(allow_int64=True)


@pytest.mark.parametrize(("platform", "remedy"), [("linux", "mesa-vulkan-drivers"), ("win32", "Direct3D 12")])
def test_without_an_adapter_it_names_a_driver(monkeypatch, platform, remedy):
    monkeypatch.setenv("WGPUPY_WGPU_ADAPTER_NAME", "no such adapter")
    monkeypatch.setattr(adapter.sys, "platform", platform)
    with pytest.raises(HostError, match=f"(?s)no GPU adapter.*{remedy}.*--backend cpu"):
        adapter.open_gpu.__wrapped__(allow_int64=True)


def test_the_self_check_catches_a_division_that_is_only_nearly_right(gpu, monkeypatch):
    text, pipeline = shaders._text, shaders.pipeline

    def sloppy_text(name):
        return text(name).replace("return exact_divide(a, b);", "return a * exact_divide(1.0, b);")

    def sloppy_pipeline(gpu, kernel, fused):
        return (pipeline.__wrapped__ if "elements/binary" in kernel.files else pipeline)(gpu, kernel, fused)

    require_sound(gpu, half=False)
    monkeypatch.setattr(shaders, "_text", sloppy_text)
    monkeypatch.setattr("kpuc.simulator.metal.executable.pipeline", sloppy_pipeline)
    with pytest.raises(HostError, match="failed the self-check: its binary is wrong"):
        require_sound(gpu, half=False)


def test_a_driver_whose_wide_integers_are_wrong_gets_pairs(gpu, monkeypatch):
    def check(gpu, half):
        if gpu.has_int64:
            raise HostError("wrong", "none")

    monkeypatch.setattr(backend, "open_gpu", lambda allow_int64: replace(gpu, has_int64=allow_int64))
    monkeypatch.setattr(backend, "require_sound", check)
    assert not backend.checked_gpu.__wrapped__(half=False).has_int64


def test_a_refusal_by_the_driver_has_a_remedy(gpu, monkeypatch):
    monkeypatch.setattr(
        runner, "Executable", lambda *_: gpu.device.create_buffer(size=1 << 30, usage="STORAGE")
    )
    with pytest.raises(HostError, match=r"(?s)failed: .*--backend cpu"):
        require_sound(gpu, half=False)
