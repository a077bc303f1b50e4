"""Runs CPU steps as a kmodel, with no lowering or quantizer between."""

import numpy as np

from kpuc.allocator.memory_map import plan_memory
from kpuc.emitters.emit.kmodel import emit
from kpuc.quantize.grid import Grid
from kpuc.quantize.program import QuantizedProgram
from kpuc.simulator.simulate import Simulator
from kpuc.toolchain.ir.layers import Input
from kpuc.toolchain.ir.moves import Reshape, slice_axis
from kpuc.toolchain.lowering.finishing import with_fused_clamps, without_constants
from kpuc.toolchain.lowering.opening import require_takes_inputs, with_opening
from kpuc.toolchain.program.cpu_steps import Dense
from kpuc.toolchain.program.program import Program
from kpuc.validation.validate import validate_kmodel

WHOLE_NUMBERS = Grid(np.ones(1), np.full(1, 100.0))


def program_of(inputs, outputs, target):
    names = tuple(f"y{index}" for index in range(len(outputs)))
    return Program(inputs=tuple(inputs), outputs=tuple(outputs), output_names=names, target=target)


def finished(program):
    if program.target.version == 4:
        return with_fused_clamps(program)
    require_takes_inputs(program.inputs, program.target)
    return with_opening(without_constants(program))


def v3_operands(*shapes):
    """v3 has one input, read first by a dense layer. Returns it, and its pieces as these shapes."""
    stops = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)]).tolist()
    x = Input(name="x", dims=(1, stops[-1]))
    copy = Dense(x=x, weights=np.eye(x.size, dtype=np.float32), bias=np.zeros(x.size, np.float32))
    pieces = [slice_axis(copy, 1, range(*stops[index : index + 2])) for index in range(len(shapes))]
    return x, [Reshape(x=piece, dims=shape) for piece, shape in zip(pieces, shapes, strict=True)]


def emitted(program, grids=None):
    """Every tensor of codes holds the whole numbers from -100, unless `grids` says otherwise."""
    program = finished(program)
    grids = dict.fromkeys(program.layers, WHOLE_NUMBERS) | (grids or {})
    memory = plan_memory(program)
    result = emit(QuantizedProgram(program=program, grids=grids), memory)
    assert len(result.data) <= memory.file_bytes
    return result


def run_program(program, inputs, grids=None):
    """The outputs of a file that validates, and gives them whatever its memories held."""
    data = emitted(program, grids).data
    assert not [problem.message for problem in validate_kmodel(data).errors]
    found, again = (Simulator(data, noise_seed=seed).run(inputs) for seed in (1, 2))
    for one, other in zip(found, again, strict=True):
        np.testing.assert_array_equal(one, other)
    return [y.reshape(len(y), *x.shape) for y, x in zip(found, program.outputs, strict=True)]
