"""The search against trying every choice."""

import itertools
import math

import numpy as np

from kpuc.toolchain.rewrites.egraph.search import Option, improve


def cost_of(choice, roots):
    """Infinite if the choice has a loop."""
    done, waiting = set(), set(roots)
    while waiting:
        ready = {node for node in waiting if done.issuperset(choice[node].needs)}
        needed = {each for node in waiting for each in choice[node].needs} - done - waiting
        if not ready and not needed:
            return math.inf
        done, waiting = done | ready, (waiting | needed) - ready
    return sum(choice[node].cost for node in done)


def random_problem(rng, size=7):
    """Each node's first option reads earlier nodes. Its other may read any, and so close a loop."""

    def option(node, among):
        needs = rng.integers(among, size=rng.integers(1, 3)).tolist() if among else []
        return Option(node, float(rng.integers(1, 20)), tuple(needs))

    return [[option(node, node), option(node, size)] for node in range(size)]


def test_the_choice_is_valid_never_worse_and_mostly_the_best():
    rng, best_found = np.random.default_rng(0), 0
    for _ in range(200):
        options, roots = random_problem(rng), [5, 6]
        start = {node: each[0] for node, each in enumerate(options)}
        found = cost_of(improve(options, start, roots, [each[1] for each in options]), roots)
        assert found <= cost_of(start, roots)
        best_found += found == min(cost_of(choice, roots) for choice in itertools.product(*options))
    assert best_found >= 170
