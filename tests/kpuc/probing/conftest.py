from functools import cache

import pytest

from tests.support.probed_board import Probe


@pytest.fixture(scope="session")
def probe_for(tmp_path_factory):
    return cache(lambda name: Probe(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def sdk(probe_for):
    return probe_for("sdk")


@pytest.fixture(scope="session")
def sound_log(sdk):
    return sdk.log()
