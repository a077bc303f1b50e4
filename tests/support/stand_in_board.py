"""A board for generated programs: flash written by kflash's parsing, and a KPU that is the simulator.

The MicroPython modules are as strict as the firmwares', and stricter where those check nothing.
"""

import builtins
import io
import struct
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from kpuc.emitters.kmodel.file import read_kmodel
from kpuc.emitters.kmodel.regions import input_regions
from kpuc.simulator.simulate import Simulator
from tests.support.kflash_parsing import flashed_by_kflash


def flashed(package, folder):
    """The package's files in a folder, and the flash as a dict from address to bytes."""
    for name, data in package.files.items():
        (folder / name).write_bytes(data)
    return {address: data for address, data, _ in flashed_by_kflash(folder / package.kfpkg)}


class Loaded:
    def __init__(self, data):
        self.data, self.model = data, read_kmodel(data)
        (self.input,) = input_regions(self.model)
        self.input_bytes = self.input.count * self.input.dtype.itemsize

    def run(self, raw):
        values = np.frombuffer(raw, self.input.dtype, self.input.count)
        self.outputs = [
            out.ravel() for out in Simulator(self.data).run([values.reshape(1, *self.input.shape)])
        ]
        return self.outputs

    def run_picture(self, picture):
        assert picture.pix_ai is not None, "pix_to_ai() was not called"
        assert picture.pix_ai.shape == self.input.shape[-3:]
        return self.run(picture.pix_ai.tobytes())


class Image:
    """RGB565 or grey, with a separate planar copy for the KPU."""

    def __init__(self, size, copy_to_fb=False):
        assert not copy_to_fb or size[0] * size[1] <= 320 * 240
        self.pixels, self.pix_ai = np.zeros((3, size[1], size[0]), np.uint8), None

    def to_grayscale(self):
        self.pixels = self.pixels[:1]

    def set_pixel(self, x, y, colour):
        self.pixels[:, y, x] = colour

    def resize(self, width, height):
        resized = Image((width, height))
        resized.pixels = resized.pixels[: len(self.pixels)]
        return resized

    def pix_to_ai(self):
        levels = np.array([31, 63, 31] if len(self.pixels) == 3 else [255])[:, None, None]
        self.pix_ai = np.rint(np.rint(self.pixels / 255 * levels) * 255 / levels).astype(np.uint8)


class OutOfFrames(Exception):
    pass


class Sensor:
    RGB565, GRAYSCALE, QVGA = 3, 1, (320, 240)

    def reset(self):
        self.frames = 2

    def set_pixformat(self, planes):
        self.planes = planes

    def set_framesize(self, size):
        self.size = size

    def set_windowing(self, size):
        assert size[0] % 8 == 0 and size[0] <= self.size[0] and size[1] <= self.size[1]
        self.size = size

    def run(self, on):
        assert on

    def snapshot(self):
        if not self.frames:
            raise OutOfFrames
        self.frames -= 1
        picture = Image(self.size)
        picture.pix_to_ai() if self.planes == 3 else picture.to_grayscale()
        return picture


class MaixpyKpu:
    def __init__(self, flash):
        self.flash = flash

    def load(self, address):
        task = Loaded(self.flash[address])
        task.declared = set()
        return task

    def set_outputs(self, task, index, w, h, ch):
        assert task.model.version == 4 and max(w, h, ch) < 65_536
        assert 4 * w * h * ch == task.model.outputs[index].size
        task.declared.add(index)

    def forward(self, task, data):
        assert task.model.version == 3 or len(task.declared) == len(task.model.outputs)
        if isinstance(data, list):
            task.run(struct.pack(f"<{len(data)}f", *data))
        else:
            task.run_picture(data)
        return self.get_output(task, 0)

    def get_output(self, task, index):
        as_bytes = task.model.version == 3 and task.model.layers[-1].NAME == "K210_CONV"
        return task.outputs[index].view(np.uint8 if as_bytes else np.float32).tolist()

    def deinit(self, task):
        del task.data


class CanmvKpu:
    def __init__(self, flash, files):
        self.flash, self.files = flash, files

    def load_kmodel(self, address, size):
        self.task = Loaded(self.flash[address][:size])

    def run_with_output(self, data, getlist=False):
        outputs = self.task.run(self.files[data]) if isinstance(data, str) else self.task.run_picture(data)
        return outputs[0].view(np.float32).tolist() if getlist else None

    def deinit(self):
        del self.task


def run_script(source, flash, firmware):
    """What the script prints. It can import only the firmware's modules."""
    files, printed = {}, io.StringIO()
    modules = {"sensor": Sensor(), "image": SimpleNamespace(Image=Image), "struct": struct}
    if firmware.name == "canmv":
        modules["maix"] = SimpleNamespace(KPU=lambda: CanmvKpu(flash, files))
    else:
        modules["KPU"] = MaixpyKpu(flash)

    @contextmanager
    def open_file(path, mode):
        assert mode == "wb" and path.startswith("/flash/")
        yield SimpleNamespace(write=lambda data: files.update({path: bytes(data)}))

    names = vars(builtins) | {
        "__import__": lambda name, *_: modules[name],
        "open": open_file,
        "print": lambda *values: print(*values, file=printed),
    }
    try:
        exec(source, {"__builtins__": names, "__name__": "__main__"})
    except OutOfFrames:
        printed.write("out of frames\n")
    return printed.getvalue()
