"""The modules in which MaixPy and CanMV differ, after each one's Maix_kpu.c, and the whole set of each."""

from dataclasses import dataclass

import numpy as np

from kpuc.emitters.kmodel import v3
from tests.support.stand_in_board import Crash, Loaded
from tests.support.stand_ins.flash_loader import StreamedFile, stored_file
from tests.support.stand_ins.pictures import Image, ImageModule, Lcd, Sensor
from tests.support.stand_ins.region_layer import FoundBox, region_boxes

PYTHON_HEAP_BYTES = {"maixpy": 0x80000, "canmv": 0xBB9B0}
_MOST_V4_OUTPUTS = 16


@dataclass
class Values:
    """An output, as MaixPy's fmap or as a list."""

    array: np.ndarray
    listed: bool = False


class Several(tuple):
    """A list of the firmware's objects."""


def _planar_bytes(picture):
    if picture.pix_ai.freed:
        raise Crash("pix_ai has been freed")
    return picture.pix_ai.planes.tobytes()


class Task:
    def __init__(self, loaded, held_bytes, stream=None):
        self.loaded, self.held_bytes, self.stream = loaded, held_bytes, stream
        self.declared, self.outputs = set(), None


class MaixpyKpu:
    def __init__(self, board, versions):
        self.board, self.versions = board, versions

    def load(self, address):
        data = stored_file(self.board, address, self.versions)
        return self._task(Loaded(data), len(data))

    def load_flash(self, address, dual, batch_bytes, spi_hz, /):
        if not all(type(each) is int for each in (address, dual, batch_bytes, spi_hz)):
            raise ValueError("[MAIXPY]kpu: load_flash arg format error")
        if spi_hz > 80_000_000 or (dual and not 0x4000 <= batch_bytes <= 0x10000):
            raise Crash("the flash's clock or the batch is outside what Sipeed allows")
        stream = StreamedFile(self.board, address, self.versions, buffers=1 + bool(dual))
        return self._task(Loaded(stream.fetched_layer_by_layer()), stream.held_bytes, stream)

    def set_outputs(self, task, index, w, h, ch):
        outputs = task.loaded.model.outputs
        if task.loaded.model.version != 4 or index >= min(len(outputs), _MOST_V4_OUTPUTS):
            return False
        if 4 * (w & 0xFFFF) * (h & 0xFFFF) * (ch & 0xFFFF) != outputs[index].size:
            return False
        task.declared.add(index)
        task.shape = ch, h, w
        return True

    def forward(self, task, data):
        model, copy_bytes = task.loaded.model, 0
        if isinstance(data, Image):
            if model.version == 3 and not isinstance(model.layers[0], v3.KpuConv):
                raise ValueError("[MAIXPY]kpu: first layer not conv layer!")
            if data.pix_ai is None or data.shape != task.loaded.input.shape[-3:]:
                raise ValueError("[MAIXPY]kpu: check img format err!")
            raw = _planar_bytes(data)
        elif isinstance(data, np.ndarray):
            raw, copy_bytes = data.tobytes(), data.nbytes
        else:
            raise ValueError("input not support")
        if model.version == 4 and len(task.declared) < len(model.outputs):
            raise OSError("ERR_NOT_SET_OUTSHAPE")
        if max(copy_bytes, task.stream.query_bytes if task.stream else 0) > self.board.free_bytes:
            raise ValueError("[MAIXPY]kpu: no memory for the list, or for a body")
        task.outputs = self.board.run(task.loaded, raw)
        return self.get_output(task, 0)

    def init_yolo2(self, task, threshold, nms, count, anchors):
        if not (0 <= threshold <= 1 and 0 <= nms <= 1 and len(anchors) == 2 * count > 0):
            raise ValueError("[MAIXPY]kpu: threshold, nms_value or anchors")
        task.region = anchors, threshold, nms
        return True

    def run_yolo2(self, task, picture):
        anchors, threshold, nms = task.region
        layers = [layer for layer in task.loaded.model.layers if isinstance(layer, v3.KpuConv)]
        channels, rows, columns = layers[-1].kpu.descriptor.out_shape if layers else task.shape
        classes, size = channels // 5 - 5, (picture.width(), picture.height())
        if len(anchors) // 2 * rows * columns * (28 + 4 * classes) > self.board.free_bytes:
            raise ValueError("[MAIXPY]kpu: region_layer_init err!")
        self.forward(task, picture)
        found = region_boxes(task.outputs[0], anchors, (rows, columns), classes, size, threshold, nms)
        if len(found) > 10:
            raise Crash("an eleventh box overwrites static memory")
        return Several([FoundBox(*each) for each in found]) if found else None

    def get_output(self, task, index):
        as_bytes = isinstance(task.loaded.model.layers[-1], v3.KpuConv | v3.Quantize | v3.QuantizedConcat)
        return Values(task.outputs[index].view(np.uint8 if as_bytes else np.float32))

    def deinit(self, task):
        self.board.give_back(task.held_bytes)
        task.loaded, task.held_bytes = None, 0

    def _task(self, loaded, file_bytes, stream=None):
        held_bytes = file_bytes + loaded.model.main_memory_bytes
        if not self.board.take(held_bytes):
            raise ValueError("[MAIXPY]kpu: load error:2006, ERR_NO_MEM: memory not enough")
        return Task(loaded, held_bytes, stream)


