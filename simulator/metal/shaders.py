"""Joins WGSL files into pipelines, and packs each one's parameters as its `struct Layer` declares them."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from kpuc.simulator.metal.adapter import BINDING_ALIGNMENT, Gpu
from kpuc.toolchain.chip import round_up

GROUP_THREADS = 64

_ALIASES = {"Place": "vec2<u32>", "Layout": "vec4<u32>"}


@dataclass(frozen=True)
class Kernel:
    """One pipeline. Layers differ only in their parameters, so a model of any length needs few."""

    files: tuple[str, ...]
    """Under wgsl/, without the suffix. Everything in wgsl/common comes too."""
    overrides: tuple[tuple[str, int], ...] = ()

    @property
    def uses_half(self) -> bool:
        return "products/half" in self.files


def element_kernel(*names: str, **overrides: int) -> Kernel:
    return Kernel(
        ("kpu/layout", *(f"elements/{name}" for name in ("main", *names))), tuple(overrides.items())
    )


@cache
def _text(name: str) -> str:
    folder, stem = name.split("/")
    return (files("kpuc.simulator.metal") / "wgsl" / folder / f"{stem}.wgsl").read_text(encoding="utf-8")


@cache
def bindings(gpu: Gpu) -> Any:
    """The layout that common/memory.wgsl declares."""
    import wgpu

    kinds = [
        {"type": "storage"},
        {"type": "read-only-storage"},
        {"type": "read-only-storage", "has_dynamic_offset": True},
    ]
    entries = [
        {"binding": binding, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind}
        for binding, kind in enumerate(kinds)
    ]
    return gpu.device.create_bind_group_layout(entries=entries)


@cache
def pipeline(gpu: Gpu, kernel: Kernel, fused: bool) -> Any:
    wide = "wide_native" if gpu.has_int64 else "wide_pairs"
    common = [f"common/{name}" for name in ("memory", wide, "fixed_point", "exact_float", "operators")]
    directives = "enable f16;\n" if kernel.uses_half else ""
    module = gpu.device.create_shader_module(
        code=directives + "\n".join(map(_text, [*common, *kernel.files]))
    )
    return gpu.device.create_compute_pipeline(
        layout=gpu.device.create_pipeline_layout(bind_group_layouts=[bindings(gpu)]),
        compute={"module": module, "entry_point": "main", "constants": dict(kernel.overrides, FUSED=fused)},
    )


@cache
def _fields(kernel: Kernel) -> dict[str, tuple[int, int, bool]]:
    """Each parameter's byte offset, its count of words, and whether they are floats."""
    (body,) = re.findall(r"struct Layer \{(.*?)\}", "".join(map(_text, kernel.files)), re.DOTALL)
    fields = {}
    offset = 0
    for name, declared in re.findall(r"^\s*(\w+): (\S+),$", body, re.MULTILINE):
        kind = _ALIASES.get(declared, declared)
        words = int(kind[3]) if kind.startswith("vec") else 1
        offset = round_up(offset, 16 if words == 3 else 4 * words)
        fields[name] = offset, words, "f32" in kind
        offset += 4 * words
    return fields


def pack_parameters(kernel: Kernel, values: Mapping[str, Any]) -> bytearray:
    """Signed and unsigned integers share their bits, so both go in as 32-bit words."""
    fields = _fields(kernel)
    if fields.keys() != values.keys():
        raise ValueError(f"{kernel.files[-1]} and its caller disagree on {fields.keys() ^ values.keys()}")
    block = bytearray(BINDING_ALIGNMENT)
    for name, (offset, words, is_float) in fields.items():
        numbers = values[name] if words > 1 else [values[name]]
        if is_float:
            struct.pack_into(f"<{words}f", block, offset, *numbers)
        else:
            struct.pack_into(f"<{words}I", block, offset, *(int(number) & 0xFFFF_FFFF for number in numbers))
    return block
