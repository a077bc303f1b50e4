"""Which channels and cells of a physical map matter."""

from dataclasses import dataclass

from kpuc.toolchain.ir.arrays import Array, as_slice

UNUSED = -1


@dataclass(frozen=True)
class Region:
    """Some cells of a map."""

    rows: range
    columns: range

    def of(self, maps: Array) -> Array:
        return maps[..., as_slice(self.rows), as_slice(self.columns)]

    def __str__(self) -> str:
        return "[" + ",".join(f"{r.start}:{r.stop}:{r.step}" for r in (self.rows, self.columns)) + "]"
