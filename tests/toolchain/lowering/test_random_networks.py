from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.errors import ModelError
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.lowering.lower import Splitting
from kpuc.toolchain.passes import Context, lowered, simplify
from kpuc.toolchain.target import Target
from tests.support.builds import checked_build
from tests.support.graphs import QUOTES
from tests.support.onnx_nets import assert_close, random_inputs, run_onnxruntime
from tests.support.random_networks import random_network

SEEDS = st.integers(0, 2**31)


@settings(max_examples=25)
@given(SEEDS, st.booleans())
def test_v4_agrees_with_onnxruntime(seed, conservative):
    checked_build(random_network(seed, length=4), version=4, conservative=conservative, least_db=18)


def test_v3_agrees_with_onnxruntime_and_takes_most_networks():
    refusals = []
    for seed in range(24):
        try:
            checked_build(random_network(seed, length=4), version=3, conservative=seed % 3 == 0, least_db=18)
        except ModelError as refusal:
            refusals.append(refusal.cause)
    assert len(refusals) <= 4
    assert all("v3 cannot express layer '" in cause for cause in refusals)


@settings(max_examples=20)
@given(SEEDS)
def test_fine_splitting_keeps_the_values(seed):
    model = random_network(seed)
    graph = simplify(import_model(model), QUOTES[True].target)
    splitting = Splitting(piece_lines=32, stripe_lines=40)
    program = lowered(graph, Context(target=Target(version=4), coded_inputs=[True], splitting=splitting))
    inputs = random_inputs(model)
    assert_close(evaluate(program, inputs), run_onnxruntime(model, inputs))
