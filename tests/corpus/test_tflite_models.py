"""Real TFLite files against LiteRT."""

import numpy as np
import pytest

import kpuc
from benchmarks.corpus import more_models
from kpuc.toolchain.importer.load import import_model
from kpuc.toolchain.importer.problems import NodesRefused
from kpuc.toolchain.ir.expression import SIGMOID, X
from kpuc.toolchain.ir.graph import evaluate
from kpuc.toolchain.ir.layers import Binary, Conv, Curve, KnownRange
from kpuc.toolchain.passes import simplify
from tests.support.builds import decibels
from tests.support.graphs import QUOTES

FLOAT = """nncase_ulffd_landmark nncase_iris m5stickv_autoencoder k210_dronet k210_lffd_plate
    mediapipe_blazeface_fp16 mediapipe_face_landmark"""


@pytest.mark.parametrize(
    ("name", "least_db"),
    [*((name, 80) for name in FLOAT.split()), ("mlperf_kws_hybrid", 25), ("keras_lstm_int8", 25)],
)
def test_the_imported_graph_is_the_files(corpus, name, least_db):
    model = more_models(corpus)[name]
    x = np.random.default_rng(0).random(model.spec.shape, np.float32)
    x = np.floor(x * 256) if model.is_quantized else x
    found = evaluate(import_model(model.path), [x[None]])
    for ours, theirs in zip(found, model.session.run(None, {model.spec.name: x}), strict=True):
        assert decibels(theirs, ours[0]) > least_db


@pytest.mark.parametrize(
    "name", ["mobilenet_v1_025_uint8", "tinymaix_mbnet96_q", "mlperf_resnet_int8", "fomo_face"]
)
def test_quantized_models_are_v3_and_accurate_with_no_flags(corpus, name):
    model = more_models(corpus)[name]
    built = kpuc.build(model.path)
    assert built.format == 3
    assert model.sqnr_db(built) >= model.goals["least_db"]


def test_every_silu_is_one_curve_on_a_layer_of_the_kpu(corpus):
    graph = simplify(import_model(more_models(corpus)["yolov8n_192_int8"].path), QUOTES[True].target)
    silus = [x for x in graph.layers if isinstance(x, Curve) and x.function == X * SIGMOID]
    assert len(silus) == 57
    assert {(type(x.x), *map(type, graph.readers[x])) for x in silus} <= {
        (Conv, KnownRange),
        (Binary, KnownRange),
    }


def test_an_ssd_is_cut_before_its_post_processing(corpus):
    path = more_models(corpus)["ssd_traffic_uint8"].path
    with pytest.raises(NodesRefused) as caught:
        import_model(path)
    assert [y.shape for y in import_model(path, outputs=caught.value.cut).outputs[2:]] == [(1, 26880, 4)] * 2
