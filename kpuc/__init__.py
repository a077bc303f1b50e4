"""Compile ONNX models for the Kendryte K210, and check them before flashing."""

from importlib import import_module
from typing import TYPE_CHECKING

from kpuc.toolchain.errors import (
    DataError,
    FitError,
    HostError,
    KmodelError,
    ModelError,
    OptionError,
    UserError,
)

__all__ = [
    "Accuracy",
    "Board",
    "Box",
    "ClassScore",
    "DataError",
    "FitError",
    "HostError",
    "KmodelError",
    "Mask",
    "MemoryMaps",
    "Model",
    "ModelError",
    "OptionError",
    "Package",
    "Result",
    "UserError",
    "Validation",
    "backend",
    "build",
    "dsl",
    "load",
    "package",
    "probe",
]

if TYPE_CHECKING:
    from kpuc import backend, dsl
    from kpuc.accuracy.results import Accuracy
    from kpuc.api.building import build
    from kpuc.api.checking import Validation
    from kpuc.api.flashing import Package, package
    from kpuc.api.model import MemoryMaps, Model, load
    from kpuc.api.probing import probe
    from kpuc.heads.results import Box, ClassScore, Mask, Result
    from kpuc.probing.board import Board
else:
    # Imported on first use, so that `kpuc --help` needs no NumPy and `kpuc run` no onnx.
    _HOMES = {
        "Accuracy": "kpuc.accuracy.results",
        **dict.fromkeys(("Box", "ClassScore", "Mask", "Result"), "kpuc.heads.results"),
        "Board": "kpuc.probing.board",
        "MemoryMaps": "kpuc.api.model",
        "Model": "kpuc.api.model",
        "Package": "kpuc.api.flashing",
        "Validation": "kpuc.api.checking",
        "build": "kpuc.api.building",
        "load": "kpuc.api.model",
        "package": "kpuc.api.flashing",
        "probe": "kpuc.api.probing",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'kpuc' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name) if name in _HOMES else import_module(f"kpuc.{name}")

    def __dir__():
        return __all__
