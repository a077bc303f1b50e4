"""Whether a firmware's own YOLOv2 decoder reads a file as its head means it."""

from kpuc.emitters.kmodel.model import Kmodel, KpuConv
from kpuc.emitters.kmodel.regions import output_regions
from kpuc.heads.decoder import MAIXPY_YOLOV2_ANCHORS, MOST_YOLOV2_CANDIDATES, Decoder
from kpuc.toolchain.firmwares import Firmware


def suits_yolo2(model: Kmodel, decoder: Decoder, firmware: Firmware) -> bool:
    if not decoder.has_yolov2_formulas or firmware.api == "c" or decoder.candidates > MOST_YOLOV2_CANDIDATES:
        return False
    if firmware.api == "canmv":
        return True
    # MaixPy takes the grid and the classes from v3's last KPU layer, or from v4's declared output.
    channels, rows, columns = shape = maixpy_shape(decoder)
    if model.version == 4:
        return output_regions(model)[0].count == channels * rows * columns
    layers = [layer for layer in model.layers if isinstance(layer, KpuConv)]
    return bool(layers) and tuple(layers[-1].kpu.descriptor.out_shape) == shape


def maixpy_shape(decoder: Decoder) -> tuple[int, int, int]:
    (level,) = decoder.levels
    return MAIXPY_YOLOV2_ANCHORS * (5 + decoder.classes), level.rows, level.columns
