import pytest

from kpuc.simulator.metal import backend
from kpuc.simulator.metal.adapter import open_gpu


@pytest.fixture(autouse=True, scope="session")
def gpu(gpu):
    return gpu


@pytest.fixture(params=["int64", "pairs"])
def either_integers(request, gpu, monkeypatch):
    """Makes the backend use one form of 64-bit integers, with no self-check to fall back on the other."""
    if request.param == "int64" and not gpu.has_int64:
        pytest.skip(f"{gpu.name} has no shader-int64")
    chosen = open_gpu(allow_int64=request.param == "int64")
    assert chosen.has_int64 == (request.param == "int64")
    monkeypatch.setattr(backend, "checked_gpu", lambda half: chosen)
