import gc

import pytest

import kpuc


def test_a_failed_build_leaves_the_garbage_collector_as_it_was(tmp_path):
    before, during = gc.get_threshold(), []
    with pytest.raises(kpuc.UserError):
        kpuc.build(tmp_path / "missing.onnx", progress=lambda *_: during.append(gc.get_threshold()[0]))
    assert during[0] > before[0]
    assert gc.get_threshold() == before
