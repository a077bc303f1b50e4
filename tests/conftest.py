import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
