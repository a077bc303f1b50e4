"""A quantized program and its memory map, as a file."""

from dataclasses import dataclass, replace

from kpuc.allocator.memory_map import MemoryMap
from kpuc.allocator.storage import Job
from kpuc.emitters.emit.v3_layers import V3Writer
from kpuc.emitters.emit.v4_layers import V4Writer
from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.emitters.kmodel.model import Kmodel
from kpuc.emitters.sidecar import LayerNote
from kpuc.quantize.program import QuantizedProgram
from kpuc.toolchain.ir.moves import Reshape
from kpuc.toolchain.program.kpu_steps import KpuConv, KpuLayer


@dataclass(frozen=True)
class Emitted:
    data: bytes
    layers: tuple[LayerNote, ...]
    """One for each layer of the file."""


def emit(quantized: QuantizedProgram, memory: MemoryMap) -> Emitted:
    """The map must be that of `quantized.program`, and fit KPU RAM."""
    model: Kmodel
    if quantized.program.target.version == 3:
        v3 = V3Writer(quantized, memory)
        v3_layers = [v3.layers(job) for job in memory.jobs]
        model, counts = v3.model(x for each in v3_layers for x in each), list(map(len, v3_layers))
    else:
        v4 = V4Writer(quantized, memory)
        v4_layers = [v4.layers(job) for job in memory.jobs]
        model, counts = v4.model(x for each in v4_layers for x in each), list(map(len, v4_layers))
    notes: list[LayerNote] = []
    for job, count in zip(memory.jobs, counts, strict=True):
        notes += [_note(quantized, memory, job, whole=count == 1 and not job.copied)] * count
    return Emitted(write_kmodel(model), tuple(notes))


def _note(quantized: QuantizedProgram, memory: MemoryMap, job: Job, *, whole: bool) -> LayerNote:
    """`whole` says that one layer writes all of the step's result, which can then be named."""
    step, program = job.step, quantized.program
    result = program.clamps.get(step, step)
    note = LayerNote(origin=tuple(dict.fromkeys(step.origin + result.origin)))
    if isinstance(step, KpuConv) and step.tensor:
        channels, grid = tuple(step.channels.tolist()), quantized.grids[step]
        return replace(note, tensor=step.tensor, channels=channels, valid=step.valid, grid=grid)
    if isinstance(step, KpuLayer):
        return note
    for name in note.origin:
        if reason := program.cpu_reasons.get(name):
            note = replace(note, reason=reason.why, advice=reason.advice)
            break
    if not whole or step in program.coded:
        return note
    # A step often works on other axes than the model's, and a reshape after it has the name.
    names = [
        x.tensor for x in (result, *program.readers.get(result, ())) if x is result or isinstance(x, Reshape)
    ]
    return replace(note, tensor=next(filter(None, names), ""))
