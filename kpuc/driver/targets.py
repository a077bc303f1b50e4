"""The targets that a build tries, in order."""

from collections.abc import Iterator
from dataclasses import replace

from kpuc.driver.options import BuildOptions
from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.firmwares import Version
from kpuc.toolchain.patterns import PLAIN_VIEWS, USUAL_PATTERNS, Pattern, without
from kpuc.toolchain.streaming import FLASH_READ
from kpuc.toolchain.target import Target
from kpuc.validation.firmwares import FEWER_OUTPUTS

_DOWNLOADS = frozenset((Pattern.MANY_DOWNLOADS, Pattern.LARGE_DOWNLOAD, Pattern.POOLED_DOWNLOAD))
_TABLES = frozenset((Pattern.FINE_SHIFT, Pattern.CONSTANT_SEGMENT))
_FEWER_LAYERS_US = 500.0


def build_targets(options: BuildOptions, outputs: int = 1) -> list[list[Target]]:
    """Those in one list are rivals. Each later list is for models that no earlier one can take."""
    formats, lists = _formats(options, outputs), []
    is_v3 = formats == [(3,)]
    for patterns in dict.fromkeys(without(each, options.avoided) for each in _ladder(options, is_v3)):
        for versions in formats:
            rivals = [_target(options, version, patterns, len(versions) == 1) for version in versions]
            lists.append(rivals)
            if Pattern.MANY_LAYERS not in patterns and options.quantized:
                lists.append([replace(target, us_per_layer=_FEWER_LAYERS_US) for target in rivals])
    return lists


def _ladder(options: BuildOptions, is_v3: bool) -> Iterator[frozenset[Pattern]]:
    """The patterns to allow. A conservative build takes on as few as the model needs."""
    if options.conservative:
        yield frozenset()
        yield frozenset([Pattern.MANY_LAYERS])
        counts = frozenset([Pattern.MANY_LAYERS, *(_DOWNLOADS if is_v3 else ())])
        pool = {Pattern.WIDE_SLIDING_POOL}
        yield from (counts, counts | pool, counts | PLAIN_VIEWS, counts | PLAIN_VIEWS | pool)
    usual = USUAL_PATTERNS
    if options.conservative:
        usual -= _TABLES if is_v3 else _TABLES | _DOWNLOADS
    yield usual
    if not options.quantized:
        return
    # Without views, less lies in KPU RAM at once.
    yield without(usual, PLAIN_VIEWS)
    if is_v3 and options.firmware.downloads_by_dma:
        yield usual | {Pattern.ODD_DOWNLOAD}


def _formats(options: BuildOptions, outputs: int) -> list[tuple[Version, ...]]:
    versions, most = options.versions, options.firmware.most_v4_outputs
    if most is not None and outputs > most:
        if versions == (4,):
            cause = f"{options.firmware.title} takes at most {most} outputs of a v4 file, not {outputs}"
            raise ModelError(cause, FEWER_OUTPUTS)
        versions = (3,)
    if not options.quantized:
        return [versions[-1:]]
    # A streamed v4 file loses the alignment of its tables, which the chip may need.
    return [(3,), (4,)] if options.from_flash and versions == (3, 4) else [versions]


def _target(options: BuildOptions, version: Version, patterns: frozenset[Pattern], is_alone: bool) -> Target:
    return Target(
        version=version,
        firmware=options.firmware,
        weights_bits=options.weights_bits,
        quantized=options.quantized,
        ram_bytes=options.ram_bytes,
        rates=options.rates,
        patterns=patterns,
        conservative=options.conservative,
        any_opening=version == 3 and is_alone,
        us_per_kib=FLASH_READ.us(1024) if options.from_flash else Target.us_per_kib,
    )
