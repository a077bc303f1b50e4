from hypothesis import given, settings
from hypothesis import strategies as st

from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.lowering.lower import Splitting, lower
from kpuc.toolchain.program.program import Inexpressible
from kpuc.toolchain.rewrites.simplify import simplify
from kpuc.toolchain.target import Target
from tests.support.builds import checked_build
from tests.support.onnx_nets import assert_close, random_inputs, run_onnxruntime
from tests.support.random_networks import random_network

SEEDS = st.integers(0, 2**31)


@settings(max_examples=25)
@given(SEEDS, st.booleans())
def test_both_formats_agree_with_onnxruntime(seed, conservative):
    model = random_network(seed, length=4)
    checked_build(model, version=4, conservative=conservative, least_db=18)
    try:
        checked_build(model, version=3, conservative=conservative, least_db=18)
    except Inexpressible as refusal:
        assert "v3 cannot express layer '" in refusal.cause


@settings(max_examples=20)
@given(SEEDS)
def test_fine_splitting_keeps_the_values(seed):
    model = random_network(seed)
    graph = simplify(import_model(model), quantized=True)
    splitting = Splitting(piece_lines=32, stripe_lines=40)
    program = lower(graph, {}, Target(version=4), coded_inputs=[True], splitting=splitting)
    inputs = random_inputs(model)
    assert_close(evaluate(program, inputs), run_onnxruntime(model, inputs))
