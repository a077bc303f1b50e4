import shutil

import pytest

from tests.support.cli import kpuc, users_folder


@pytest.fixture(scope="session")
def built_folder(tmp_path_factory):
    folder = users_folder(tmp_path_factory.mktemp("built"))
    kpuc("build", folder / "model.onnx", "--dataset", folder / "pictures")
    return folder


@pytest.fixture
def here(built_folder, tmp_path, monkeypatch):
    """The working folder: a user's, with the sample already built."""
    folder = shutil.copytree(built_folder, tmp_path / built_folder.name)
    monkeypatch.chdir(folder)
    return folder
