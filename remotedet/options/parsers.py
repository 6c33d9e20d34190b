"""Turns a Python value or command-line text into a checked option. A ValueError says what was expected."""

import math
import operator
import os
from collections.abc import Callable
from dataclasses import field
from typing import Any

from remotedet.modalities import CHANNELS

MAX_IMGSZ = 8192
Parser = Callable[[Any], Any]


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("text")
    return os.fspath(value)


def path(value: Any) -> str:
    return os.path.expanduser(text(value))  # noqa: PTH111 - a Path would tidy the user's spelling


def flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("True or False")
    return str(value).lower() in ("true", "1")


def path_or_flag(value: Any) -> str:
    return str(value).title() if str(value).lower() in ("true", "false") else path(value)


def number(kind: type, low: float, high: float = math.inf) -> Parser:
    limits = f"from {low}" + (f" to {high}" if high < math.inf else " up")

    def parse(value: Any) -> Any:
        try:
            parsed = operator.index(value) if kind is int and not isinstance(value, str) else kind(value)
            if low <= parsed <= high and math.isfinite(parsed) and not isinstance(value, bool):
                return parsed
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{'a whole number' if kind is int else 'a number'} {limits}")

    return parse


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        raise ValueError(f"one of {', '.join(choices)}")

    return parse


def items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",")]
    return list(value) if isinstance(value, list | tuple) else [value]


def image_size(value: Any) -> tuple[int, int]:
    sides = [number(int, 32, MAX_IMGSZ)(side) for side in items(value)]
    if len(sides) not in (1, 2):
        raise ValueError("one side, or height,width")
    return sides[0], sides[-1]


def modality_list(value: Any) -> tuple[str, ...]:
    named = {one_of(*CHANNELS)(item) for item in items(value)}
    if not named:
        raise ValueError("rgb, tir or both")
    return tuple(modality for modality in CHANNELS if modality in named)


def class_list(value: Any) -> tuple[int, ...]:
    return tuple(map(number(int, 0), items(value)))


def source(value: Any) -> Any:
    return path(value) if isinstance(value, str) else value


def option(default: Any, parse: Parser, about: str) -> Any:
    return field(default=default, metadata={"parse": parse, "about": about})


share, positive, count = number(float, 0, 1), number(float, 0), number(int, 1)
label_choice = one_of("tir", "rgb", "fusion")
