"""Runs the part of the installed kflash that unpacks a .kfpkg, with a recorder in place of the board.

kflash does everything in one method, which opens a serial port first. So the branch is taken from its
syntax tree and run alone.
"""

import ast
import importlib.util
import json
import os
import re
import zipfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace


@cache
def _unpacking_code():
    source = Path(importlib.util.find_spec("kflash").origin)
    (branch,) = (
        node
        for node in ast.walk(ast.parse(source.read_text(encoding="utf-8")))
        if isinstance(node, ast.If)
        and "FMT_KFPKG" in ast.unparse(node.test)
        and "flash-list.json" in ast.unparse(node)
    )
    return compile(ast.Module(branch.body, []), str(source), "exec")


def flashed_by_kflash(kfpkg):
    """What kflash would write: (address, bytes, with a SHA-256 prefix) for each file."""
    written = []

    def flash_firmware(data, key, address, prefix, **_):
        written.append((address, data, prefix))

    def raise_exception(error):
        raise error

    names = {
        "self": SimpleNamespace(
            checkKillExit=lambda: None, loader=SimpleNamespace(flash_firmware=flash_firmware)
        ),
        "args": SimpleNamespace(firmware=str(kfpkg), iomode="dio"),
        "KFlash": SimpleNamespace(log=lambda *_: None),
        "BASH_TIPS": defaultdict(str),
        "INFO_MSG": "",
        "ERROR_MSG": "",
        "tuple2str": str,
        "raise_exception": raise_exception,
        "TemporaryDirectory": TemporaryDirectory,
        **{module.__name__: module for module in (json, os, re, zipfile)},
    }
    exec(_unpacking_code(), names)
    return written
