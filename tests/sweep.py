"""Builds many random networks, far more than the tests have time for: python -m tests.sweep 0 2000

A seed fails on a traceback, on a file that is wrong, or on a refusal that other flags would not have met.
"""

import sys
import traceback

import kpuc
from kpuc.toolchain.firmwares import CANMV, MAIXPY, SDK
from tests.support.builds import build, checked_build
from tests.support.random_networks import QVGA, random_network

# Random weights can leave an output that is all but constant, which then scores badly.
LEAST_DB = 10


def check(seed):
    model = random_network(seed, length=2 + seed % 4, size=QVGA if seed % 40 == 0 else None)
    firmware = (SDK, SDK, SDK, MAIXPY, CANMV)[seed % 5]
    options = {"firmware": firmware, "ram_bytes": firmware.budget_bytes}
    try:
        checked_build(model, least_db=LEAST_DB, **options)
    except kpuc.ModelError as refusal:
        for flags in ({"conservative": True}, {"quantized": False}):
            try:
                build(model, **options, **flags)
            except kpuc.ModelError:
                continue
            raise AssertionError(f"it builds with {flags}, but not by default") from refusal
        return "refused"
    return "built"


def main(first, stop):
    counts = dict.fromkeys(("built", "refused", "failed"), 0)
    for seed in range(first, stop):
        try:
            counts[check(seed)] += 1
        except Exception:
            counts["failed"] += 1
            print(f"seed {seed}:", traceback.format_exc(limit=-2), flush=True)
    print(counts)
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
