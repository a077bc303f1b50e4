"""Folders that hold a kmodel and the vendor runtime's results for it. See tests/golden/README.md."""

import os
from pathlib import Path

UNIT_FOLDERS = sorted((Path(__file__).parents[1] / "golden").glob("unit_*"))
_CORPUS = os.environ.get("KPUC_CORPUS")
_SHIPPED_FOLDERS = sorted(Path(_CORPUS).glob("kmodels/v[34]_*")) if _CORPUS else []
FOLDERS = {folder.name: folder for folder in (*UNIT_FOLDERS, *_SHIPPED_FOLDERS)}
"""By name: the project's own, and with the corpus the shipped models too."""
