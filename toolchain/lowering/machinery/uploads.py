"""From main memory to KPU RAM."""

from kpuc.toolchain.chip import CHANNELS, COLUMNS, ROWS, ceil_div, channels_per_line, round_up, tensor_lines
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.moves import Pad, reshape, slice_axis
from kpuc.toolchain.lowering.machinery.builder import Builder, Unavailable
from kpuc.toolchain.lowering.machinery.frames import Axis, same_layout
from kpuc.toolchain.lowering.machinery.maps import Map, Plane, planes_of
from kpuc.toolchain.patterns import Pattern
from kpuc.toolchain.program.kpu_steps import Upload


def upload(b: Builder, codes: Layer, rows: Axis | None = None, columns: Axis | None = None) -> Map:
    """Dense codes of 1×C×H×W as a map, in the given frame or else the smallest."""
    _, channels, height, width = codes.shape
    rows, columns = rows or Axis.holding(height), columns or Axis.holding(width)
    require_size(rows, columns)
    corner = b.target.version == 3 and rows == columns == Axis.holding(1)
    if not corner:
        # Junk to the right of a map need not be sent.
        may_cut = (
            b.may(Pattern.OTHER_WIDTH)
            and columns.fill != "zero"
            and same_layout(columns.stop, columns.extent)
        )
        right = 0 if may_cut else columns.extent - columns.stop
        pads = ((0, 0), (0, 0), (rows.first, rows.extent - rows.stop), (columns.first, right))
        if any(map(any, pads)):
            codes = b.on_cpu(Pad(x=codes, pads=pads), coded=True)
        rows, columns = rows.filled("zero"), columns.filled("junk" if may_cut else "zero")
    size = piece_channels(b, channels, rows.extent, columns.extent)
    planes: list[Plane] = []
    for start in range(0, channels, size):
        part = slice_axis(codes, 1, range(start, min(start + size, channels)))
        part = part if part is codes else b.on_cpu(part, coded=True)
        dims = (part.shape[1], rows.extent, columns.extent) if corner else part.shape[1:]
        planes += planes_of(b.shared(Upload(x=part, dims=dims, corner=corner, origin=b.origin)))
    return Map(tuple(planes), rows, columns)


def upload_rows(b: Builder, codes: Layer, rows: range) -> Map:
    """Some rows of a wide map. Each channel's are contiguous, so sending them one by one copies nothing."""
    _, channels, height, width = codes.shape
    b.require(Pattern.NEIGHBOURS)
    if channels_per_line(width) > 1:
        raise Unavailable("the channels share their lines")
    frame = Axis.holding(len(rows)), Axis.holding(width)
    require_size(*frame)
    all_rows = reshape(codes, (channels * height, width))
    planes = []
    for top in range(rows.start, channels * height, height):
        part = b.on_cpu(slice_axis(all_rows, 0, range(top, top + len(rows))), coded=True)
        planes.append(Plane(Upload(x=part, dims=(1, len(rows), width), origin=b.origin), 0))
    return Map(tuple(planes), *frame)


def require_size(rows: Axis, columns: Axis) -> None:
    if problem := ROWS.violation(rows.extent) or COLUMNS.violation(columns.extent):
        raise Unavailable(f"its map has {problem}")


def piece_channels(b: Builder, channels: int, height: int, width: int, most: int = CHANNELS.most) -> int:
    """The channels for each of the even pieces of a tensor: whole groups, in any layout."""
    most = min(most, max(4, 4 * b.piece_lines // tensor_lines(4, height, width)))
    if channels <= most:
        return channels
    return round_up(ceil_div(channels, ceil_div(channels, most - most % 4)), 4)
