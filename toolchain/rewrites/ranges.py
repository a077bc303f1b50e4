"""Spends device time where it takes most noise from the outputs, at the target's price for a rounding.

A layer whose channels must share one table, and so one scale, is split into groups of like range. The
channels that do most harm are carried as several planes.
"""

import numpy as np

from kpuc.toolchain.chip import CHANNELS, KPU_LINES, channels_per_line, tensor_lines
from kpuc.toolchain.ir.arrays import Floats, Ints
from kpuc.toolchain.ir.graph import Graph
from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.ir.layers import Conv, KnownRange, Pool
from kpuc.toolchain.ir.rectifiers import as_rectifier
from kpuc.toolchain.lowering.quotes import Quotes
from kpuc.toolchain.rewrites.plane_costs import PlaneCosts, PlaneQuote, layers_per_group, least_layer_us
from kpuc.toolchain.rewrites.planes import Group, curve_of, in_groups, maker_of
from kpuc.toolchain.statistics import FREE_ROUNDINGS, ChannelRanges, Statistics, is_rounded

_MOST_GROUPS = 8
_PLANE_COUNTS = (2, 3, 4)
# Finer planes leave their readers' weights coarser, and that noise does not go.
_NOISE_THAT_STAYS = 0.3
# A layer's operands and its result may all have planes, and a depthwise one copies its operand.
_MOST_LINES, _MOST_PASSING_LINES, _PRICE_CUTS = KPU_LINES // 2, KPU_LINES * 3 // 4, 8


