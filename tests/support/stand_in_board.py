"""A board for generated programs: flash written by kflash's parsing, a heap, and a KPU that is the simulator.

`stand_ins/` has the firmwares that run on it. They are written from the vendors' source, and raise `Crash`
where the real ones would corrupt memory or hang. To inject a fault or a time, override `Board.compute` or
`Board.run_us`.
"""

from functools import lru_cache

import numpy as np

from kpuc.emitters.kmodel import v3
from kpuc.emitters.kmodel.regions import input_regions
from kpuc.simulator.simulate import Simulator
from tests.support.kflash_parsing import flashed_by_kflash


class Crash(AssertionError):
    """The real firmware would not notice this, and would go wrong."""


def flashed(package, folder):
    """The package's files in a folder, and the flash as a dict from address to bytes."""
    for name, data in package.files.items():
        (folder / name).write_bytes(data)
    return flash_of(folder / package.kfpkg)


def flash_of(kfpkg):
    return {address: data for address, data, _ in flashed_by_kflash(kfpkg)}


@lru_cache(maxsize=4)
def _simulator(data):
    return Simulator(data, threads=1)


class Loaded:
    def __init__(self, data):
        self.simulator = _simulator(data)
        self.data, self.model = data, self.simulator.model
        self.input = input_regions(self.model)[0]
        self.input_bytes = self.input.count * self.input.dtype.itemsize

    def run(self, raw):
        values = np.frombuffer(raw, self.input.dtype, self.input.count)
        return [out.ravel() for out in self.simulator.run([values.reshape(1, *self.input.shape)])]

    def sdk_copy_bytes(self):
        """The largest block that the SDK's v3 runtime takes during a run."""
        copies = [0]
        for layer in self.model.layers:
            if isinstance(layer, v3.FullyConnected):
                copies.append(layer.weights.nbytes + layer.bias.nbytes)
            elif isinstance(layer, v3.KpuConv) and layer.downloads:
                copies.append(int(np.prod(layer.kpu.descriptor.out_shape)))
        by_dma = isinstance(self.model.layers[0], v3.KpuConv) and self.input.shape[-1] % 64 == 0
        return max(*copies, self.input_bytes * by_dma)


def colour_card():
    """320×240 planes whose colours tell where they lie: red rises to the right, and green downwards."""
    y, x = np.indices((240, 320))
    return np.stack([x * 255 // 319, y * 255 // 239, np.full_like(x, 200)]).astype(np.uint8)


class Board:
    def __init__(self, flash, *, heap_bytes=None, scene=None, frames=2):
        """`heap_bytes` is by default the firmware's budget. With no `frames`, the board has no camera."""
        self.flash, self.free_bytes = flash, heap_bytes
        self.scene, self.frames = colour_card() if scene is None else scene, frames
        self.clock_us = 0
        self.inputs = []
        """The bytes of each run."""
        self.shown = []
        """The text on each picture that reached the LCD."""
        self.rectangles = []
        """The left, top, right and bottom of each that reached the LCD."""
        self.screen = None
        """The last picture there: planes from a script, and RGB565 from C."""

    def read_flash(self, address, size):
        start = max((at for at in self.flash if at <= address), default=None)
        found = b"" if start is None else self.flash[start][address - start : address - start + size]
        return found.ljust(size, b"\xff")

    def take(self, size_bytes):
        """Whether the heap had that much."""
        if size_bytes > self.free_bytes:
            return False
        self.free_bytes -= size_bytes
        return True

    def give_back(self, size_bytes):
        self.free_bytes += size_bytes

    def run(self, loaded, raw):
        if len(raw) < loaded.input_bytes:
            raise Crash(f"the runtime reads {loaded.input_bytes} bytes of an input of {len(raw)}")
        self.inputs.append(bytes(raw[: loaded.input_bytes]))
        self.clock_us += self.run_us(loaded)
        return self.compute(loaded, self.inputs[-1])

    def compute(self, loaded, raw):
        return loaded.run(raw)

    def run_us(self, loaded):
        return 30_000

    def next_frame(self):
        """None once the user has stopped the program."""
        self.frames -= 1
        self.clock_us += 20_000
        return self.scene if self.frames >= 0 else None


class BoardWithNan(Board):
    def compute(self, loaded, raw):
        first, *others = loaded.run(raw)
        return [np.where(np.arange(len(first)) == len(first) // 2, np.float32("nan"), first), *others]
