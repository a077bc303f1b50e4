"""Typed access to JSON that may be damaged. Every mismatch is a ValueError that says where it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")
_LARGEST_FLOAT32 = 3.4028235e38


@dataclass(frozen=True)
class Field:
    value: Any
    path: str = ""

    def require(self, holds: bool, expected: str) -> None:
        if not holds:
            raise ValueError(f"{self.path or 'the whole'} should be {expected}")

    def __contains__(self, key: str) -> bool:
        self.require(isinstance(self.value, dict), "an object")
        return key in self.value

    def __getitem__(self, key: str) -> Field:
        self.require(key in self, f"an object with the key '{key}'")
        return Field(self.value[key], f"{self.path}.{key}".lstrip("."))

    def items(self, count: int | None = None) -> list[Field]:
        self.require(isinstance(self.value, list), "a list")
        self.require(count in (None, len(self.value)), f"a list of {count}")
        return [Field(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def flag(self) -> bool:
        self.require(isinstance(self.value, bool), "true or false")
        return bool(self.value)

    def text(self) -> str:
        self.require(isinstance(self.value, str), "text")
        # JSON can spell half of a surrogate pair, which no terminal or file takes.
        return str(self.value).encode(errors="replace").decode()

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def choice(self, choices: Sequence[_T]) -> _T:
        self.require(self.value in choices, f"one of {', '.join(map(str, choices))}")
        return choices[choices.index(self.value)]

    def integer(self, least: int, most: int) -> int:
        self.require(type(self.value) is int and least <= self.value <= most, f"from {least} to {most}")
        return int(self.value)

    def numbers(self) -> tuple[float, ...]:
        self.require(
            isinstance(self.value, list) and self.value != [] and all(map(_is_number, self.value)),
            "a list of finite numbers",
        )
        return tuple(map(float, self.value))

    def scalars(self) -> dict[str, str | int | float | bool | None]:
        self.require(
            isinstance(self.value, dict)
            and all(v is None or isinstance(v, str | bool) or _is_number(v) for v in self.value.values()),
            "an object of plain values",
        )
        return {Field(k).text(): self[k].text() if isinstance(v, str) else v for k, v in self.value.items()}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _LARGEST_FLOAT32