def split_by_range(graph: Graph, statistics: Statistics, quotes: Quotes, *, planes: bool = False) -> Graph:
    """The same function. Each group is a Conv and a Curve; a Concat and a Gather restore the order."""
    target, costs = quotes.target, PlaneCosts(graph, statistics, quotes)
    layer_roundings = least_layer_us(target) / target.us_per_rounding
    groups: dict[Layer, list[Group]] = {}
    orders: dict[Layer, Ints] = {}
    for layer in graph.layers:
        maker = maker_of(graph, layer)
        if maker is None or layer not in statistics or not is_rounded(graph, layer):
            continue
        if any(isinstance(reader, KnownRange) for reader in graph.readers[layer]):
            continue
        # A depthwise group must read neighbouring channels, so it has to decide their order.
        is_depthwise = isinstance(maker, Conv) and maker.groups > 1
        source = maker_of(graph, maker.inputs[0]) if is_depthwise else maker
        divisible = (
            isinstance(source, Conv)
            and source.groups == 1
            and not (is_depthwise and maker.inputs[0] in orders)
        )
        ranges = statistics[layer]
        multiple = channels_per_line(layer.shape[3] // 2) if divisible else layer.shape[1]
        found = [Group(np.arange(layer.shape[1]))]
        if divisible and not as_rectifier(curve_of(layer)):
            layers = sum(map(layers_per_group, (maker, *graph.readers[layer])))
            found = [Group(each) for each in _like_ranges(ranges, multiple, layer_roundings * layers)]
        # Before a rare answer, a quiet tensor is better served by room above its peaks than by finer steps.
        least_noise = max(2 * layer_roundings, FREE_ROUNDINGS * ranges.answers_are_rare)
        if planes and ranges.rounding_noise() > least_noise and (quote := costs.of(layer, maker)):
            most_lines = (
                _MOST_PASSING_LINES if all(map(_shrinks_each_channel, graph.readers[layer])) else _MOST_LINES
            )
            found = _all_with_planes(
                layer, ranges, found, quote, multiple, target.us_per_rounding, most_lines
            )
        if len(found) > 1 or found[0].cuts is not None:
            groups[layer] = found
        if len(found) > 1 and is_depthwise:
            orders[maker.inputs[0]] = np.argsort(np.concatenate([group.channels for group in found]))
    for layer, ranks in orders.items():
        groups[layer] = [_sorted(group, ranks) for group in groups.get(layer, [Group(np.arange(len(ranks)))])]
    return in_groups(graph, groups) if groups else graph


def _shrinks_each_channel(reader: Layer) -> bool:
    """Then its operand is made and read a few channels at a time, and need never be whole."""
    is_by_channel = isinstance(reader, Pool) or (isinstance(reader, Conv) and reader.is_depthwise)
    return is_by_channel and reader.size < reader.inputs[0].size


def _sorted(group: Group, ranks: Ints) -> Group:
    order = np.argsort(ranks[group.channels])
    return Group(group.channels[order], None if group.cuts is None else group.cuts[order])


def _like_ranges(ranges: ChannelRanges, multiple: int, least_gain: float) -> list[Ints]:
    """Cuts the channels, sorted by range, where the rounding error left is least."""
    widths = ranges.widths
    order = np.argsort(-widths, kind="stable")
    cuts = np.append(np.arange(0, len(widths), multiple * (1 + len(widths) // CHANNELS.most)), len(widths))
    weight = np.append(0, ranges.sensitivity[order].cumsum())[cuts]
    noise = np.append(widths[order][cuts[:-1]] / 255, 0) ** 2 / 12
    costs = np.where(cuts[:, None] < cuts, noise[:, None] * (weight - weight[:, None]), np.inf)
    best, starts = costs[0], []
    for _ in range(_MOST_GROUPS - 1):
        options = best[:, None] + costs
        if not best[-1] - options[:, -1].min() > least_gain:
            break
        best = options.min(axis=0)
        starts.append(options.argmin(axis=0))
    ends = [len(cuts) - 1]
    for start in reversed(starts):
        ends.append(int(start[ends[-1]]))
    return [np.sort(channels) for channels in np.split(order, cuts[ends[:0:-1]])]


def _all_with_planes(
    layer: Layer,
    ranges: ChannelRanges,
    groups: list[Group],
    quote: PlaneQuote,
    multiple: int,
    price: float,
    most_lines: int,
) -> list[Group]:
    """The price falls until the planes leave room in KPU RAM."""
    _, channels, height, width = layer.shape
    for _ in range(_PRICE_CUTS):
        found = [new for old in groups for new in _with_planes(layer, ranges, old, quote, multiple, price)]
        further = sum(group.cuts.size for group in found if group.cuts is not None)
        if tensor_lines(channels + further, height, width) <= most_lines:
            return found
        price /= 2
    return groups


def _with_planes(
    layer: Layer, ranges: ChannelRanges, group: Group, quote: PlaneQuote, multiple: int, price: float
) -> list[Group]:
    """The group as it is, or with the channels that repay it set apart and cut."""
    rectifier, channels = as_rectifier(curve_of(layer)), group.channels
    low, high, widths = (
        np.minimum(ranges.low, 0)[channels],
        np.maximum(ranges.high, 0)[channels],
        ranges.widths[channels],
    )
    is_signed = bool(rectifier and rectifier.left_slope)
    if rectifier is None:
        low, high, widths = (np.full(len(channels), end) for end in (low.min(), high.max(), widths.max()))
    elif rectifier.right_slope <= 0 or (is_signed and quote.takes_maximum):
        return [group]
    # A sleepy channel is cut as if it had the range that it is likely to show.
    high = (
        np.maximum(high, np.minimum(widths + low, rectifier.ceiling if rectifier else np.inf)) + 1e-3 * widths
    )
    low = low - 1e-3 * widths * is_signed
    noise = ranges.sensitivity[channels] * np.square(widths / 255) / 12 + quote.later_roundings[channels]
    whole_only = rectifier is None or (is_signed and quote.shares_zero)
    sizes = np.append(np.arange(multiple, 0 if whole_only else len(channels), multiple), len(channels))
    best, result = 0.0, [group]
    for count in _PLANE_COUNTS:
        ends = _ends(
            low, np.minimum(high, rectifier.ceiling if rectifier else np.inf), count, signed=is_signed
        )
        left = np.square(np.diff(ends)).mean(axis=1) / np.square(high - low) + _NOISE_THAT_STAYS
        gains = price * noise * (1 - left) - quote.first_us[channels] - (count - 1) * quote.each_us[channels]
        order = np.argsort(-gains, kind="stable")
        totals = (
            gains[order].cumsum()[sizes - 1]
            - quote.fixed_us
            - (count - (sizes == len(channels))) * quote.layer_us
        )
        if totals.max() > best:
            best, (chosen, rest) = totals.max(), map(np.sort, np.split(order, [sizes[totals.argmax()]]))
            result = [Group(channels[rest])] * bool(len(rest)) + [Group(channels[chosen], ends[chosen, 1:-1])]
    return result


def _ends(low: Floats, high: Floats, count: int, *, signed: bool) -> Floats:
    """Channels × the ends of `count` stretches. With `signed`, zero is among them.

    They are equally long, since the longest would set the step of its readers' weights.
    """
    if not signed:
        return np.column_stack([low, _outwards(high, count)])
    below = int(np.clip(round(count * low.sum() / (low.sum() - high.sum())), 1, count - 1))
    return np.column_stack([_outwards(low, below)[:, ::-1], 0 * low, _outwards(high, count - below)])


def _outwards(reach: Floats, stretches: int) -> Floats:
    return reach[:, None] * (np.arange(1, stretches + 1) / stretches)
