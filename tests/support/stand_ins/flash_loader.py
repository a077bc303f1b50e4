"""How MaixPy's closed library reads a model from flash: whole, or with `load_flash` one body at a time."""

import io
import struct
from dataclasses import replace
from itertools import accumulate

import numpy as np

from kpuc.emitters.kmodel.bodies import read_body
from kpuc.emitters.kmodel.file import V3_TYPES, V4_TYPES, read_kmodel, write_kmodel
from tests.support.stand_in_board import Crash

_KEPT_BYTES = 4096


def _layer_table(head, versions):
    """The version, and each layer's type and place in the file."""
    words = struct.unpack_from("<10I", head)
    version = 3 if words[0] == 3 else 4 if head.startswith(b"LDMK") else None
    if version not in versions:
        raise ValueError("[MAIXPY]kpu: load error:2002, ERR_KMODEL_VERSION")
    count = words[3] if version == 3 else words[6]
    table = 28 + 8 * words[6] if version == 3 else 40 + 32 * words[7] + 16 * words[8] + words[4]
    if table + 8 * count > len(head):
        raise Crash(f"the tables end at byte {table + 8 * count}, beyond those that are kept")
    kinds, sizes = np.frombuffer(head, "<u4", 2 * count, table).reshape(-1, 2).T.tolist()
    starts = list(accumulate([table + 8 * count, *sizes]))
    return version, list(zip(kinds, map(range, starts, starts[1:]), strict=True))


def stored_file(board, address, versions):
    """The loader finds the size from the tables."""
    _, layers = _layer_table(board.read_flash(address, 1 << 20), versions)
    return board.read_flash(address, layers[-1][1].stop)


class StreamedFile:
    def __init__(self, board, address, versions, *, buffers):
        self.board, self.address = board, address
        self.head = self._read(0, _KEPT_BYTES)
        self.version, self.layers = _layer_table(self.head, versions)
        if self.version == 3 and buffers == 2 and len(self.layers) > 255:
            raise Crash("with two buffers, layer numbers are bytes")
        sizes = [len(body) for _, body in self.layers]
        self.held_bytes = _KEPT_BYTES + 256 + buffers * (max(sizes) + 256)
        self.query_bytes = sizes[0] + 256 if self.version == 3 else 0

    def fetched_layer_by_layer(self):
        """The file that results when each layer is decoded with only the head and its own body in RAM."""
        size = self.layers[-1][1].stop
        frame = read_kmodel(self._read(0, size))
        memory = bytearray(self.head.ljust(size, b"\xa5"))
        layers = []
        for kind, body in self.layers:
            earlier = memory[body.start : body.stop]
            memory[body.start : body.stop] = self._read(body.start, len(body))
            seen, kinds = bytes(memory), V3_TYPES if self.version == 3 else V4_TYPES
            layers.append(read_body(kinds[kind], seen, io.BytesIO(seen), body, frame.weight_bytes))
            memory[body.start : body.stop] = earlier
        return write_kmodel(replace(frame, layers=tuple(layers)))

    def _read(self, start, size):
        """Its SPI frames are 32 bits wide, which reverses every four bytes."""
        words = self.board.read_flash(self.address + start, size + -size % 4)
        return np.frombuffer(words, ">u4").astype("<u4").tobytes()[:size]
