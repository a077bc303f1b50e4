"""A tensor of the model in the three forms that steps can take it, each made at most once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from kpuc.toolchain.ir.arrays import Shape, shape_text
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Constant
from kpuc.toolchain.ir.moves import reshape
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.downloads import download
from kpuc.toolchain.lowering.machinery.maps import Map
from kpuc.toolchain.lowering.machinery.reframing import compact_on_kpu
from kpuc.toolchain.lowering.machinery.uploads import upload
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.program.program import Inexpressible

# v4 needs a node for each grid. Many short runs do not repay that, except at an output.
_LEAST_RUN = 16
_FEW_RUNS = 64


@dataclass
class _Forms:
    codes: Layer | None = None
    floats: Layer | None = None
    uploads: dict[Shape, Map] = field(default_factory=dict)


@dataclass(frozen=True)
class Value:
    shape: Shape
    home: Map | Layer
    """What made it, with the same elements in the same order but perhaps another shape."""
    coded: bool = True
    _forms: _Forms = field(default_factory=_Forms)

    @property
    def map(self) -> Map | None:
        return self.home if isinstance(self.home, Map) else None

    @property
    def has_codes(self) -> bool:
        return self._forms.codes is not None

    @property
    def has_floats(self) -> bool:
        return self._forms.floats is not None

    @property
    def roots(self) -> list[Layer]:
        return self.home.roots if isinstance(self.home, Map) else [self.home]

    def reshaped(self, shape: Shape) -> Value:
        return replace(self, shape=shape)

    def shared(self) -> Value:
        return replace(self, home=replace(self.home, exclusive=False)) if isinstance(self.home, Map) else self

    def as_codes(self, b: Builder) -> Layer:
        return reshape(self._codes(b), self.shape)

    def as_floats(self, b: Builder, *, is_output: bool = False) -> Layer:
        if not self.coded and isinstance(self.home, Layer):
            return reshape(self.home, self.shape)
        if self._forms.floats is None:
            codes = self._codes(b)
            runs = _channels(codes)
            by_channel = is_output or b.target.version == 3 or runs <= _FEW_RUNS or _has_long_runs(codes)
            self._forms.floats = Dequantize(x=codes, runs=runs if by_channel else 1, origin=_origin(b, codes))
        return reshape(self._forms.floats, self.shape)

    def as_map(self, b: Builder, shape: Shape | None = None) -> Map:
        """With the given C×H×W, or else the one that the tensor's shape suggests."""
        shape = shape or map_shape(self.shape)
        if self.map is not None and self.map.shape == shape:
            return self.map
        if shape not in self._forms.uploads:
            self._forms.uploads[shape] = upload(b, reshape(self._codes(b), (1, *shape)))
        return self._forms.uploads[shape]

    def _codes(self, b: Builder) -> Layer:
        if self._forms.codes is None:
            self._forms.codes = self._make_codes(b)
        return self._forms.codes

    def _make_codes(self, b: Builder) -> Layer:
        home = self.home
        if isinstance(home, Constant):
            raise Unavailable("one of its operands is a constant")
        if isinstance(home, Layer):
            if self.coded:
                return home
            floats = reshape(home, self.shape)
            runs = _channels(floats) if b.target.version == 4 and _has_long_runs(floats) else 1
            return Quantize(x=floats, runs=runs, origin=_origin(b, home))
        if home.is_compact:
            return download(b, home)
        try:
            compacted = download(b, compact_on_kpu(b, home))
        except (Unavailable, Inexpressible):
            return download(b, home)
        if b.cost([compacted]) - b.cost(home.tensors) < b.least_download_cost(home):
            return compacted
        return b.cheapest([lambda: download(b, home), lambda: compacted], lambda codes: [codes])


def map_shape(shape: Shape) -> Shape:
    """C×H×W for a tensor of 1×C, 1×C×W or 1×C×H×W."""
    if not 2 <= len(shape) <= 4 or shape[0] != 1 or 0 in shape:
        raise Unavailable(f"a tensor of {shape_text(shape)} is not one map")
    return shape[1], *(1, 1, *shape[2:])[-2:]


def _channels(x: Layer) -> int:
    return x.shape[1] if len(x.shape) > 1 and x.shape[0] == 1 else 1


def _has_long_runs(x: Layer) -> bool:
    return x.size >= _channels(x) * _LEAST_RUN


def _origin(b: Builder, source: Layer) -> tuple[str, ...]:
    while not source.origin and len(source.inputs) == 1:
        source = source.inputs[0]
    return source.origin or b.origin
