"""A validation of the file, together with its accuracy."""

from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType

from kpuc.accuracy.report import render_accuracy
from kpuc.accuracy.results import Accuracy
from kpuc.reports.verdicts import render_validation
from kpuc.validation import validate
from kpuc.validation.problems import Problem


@dataclass(frozen=True, kw_only=True)
class Validation(validate.Validation):
    """`ok` is false if any of the `problems` is an error."""

    accuracy: Accuracy | None = None
    accuracy_problems: tuple[Problem, ...] = ()

    @property
    def problems(self) -> tuple[Problem, ...]:
        return super().problems + self.accuracy_problems

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"accuracy": self.accuracy.to_json() if self.accuracy else None}

    def __rich__(self) -> RenderableType:
        return Group(*([render_accuracy(self.accuracy)] if self.accuracy else []), render_validation(self))
