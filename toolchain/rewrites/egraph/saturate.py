"""Grows an e-graph by its rules, within bounds."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum

from kpuc.toolchain.ir.layer import Layer
from kpuc.toolchain.rewrites.egraph.egraph import EGraph

Equation = Callable[[Layer, EGraph], Iterator[Layer]]
"""Yields layers, built on EClasses, that equal the given form."""

MOST_ROUNDS = 8
FORMS_PER_LAYER = 2
SPARE_FORMS = 2000


class Stop(Enum):
    SATURATED = "no rule has anything to add"
    ROUNDS = f"the limit of {MOST_ROUNDS} rounds was reached"
    FORMS = f"the limit of {FORMS_PER_LAYER} forms a layer, plus {SPARE_FORMS}, was reached"


def saturate(egraph: EGraph, equations: Sequence[Equation]) -> Stop:
    most_forms = FORMS_PER_LAYER * len(egraph) + SPARE_FORMS
    for _ in range(MOST_ROUNDS):
        grew = False
        # Until the rebuild, `forms` stays as the round found it, so the order of the rules has no effect.
        for value, form in list(egraph):
            for equation in equations:
                for expression in equation(form, egraph):
                    grew |= egraph.equate(value, expression)
                    if len(egraph) > most_forms:
                        egraph.rebuild()
                        return Stop.FORMS
        if not grew:
            return Stop.SATURATED
        egraph.rebuild()
    return Stop.ROUNDS
