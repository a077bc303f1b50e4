import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kpuc.toolchain.errors import HostError

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus() -> Path:
    folder = os.environ.get("KPUC_CORPUS")
    if not folder:
        pytest.skip("KPUC_CORPUS does not name the model corpus")
    return Path(folder)


@pytest.fixture(scope="session")
def gpu():
    from kpuc.simulator.metal.adapter import open_gpu

    try:
        return open_gpu(allow_int64=True)
    except HostError as error:
        if os.environ.get("KPUC_REQUIRE_GPU") == "1":
            pytest.fail(f"KPUC_REQUIRE_GPU is set. {error}", pytrace=False)
        pytest.skip(str(error))
