import json
import zipfile
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpuc.emitters.flash import FILE_SYSTEM_START, MODELS_START, place_in_flash
from kpuc.emitters.kfpkg import write_kfpkg
from kpuc.toolchain.errors import FitError, OptionError
from tests.support.kflash_parsing import flashed_by_kflash

FILES = {"a.kmodel": b"a" * 65_537, "b.kmodel": b"b" * 10}


def place(files, start=MODELS_START):
    return place_in_flash(files, start=start, stop=FILE_SYSTEM_START)


def test_kflash_writes_each_model_unchanged_at_its_address(tmp_path):
    path = tmp_path / "models.kfpkg"
    path.write_bytes(write_kfpkg(place(FILES)))
    assert flashed_by_kflash(path) == [
        (0x300000, FILES["a.kmodel"], False),
        (0x320000, FILES["b.kmodel"], False),
    ]


def test_the_list_is_strict_json_too(tmp_path):
    path = tmp_path / "models.kfpkg"
    path.write_bytes(write_kfpkg(place(FILES)))
    with zipfile.ZipFile(path) as archive:
        listing = json.loads(archive.read("flash-list.json"))
    assert listing["version"] == "0.1.0"
    assert listing["files"][0] == {"address": 3145728, "bin": "a.kmodel", "sha256Prefix": False}


@given(st.lists(st.integers(1, 200_000), min_size=2, max_size=5))
def test_no_two_models_share_a_frame(sizes):
    placements = place({f"{n}.kmodel": bytes(size) for n, size in enumerate(sizes)})
    for first, second in pairwise(placements):
        assert (first.address + len(first.data) - 1) // 65_536 < second.address // 65_536
        assert second.address % 65_536 == 0


def test_models_must_end_below_the_file_system():
    assert place({"a.kmodel": bytes(65_536)}, start=0xCF0000)[0].stop == 0xD00000
    with pytest.raises(FitError, match="131,072 bytes of flash"):
        place({"a.kmodel": bytes(65_537)}, start=0xCF0000)


@pytest.mark.parametrize("start", [0, -0x10000, 0x300001, 0xD00000])
def test_a_bad_address_is_refused(start):
    with pytest.raises(OptionError, match="cannot start"):
        place(FILES, start)
