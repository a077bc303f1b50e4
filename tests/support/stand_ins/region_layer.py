"""The YOLOv2 decoder of both firmwares, after sipeed_yolo2.c and yolo2_region_layer.c."""

import numpy as np

from tests.support.stand_in_board import Crash


class FoundBox:
    def __init__(self, *values):
        for name, value in zip(("x", "y", "w", "h", "classid", "value"), values, strict=True):
            setattr(self, name, lambda value=value: value)


def region_boxes(output, anchors, grid, classes, size, threshold, nms):
    """Each as x, y, width, height, class and score. The output is taken for floats, whatever it is."""
    (rows, columns), count = grid, len(anchors) // 2
    floats = output.view(np.float32)[: count * (5 + classes) * rows * columns].astype(float)
    if len(floats) < count * (5 + classes) * rows * columns:
        raise Crash("the decoder reads past the output")
    if 16 * count * rows * columns > 24 << 10:
        raise Crash("sorting the boxes overflows the stack")
    t = np.moveaxis(floats.reshape(count, 5 + classes, rows, columns), 1, -1)
    shares = 1 / (1 + np.exp(-t[..., :5]))
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    centres = (cells + shares[..., :2]) / (columns, rows) * size
    halves = np.exp(t[..., 2:4]) * np.reshape(anchors, (count, 1, 1, 2)) / (columns, rows) * size / 2
    corners = np.concatenate([centres - halves, centres + halves], axis=-1).reshape(-1, 4)
    odds = np.exp(t[..., 5:] - t[..., 5:].max(axis=-1, keepdims=True))
    scores = (shares[..., 4:] * odds / odds.sum(axis=-1, keepdims=True)).reshape(-1, classes)
    scores[scores <= threshold] = 0
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    for column in scores.T:
        order = np.argsort(-column, kind="stable")[: np.count_nonzero(column)]
        for place, best in enumerate(order):
            rest = order[place + 1 :]
            low = np.maximum(corners[rest, :2], corners[best, :2])
            shared = (np.minimum(corners[rest, 2:], corners[best, 2:]) - low).clip(0).prod(axis=1)
            column[rest[(shared / (areas[rest] + areas[best] - shared) > nms) & (column[best] > 0)]] = 0
    # RISC-V turns a negative float into an unsigned 0.
    whole = corners.clip(0).astype(int).tolist()
    return [
        [left, top, right - left, bottom - top, int(row.argmax()), float(row.max())]
        for (left, top, right, bottom), row in zip(whole, scores, strict=True)
        if row.any()
    ]
