"""Every form of every primitive, not only the cheapest, against the primitive's own float meaning."""

from functools import partial

import numpy as np
import pytest

from kpuc.toolchain.cpu import select
from kpuc.toolchain.cpu.forms import Cpu, viewed
from kpuc.toolchain.ir.graph import Graph, evaluate
from kpuc.toolchain.ir.layers import Constant, Input
from kpuc.toolchain.program.crossings import Dequantize, Quantize
from kpuc.toolchain.program.program import Inexpressible
from kpuc.toolchain.target import Target
from tests.support.cpu_programs import program_of, run_program, v3_operands
from tests.support.primitives import CODED_KINDS, KINDS, Primitives

SEEDS = 6
TARGETS = {
    "v3": Target(version=3),
    "v4": Target(version=4),
    "float": Target(version=4, quantized=False, conservative=True),
}
# v3 has no way at all to do these on floats, nor v4 on codes.
MISSING = {("v3", False, "max_pool"), ("v3", False, "bilinear"), ("v3", False, "known_range")}
MISSING |= {("v4", True, "max_pool")}
CASES = [(name, False, kind) for name in TARGETS for kind in KINDS]
CASES += [(name, True, kind) for name in ("v3", "v4") for kind in CODED_KINDS]


def all_forms(layer, target, coded):
    cpu = Cpu(target, coded, partial(select.lower_on_cpu, target=target, coded=coded))
    for form in select.FORMS[type(layer)]:
        try:
            steps = form(layer, cpu)
        except Inexpressible:
            continue
        if steps is not None:
            yield viewed(steps, layer.shape)


def check_forms(layer, target, coded, seed):
    """How many forms ran as a file."""
    inputs = tuple(x for x in dict.fromkeys(layer.inputs) if isinstance(x, Input))
    if not inputs or (coded and any(isinstance(x, Constant) for x in layer.inputs)):
        return 0
    values = [np.random.default_rng([seed, i]).normal(size=(2, *x.shape)) for i, x in enumerate(inputs)]
    values = [np.float32(np.rint(value * 20).clip(-99, 99) if coded else value) for value in values]
    (expected,) = evaluate(Graph(inputs=inputs, outputs=(layer,), output_names=("y",)), values)
    sources, operands = inputs, inputs
    if target.version == 3:
        x, operands = v3_operands(*(x.shape for x in inputs))
        sources, values = [x], [np.hstack([value.reshape(2, -1) for value in values])[:, None]]
    new = {old: Quantize(x=x) if coded else x for old, x in zip(inputs, operands, strict=True)}
    count = 0
    for steps in all_forms(layer.with_inputs([new.get(x, x) for x in layer.inputs]), target, coded):
        program = program_of(sources, [Dequantize(x=steps) if coded else steps], target)
        np.testing.assert_allclose(evaluate(program, values)[0], expected, rtol=1e-4, atol=1e-5)
        try:
            (found,) = run_program(program, values)
        except Inexpressible as refusal:
            assert "in a row" in refusal.reason
            continue
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=str(program))
        count += 1
    return count


@pytest.mark.parametrize(("name", "coded", "kind"), [case for case in CASES if case not in MISSING])
def test_every_form_computes_its_layer(name, coded, kind):
    layers = [getattr(Primitives(seed), kind)() for seed in range(SEEDS)]
    assert sum(check_forms(layer, TARGETS[name], coded, seed) for seed, layer in enumerate(layers)) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_v4_takes_every_primitive_in_float(kind):
    for seed in range(30):
        layer = getattr(Primitives(seed), kind)()
        steps = select.lower_on_cpu(layer, Target(version=4, quantized=False), coded=False)
        assert steps.shape == layer.shape


@pytest.mark.parametrize(("name", "coded", "kind"), sorted(MISSING))
def test_a_missing_form_is_refused(name, coded, kind):
    with pytest.raises(Inexpressible, match="its runtime has no"):
        select.lower_on_cpu(getattr(Primitives(0), kind)(), TARGETS[name], coded=coded)
