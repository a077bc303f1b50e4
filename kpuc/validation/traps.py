"""What the runtimes do wrong, or not at all, without saying so."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from kpuc.emitters.kmodel import v3, v4
from kpuc.emitters.kmodel.model import Kmodel, KmodelV4
from kpuc.toolchain.chip import V3_CPU_RUN
from kpuc.validation.problems import Problem
from kpuc.validation.steps import Step

_LONGEST_SHIFT = {3: 63, 4: 62}


def start_problem(model: Kmodel, steps: Sequence[Step]) -> Problem | None:
    """A file with this problem has no input."""
    if isinstance(model, KmodelV4):
        return None
    if not steps:
        return Problem("error", "first-layer", "The file has no layers.")
    if isinstance(steps[0].layer, v3.FirstLayer):
        return None
    return steps[0].error("first-layer", "a v3 runtime cannot start: it needs K210_CONV or FULLY_CONNECTED")


def trap_problems(model: Kmodel, steps: Sequence[Step]) -> Iterator[Problem]:
    if isinstance(model, KmodelV4):
        if len(model.inputs) > 1:
            message = f"The file has {len(model.inputs)} inputs, and the stock firmwares feed only the first."
            yield Problem("warning", "inputs", message, "Fix the others with --bind, or join them into one.")
    else:
        yield from _v3_order_problems(steps)
    for step in steps:
        yield from _layer_problems(step, model.version)


def _v3_order_problems(steps: Sequence[Step]) -> Iterator[Problem]:
    last = steps[-1]
    if isinstance(last.layer, v3.KpuConv) and not last.layer.downloads:
        what = "the last convolution has no output (MAIN_MEM_OUT), so the runtime runs past the end"
        yield last.error("last-layer", what)
    for on_kpu, group in groupby(steps, lambda step: isinstance(step.layer, v3.KpuConv)):
        run = list(group)
        if not on_kpu and not V3_CPU_RUN.allows(len(run)):
            what = f"{len(run)} CPU layers in a row begin; more than {V3_CPU_RUN.most} may overflow the stack"
            yield run[0].warning("stack", what, "Build with --format v4.")


def _layer_problems(step: Step, version: int) -> Iterator[Problem]:
    layer = step.layer
    for name in ("a_shift", "b_shift", "out_shift"):
        if not 0 <= (shift := getattr(layer, name, 0)) <= _LONGEST_SHIFT[version]:
            yield step.error("shift", f"{name} is {shift}; the runtime takes 0 to {_LONGEST_SHIFT[version]}")
    if ignored := _ignored_part(step):
        yield step.warning("ignored", f"the runtime ignores {ignored}")
    if isinstance(layer, v3.QuantizedMaxPool2D | v3.AveragePool2D):
        last_row = (layer.out_h - 1) * layer.stride_h - layer.pad_h
        last_column = (layer.out_w - 1) * layer.stride_w - layer.pad_w
        if last_row >= layer.in_h or last_column >= layer.in_w:
            yield step.error("window", "a window starts beyond the input's last row or column")


def _ignored_part(step: Step) -> str | None:
    match layer := step.layer:
        case v3.AveragePool2D() if layer.act:
            return "the activation"
        case v3.ResizeNearest() | v3.QuantizedResizeNearest() if layer.align_corners:
            return "align_corners"
        case v4.ResizeImage(mode=v4.ResizeMode.NEAREST) if layer.align_corners:
            return "align_corners"
        case v4.Conv2DTranspose() if layer.bias.any():
            return "the bias"
        case v4.MemoryCopy() if layer.source.size % 4:
            return f"the last {layer.source.size % 4} byte(s), as it copies whole words"
    return None
