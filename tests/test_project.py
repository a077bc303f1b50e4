"""What an installed wheel holds must be what the checkout has."""

import tomllib
from fnmatch import fnmatch

from tests.support.cli import ROOT

SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]


def source_files():
    """Each file with its package's name. The links in kpuc/ are for static tools."""
    for package, folder in SETUP["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            parts = path.relative_to(ROOT / folder).parts
            is_linked = f"{package}.{parts[0]}" in SETUP["package-dir"]
            if path.is_file() and not is_linked and "__pycache__" not in parts and path.name[0] != ".":
                yield ".".join([package, *parts[:-1]]), path


def test_every_package_is_installed():
    assert SETUP["packages"] == sorted({name for name, path in source_files() if path.suffix == ".py"})


def test_every_data_file_is_installed():
    patterns = ["*.py", *(pattern.removeprefix("**/") for pattern in SETUP["package-data"]["*"])]
    assert [path for _, path in source_files() if not any(fnmatch(path.name, p) for p in patterns)] == []
