"""Finds the GPU, and opens it with WebGPU's default limits."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from kpuc.toolchain.errors import HostError

MAX_BINDING_BYTES = 128 << 20
MAX_GROUPS_PER_AXIS = 65_535
BINDING_ALIGNMENT = 256

# wgpu grants all that the adapter has unless told otherwise. With these, what runs here runs anywhere.
DEFAULT_LIMITS = {
    "max-bind-groups": 4,
    "max-buffer-size": 2 * MAX_BINDING_BYTES,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroup-size-y": 256,
    "max-compute-workgroup-size-z": 64,
    "max-compute-workgroup-storage-size": 16_384,
    "max-compute-workgroups-per-dimension": MAX_GROUPS_PER_AXIS,
    "max-storage-buffer-binding-size": MAX_BINDING_BYTES,
    "max-storage-buffers-per-shader-stage": 8,
    "min-storage-buffer-offset-alignment": BINDING_ALIGNMENT,
}

USE_THE_CPU = "--backend cpu gives the same results without a GPU."


@dataclass(frozen=True, eq=False)
class Gpu:
    """An open adapter. `device` is wgpu's, which has no type annotations to offer."""

    device: Any
    name: str
    has_int64: bool
    has_half: bool


@cache
def open_gpu(*, allow_int64: bool) -> Gpu:
    """The best adapter that there is. `allow_int64=False` treats it as one without shader-int64."""
    adapter = _find_adapter()
    wanted = ["shader-f16", "shader-int64"] if allow_int64 else ["shader-f16"]
    features = [feature for feature in wanted if feature in adapter.features]
    name = f"{adapter.info['device']} through {adapter.info['backend_type']}"
    try:
        device = adapter.request_device_sync(required_features=features, required_limits=DEFAULT_LIMITS)
    except RuntimeError as error:
        raise HostError(
            f"The GPU adapter {name} does not offer WebGPU's compute shaders: {error}", _driver_remedy()
        ) from error
    return Gpu(device, name, has_int64="shader-int64" in features, has_half="shader-f16" in features)


@contextlib.contextmanager
def driver_failures(gpu: Gpu) -> Iterator[None]:
    """Turns what a driver can refuse, such as memory or a shader, into an error with a remedy."""
    import wgpu

    try:
        yield
    except wgpu.GPUError as error:
        raise HostError(
            f"The GPU adapter {gpu.name} failed: {error}",
            f"Close other programs that use it, or update its driver. {USE_THE_CPU}",
        ) from error


def _find_adapter() -> Any:
    try:
        import wgpu
    except ImportError as error:
        raise HostError(
            "The metal backend needs the package wgpu, which is not installed.",
            f"Install it with: pip install wgpu (kpuc's extra 'metal'). {USE_THE_CPU}",
        ) from error
    try:
        with _without_wayland_complaint():
            return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except (RuntimeError, ValueError) as error:
        raise HostError("The metal backend found no GPU adapter.", _driver_remedy()) from error


@contextlib.contextmanager
def _without_wayland_complaint() -> Iterator[None]:
    """Mesa looks for a display, and libwayland prints an error if there is no folder to look in."""
    if sys.platform != "linux" or "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    os.environ["XDG_RUNTIME_DIR"] = "/nonexistent"
    try:
        yield
    finally:
        del os.environ["XDG_RUNTIME_DIR"]


def _driver_remedy() -> str:
    advice = {
        "darwin": "It needs a Mac that supports Metal; some virtual machines do not.",
        "win32": "Install your graphics card's driver, with Direct3D 12 or Vulkan.",
    }.get(
        sys.platform,
        "Install your graphics card's Vulkan driver, or Mesa's, which needs no card: "
        "apt install mesa-vulkan-drivers.",
    )
    return f"{advice} {USE_THE_CPU}"
