import errno
import os
import signal
from pathlib import Path

import pytest

from kpuc.files import write_files
from kpuc.toolchain.errors import HostError


@pytest.fixture
def pair(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    write_files(dict.fromkeys(paths, "old"))
    return paths


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "full"), HostError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_in_the_second_file_keeps_both_old_ones(tmp_path, pair, monkeypatch, failure, raised):
    outcomes = [failure, None]

    def fsync(_):
        if outcome := outcomes.pop():
            raise outcome

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(raised):
        write_files(dict.fromkeys(pair, "new"))
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_an_interrupt_between_renames_waits_for_the_last(tmp_path, pair, monkeypatch):
    rename = Path.replace

    def interrupted(self, target):
        rename(self, target)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupted)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write_files(dict.fromkeys(pair, "new"))
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert contents(tmp_path) == {"a": "new", "b": "new"}


def test_a_folder_in_the_way_is_refused_before_anything_changes(tmp_path, pair):
    with pytest.raises(HostError, match="folder"):
        write_files({pair[0]: "new", tmp_path: "new"})
    assert contents(tmp_path) == {"a": "old", "b": "old"}
