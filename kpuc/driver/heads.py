"""A build with a head: the outputs that it chooses, their integers, and its entry in the sidecar."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kpuc.driver.options import BuildOptions
from kpuc.heads.decoder import PACKED_WEIGHTS, Decoder, Level, Planes
from kpuc.heads.fitting import fitted
from kpuc.heads.head import Head
from kpuc.heads.head_file import head_document
from kpuc.heads.layout import Layout, laid_out
from kpuc.heads.note import HeadNote
from kpuc.heads.storage import StoredProgram
from kpuc.quantize.grid import Grid
from kpuc.quantize.program import QuantizedProgram
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.program.program import Program
from kpuc.validation.script_memory import Exchange, most_listed_values


def head_layout(graph: Graph, head: Head, firmware: Firmware, *, quantized: bool) -> Layout:
    most = most_listed_values(beside_picture=True)
    return laid_out(fitted(graph, head), firmware, quantized=quantized, most_listed=most)


def planned_layout(graph: Graph, options: BuildOptions) -> Layout | None:
    if options.head is None:
        return None
    return head_layout(graph, options.head, options.firmware, quantized=options.quantized)


def head_exchange(exchange: Exchange | None, layout: Layout | None) -> Exchange | None:
    if exchange is None or layout is None:
        return exchange
    return replace(exchange, first_output_values=layout.first_values, decoder=layout.decoder)


def quantized_with_head(
    program: Program, layout: Layout | None, quantize: Callable[[Program], QuantizedProgram]
) -> QuantizedProgram:
    if layout is None or not isinstance(program, StoredProgram):
        return quantize(program)
    quantized = quantize(program.for_quantizer())
    grids, storage = dict(quantized.grids), layout.storage
    for step, weight in zip(program.conversions, PACKED_WEIGHTS, strict=False):
        if storage.form == "packed":
            grids[step] = Grid(np.array([float(weight)]), np.zeros(1))
        else:
            scale = grids[step].scale * storage.scale
            grids[step] = Grid(scale, grids[step].zero - storage.offset / scale)
    return replace(quantized, program=program, grids=grids)


def head_note(layout: Layout | None, quantized: QuantizedProgram, options: BuildOptions) -> HeadNote | None:
    if layout is None or options.head is None:
        return None
    given = head_document(replace(options.head, labels=()))
    return HeadNote(decoder=_as_stored(layout, quantized), given=given, firmware=options.firmware.name)


def _as_stored(layout: Layout, quantized: QuantizedProgram) -> Decoder:
    program = quantized.program
    if not isinstance(program, StoredProgram) or layout.storage.form == "rescaled":
        return layout.decoder
    starts = np.cumsum([0, *(x.size for x in program.codes)]).tolist()

    def coded(_: Level, planes: Planes) -> Planes:
        grid = quantized.grids[program.codes[planes.output]]
        scale, zero = (tuple(each.ravel().tolist()) for each in np.broadcast_arrays(grid.scale, grid.zero))
        planes = replace(planes, scale=scale, zero=zero)
        return replace(planes, output=0, start=starts[planes.output]) if layout.storage.packed else planes

    return replace(layout.decoder.with_planes(coded), packed=layout.storage.packed)
