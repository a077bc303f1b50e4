"""Small detectors with random weights, whose graphs decode their own boxes as each family's exporter does.

A decoded model gives one row for each candidate: centre and size in pixels, then a score for each class.
"""

from functools import cache

import numpy as np
from PIL import Image

import kpuc
from tests.support.onnx_nets import Net

WIDTH, HEIGHT = 96, 64
PIXEL_ANCHORS = ((10, 14), (23, 17), (30, 45), (60, 40))
CELL_ANCHORS = (0.6, 0.9, 1.5, 1.2, 2.0, 2.8, 3.5, 2.0, 1.0, 3.0, 2.5, 2.5, 0.8, 0.5)


def pictures(count=6, size=(WIDTH, HEIGHT), seed=0):
    """Patches of colour."""
    patches = np.random.default_rng(seed).integers(256, size=(count, 6, 8, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize(size, Image.Resampling.BILINEAR) for each in patches]


def tensor_of(picture):
    return np.moveaxis(np.asarray(picture, np.float32) / 255, -1, 0)[None]


def backbone(size=(WIDTH, HEIGHT), channels_last=False):
    """The net, and its maps by their stride."""
    net = Net()
    x = net.input(1, size[1], size[0], 3) if channels_last else net.input(1, 3, size[1], size[0])
    x = net.Sub(net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x, 0.5)
    return net, {stride: (x := net.Relu(net.conv(x, 8, stride=2))) for stride in (2, 4, 8, 16)}


def last_map(net, x, biases, gain=3.0):
    return net.Conv(x, net.random(len(biases), 8, 1, 1, scale=gain), np.array(biases, np.float32))


def _rows(net, x, anchors):
    """As 1 × anchors × cells × fields."""
    _, channels, rows, columns = net.shape(x)
    return net.Transpose(net.Reshape(x, [1, anchors, channels // anchors, rows * columns]), perm=[0, 1, 3, 2])


def _fields(net, rows, *widths):
    return net.Split(rows, list(widths), axis=3, outputs=len(widths))


def _cells(net, x):
    rows, columns = net.shape(x)[2:]
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).reshape(-1, 2).astype(np.float32)


def _joined(net, levels):
    whole = [net.Concat(*parts, axis=3) for parts in levels]
    return net.Concat(*(net.Reshape(x, [1, -1, net.shape(x)[3]]) for x in whole), axis=1)


def yolov2(anchors=3, classes=3, decoded=True, size=(WIDTH, HEIGHT), bias=0.5):
    """Raw, it is channels last, as Keras gives it."""
    net, maps = backbone(size, channels_last=not decoded)
    x = last_map(net, maps[16], [0, 0, 0, 0, bias, *[0] * classes] * anchors, gain=1.5)
    if not decoded:
        return net.model(net.Transpose(x, perm=[0, 2, 3, 1]))
    centre, extent, objectness, scores = _fields(net, _rows(net, x, anchors), 2, 2, 1, classes)
    priors = np.reshape(CELL_ANCHORS[: 2 * anchors], (-1, 1, 2)).astype(np.float32) * 16
    centre = net.Mul(net.Add(net.Sigmoid(centre), _cells(net, x)), 16.0)
    scores = net.Mul(net.Sigmoid(objectness), net.Softmax(scores, axis=3))
    return net.model(_joined(net, [(centre, net.Mul(net.Exp(extent), priors), scores)]))


def yolov3(is_v5=False, decoded=True):
    (net, maps), levels = backbone(), []
    raw = [last_map(net, maps[stride], [0, 0, 0, 0, -1.5, 0, 0, 0] * 2, gain=1.5) for stride in (8, 16)]
    if not decoded:
        return net.model(*raw[::-1])
    for x, stride, priors in zip(raw, (8.0, 16.0), np.reshape(PIXEL_ANCHORS, (2, 2, 1, 2)), strict=True):
        centre, extent, objectness, scores = _fields(net, _rows(net, x, 2), 2, 2, 1, 3)
        centre = net.Sub(net.Mul(net.Sigmoid(centre), 2.0), 0.5) if is_v5 else net.Sigmoid(centre)
        extent = net.Pow(net.Mul(net.Sigmoid(extent), 2.0), 2.0) if is_v5 else net.Exp(extent)
        centre = net.Mul(net.Add(centre, _cells(net, x)), stride)
        scores = net.Mul(net.Sigmoid(objectness), net.Sigmoid(scores))
        levels.append((centre, net.Mul(extent, priors.astype(np.float32)), scores))
    return net.model(_joined(net, levels))


def yolox(classes=3, size=(WIDTH, HEIGHT)):
    (net, maps), levels = backbone(size), []
    for stride in (8, 16):
        box, objectness, scores = (
            _rows(net, last_map(net, maps[stride], biases, gain=1.5), 1)
            for biases in ([0.5, 0.5, 1, 1], [-1], [0] * classes)
        )
        centre, extent = _fields(net, box, 2, 2)
        centre = net.Mul(net.Add(centre, _cells(net, maps[stride])), float(stride))
        scores = net.Mul(net.Sigmoid(objectness), net.Sigmoid(scores))
        levels.append((centre, net.Mul(net.Exp(extent), float(stride)), scores))
    return net.model(_joined(net, levels))


def yolov8(classes=5, size=(WIDTH, HEIGHT), bias=-2.5):
    (net, maps), levels = backbone(size), []
    for stride in (8, 16):
        bins = net.Reshape(last_map(net, maps[stride], np.tile(-np.arange(16), 4), gain=1), [1, 4, 16, -1])
        shares = net.Softmax(net.Transpose(bins, perm=[0, 2, 1, 3]), axis=1)
        sides = net.Conv(shares, np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
        before, after = _fields(net, net.Transpose(sides, perm=[0, 1, 3, 2]), 2, 2)
        centre = net.Add(net.Div(net.Sub(after, before), 2.0), _cells(net, maps[stride]) + 0.5)
        scores = net.Sigmoid(_rows(net, last_map(net, maps[stride], [bias] * classes, gain=1.5), 1))
        levels.append(
            (net.Mul(centre, float(stride)), net.Mul(net.Add(before, after), float(stride)), scores)
        )
    return net.model(_joined(net, levels))


def ssd(suppressed=False):
    """With a background, and with the anchors last."""
    (net, maps), boxes, logits, priors = backbone(), [], [], []
    for stride, sizes in zip((8, 16), np.reshape(PIXEL_ANCHORS, (2, 2, 2)), strict=True):
        for rows, biases in ((boxes, [0] * 4), (logits, [2, 0, 0])):
            x = net.Transpose(last_map(net, maps[stride], biases * 2), perm=[0, 2, 3, 1])
            rows.append(net.Reshape(x, [1, -1, len(biases)]))
        priors += [[*(cell + 0.5) * stride, *size] for cell in _cells(net, maps[stride]) for size in sizes]
    priors = np.array(priors, np.float32)
    moves, growth = net.Split(net.Concat(*boxes, axis=1), [2, 2], axis=2, outputs=2)
    centre = net.Add(net.Mul(moves, 0.1 * priors[:, 2:]), priors[:, :2])
    extent = net.Mul(net.Exp(net.Mul(growth, 0.2)), priors[:, 2:])
    scores = net.Slice(net.Softmax(net.Concat(*logits, axis=1), axis=2), [1], [3], [2])
    if not suppressed:
        return net.model(net.Concat(centre, extent, scores, axis=2))
    operands = net.Concat(centre, extent, axis=2), net.Transpose(scores, perm=[0, 2, 1]), [100], [0.35], [0.6]
    return net.model(net.NonMaxSuppression(*operands, center_point_box=1))


def fomo():
    net, maps = backbone()
    x = last_map(net, maps[8], [2, 0, 0])
    return net.model(net.Softmax(net.Transpose(x, perm=[0, 2, 3, 1]), axis=3))


def segmenter(classes=3, size=(WIDTH, HEIGHT)):
    net, maps = backbone(size)
    x = last_map(net, maps[2], [0] * classes)
    return net.model(net.ArgMax(x, axis=1) if classes > 1 else net.Sigmoid(x))


def classifier():
    net, maps = backbone()
    return net.model(net.Softmax(net.dense(net.Flatten(maps[16]), 5)))


MODELS = {
    "yolov2": yolov2,
    "yolov3": yolov3,
    "yolov5": lambda: yolov3(is_v5=True),
    "yolov8": yolov8,
    "yolox": yolox,
    "ssd": ssd,
    "fomo": fomo,
    "mask": segmenter,
    "classes": classifier,
}


@cache
def built(kind, firmware="sdk", **options):
    return kpuc.build(MODELS[kind](), pictures(), head="auto", firmware=firmware, **options)
