"""Rules that remove work with no effect, or work that is known in advance."""

from dataclasses import replace

import numpy as np

from kpuc.toolchain.ir.expression import X
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Bilinear, Binary, Constant, Curve, Input, Pool, Reduce
from kpuc.toolchain.ir.moves import Concat, Gather, Nearest, Pad, Reshape, Slice
from kpuc.toolchain.rewrites.patterns import as_affine
from kpuc.toolchain.rewrites.uses import Uses

_MOST_FLATTENED_PARTS = 64


def fold_constants(layer: Layer, uses: Uses) -> Layer | None:
    if isinstance(layer, Constant | Input):
        return None
    if not layer.size:
        return Constant(value=np.zeros(layer.shape, np.float32))
    known = [x.compute() for x in layer.inputs if isinstance(x, Constant)]
    if len(known) < len(layer.inputs):
        return None
    return Constant(value=np.array(layer.compute(*known)[0]))


def remove_identity(layer: Layer, uses: Uses) -> Layer | None:
    match layer:
        case Reshape(x=x) | Pad(x=x) | Nearest(x=x) | Bilinear(x=x) | Reduce(x=x) if x.shape == layer.shape:
            return x
        case Slice(x=x) if layer.ranges == tuple(map(range, x.shape)):
            return x
        case Concat(parts=(x,)):
            return x
        case Curve(x=x) if layer.function == X:
            return x
        case Pool(x=x) if layer.window.size == layer.window.strides == (1, 1) and not layer.window.is_padded:
            return x
    return None


def flatten_concat(layer: Layer, uses: Uses) -> Layer | None:
    """Drops empty parts, and takes in the parts of a Concat along the same axis."""
    if not isinstance(layer, Concat):
        return None
    parts: list[Layer] = []
    for part in layer.parts:
        is_nested = isinstance(part, Concat) and part.axis == layer.axis and uses[part] == 1
        if is_nested and len(part.inputs) < _MOST_FLATTENED_PARTS:
            parts += part.inputs
        elif part.size:
            parts.append(part)
    return None if tuple(parts) == layer.parts else replace(layer, parts=tuple(parts))


def drop_expand(layer: Layer, uses: Uses) -> Layer | None:
    """Arithmetic broadcasts by itself."""
    if not isinstance(layer, Binary):
        return None
    for a, b in ((unexpanded(layer.a), layer.b), (layer.a, unexpanded(layer.b))):
        if (a, b) != layer.inputs and np.broadcast_shapes(a.shape, b.shape) == layer.shape:
            return replace(layer, a=a, b=b)
    return None


def unexpanded(layer: Layer) -> Layer:
    """What this layer only repeats along axes of length 1; otherwise the layer itself."""
    match layer:
        case Gather(x=x) if x.shape[layer.axis] == 1:
            return x
        case Nearest(x=x) | Bilinear(x=x) if x.shape[2:] == (1, 1):
            return x
        case Binary(op="mul", a=x, b=Constant(value=value)) if (value == 1).all():
            return x
        case Binary(op="add", a=x, b=Constant(value=value)) if not value.any():
            return x
    return layer


def remove_neutral_affine(layer: Layer, uses: Uses) -> Layer | None:
    affine = as_affine(layer)
    return affine.x if affine and (affine.scale == 1).all() and not affine.offset.any() else None
