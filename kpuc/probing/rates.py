"""Solves for the rates that give the measured times: a test's time is a sum of rates, each times a count."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from kpuc.emitters.kmodel.model import Kmodel
from kpuc.probing.board import RATE_FACTOR
from kpuc.probing.trials import trials
from kpuc.reports.estimate import estimate
from kpuc.toolchain.firmwares import Firmware
from kpuc.toolchain.latency import PUBLISHED_RATES

# An estimate counts these under the KPU's cycles.
_UNLISTED = ("kpu_layer_v3", "kpu_layer_v4")
_STEP = 1 / 1024


def measured_rates(firmware: Firmware, times_ns: Mapping[str, int]) -> dict[str, float]:
    """A rate whose test, or whose test's baseline, has no time is taken to be the published one."""
    timed = [(x, x.timing) for x in trials(firmware) if x.timing and x.name in times_ns]
    baselines = [timing.baseline for _, timing in timed if timing.rate is None]
    timed = [(trial, timing) for trial, timing in timed if timing.baseline in baselines]
    names = [timing.rate for _, timing in timed if timing.rate]
    if not names:
        return {}
    rows, excess_ns = [], []
    for trial, timing in timed:
        shares = _shares_ns(trial.model, firmware)
        rows.append([*(shares.get(name, 0) for name in names), *(b == timing.baseline for b in baselines)])
        excess_ns.append(times_ns[trial.name] - sum(shares.values()))
    factors = 1 + np.linalg.solve(np.array(rows, float), excess_ns)[: len(names)]
    published = PUBLISHED_RATES.by_name()
    found = {
        name: float(f"{published[name].ns * factor:.4g}") for name, factor in zip(names, factors, strict=True)
    }
    return {
        name: found[name]
        for name, rate in published.items()
        if name in found and rate.ns / RATE_FACTOR <= found[name] <= rate.ns * RATE_FACTOR
    }


@cache
def _shares_ns(model: Kmodel, firmware: Firmware) -> dict[str, float]:
    """What each rate adds to the estimate, by how the estimate moves with it."""
    total = estimate(model, firmware).total
    charged = {cost.rate for cost in total.costs}
    shares = {}
    for name, rate in PUBLISHED_RATES.by_name().items():
        if rate in charged or name in _UNLISTED:
            raised = replace(PUBLISHED_RATES, **{name: replace(rate, ns=rate.ns * (1 + _STEP))})
            shares[name] = 1000 * (estimate(model, firmware, raised).total.us - total.us) / _STEP
    return shares