class CanmvKpu:
    def __init__(self, board):
        self.board, self.loaded, self.held_bytes, self.region = board, None, 0, None

    def load_kmodel(self, address, size):
        data = self.board.read_flash(address, size)
        if not data.startswith((b"\3\0\0\0", b"LDMK")):
            raise OSError("Failed to init model")
        self.loaded = Loaded(data)
        if not self.board.take(size + self.loaded.model.main_memory_bytes):
            raise MemoryError("model buffer memory allocation failed")
        self.held_bytes = size + self.loaded.model.main_memory_bytes

    def run_with_output(self, picture, getlist=False):
        """The firmware also takes a file's path, which no script uses."""
        if not isinstance(picture, Image):
            raise ValueError("invalid input")
        if picture.pix_ai is None:
            raise OSError("Image formart error, use pix_to_ai() method to convert for kpu")
        if self.loaded.sdk_copy_bytes() > self.board.free_bytes:
            raise Crash("the runtime uses a temporary block that it did not get")
        self.outputs = self.board.run(self.loaded, _planar_bytes(picture))
        return Values(self.outputs[0].view(np.float32), listed=True) if getlist else None

    def init_yolo2(
        self,
        anchor,
        anchor_num=5,
        img_w=320,
        img_h=240,
        net_w=320,
        net_h=240,
        layer_w=10,
        layer_h=8,
        threshold=0.7,
        nms_value=0.4,
        classes=1,
    ):
        assert (img_w, img_h) == (net_w, net_h), "the letterbox is not stood in for"
        size_bytes = anchor_num * layer_w * layer_h * (48 + 8 * classes)
        if len(anchor) < 2 * anchor_num or not self.board.take(size_bytes):
            raise Crash("init_yolo2 ignores a failed allocation, and too few anchors")
        self.held_bytes += size_bytes
        self.region = (
            anchor[: 2 * anchor_num],
            (layer_h, layer_w),
            classes,
            (net_w, net_h),
            threshold,
            nms_value,
        )

    def regionlayer_yolo2(self):
        return region_boxes(self.outputs[0], *self.region)

    def deinit(self):
        if self.loaded and not self.region:
            raise Crash("deinit frees the region layer's buffers through a null pointer")
        self.board.give_back(self.held_bytes)
        self.loaded, self.held_bytes = None, 0


class Utils:
    def __init__(self, python_heap_bytes):
        self.python_heap_bytes = python_heap_bytes

    def gc_heap_size(self):
        return self.python_heap_bytes


class MaixpyMaix:
    def __init__(self, python_heap_bytes):
        self.constants = {"utils": Utils(python_heap_bytes)}


class CanmvMaix(MaixpyMaix):
    def __init__(self, board, python_heap_bytes):
        super().__init__(python_heap_bytes)
        self.board = board

    def KPU(self):
        return CanmvKpu(self.board)


class Time:
    def __init__(self, board):
        self.board = board

    def ticks_us(self):
        return self.board.clock_us

    def ticks_diff(self, later, earlier):
        return later - earlier


def stock_modules(board, firmware, python_heap_bytes):
    sensor = Sensor(board)
    shared = {"sensor": sensor, "image": ImageModule(sensor), "lcd": Lcd(board), "time": Time(board)}
    if firmware.api == "canmv":
        return shared | {"maix": CanmvMaix(board, python_heap_bytes)}
    return shared | {"KPU": MaixpyKpu(board, firmware.versions), "Maix": MaixpyMaix(python_heap_bytes)}
