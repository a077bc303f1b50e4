"""Runs the command line in this process, in a folder like a user's."""

import json
import shutil
from pathlib import Path

from click.testing import CliRunner

from kpuc.cli.app import app

ROOT = Path(__file__).parents[2]
CLASSIFIER = ROOT / "samples/classifier"


def kpuc(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def kpuc_json(*arguments, status=0):
    return json.loads(kpuc(*arguments, "--json", status=status).stdout)


def users_folder(parent):
    """Holds model.onnx, labels.txt, pictures/ and picture.png, which shows a star."""
    folder = parent / "mon modèle"
    shutil.copytree(CLASSIFIER, folder, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    shutil.copy(folder / "pictures/star/0.png", folder / "picture.png")
    return folder
