"""Refuses, at the call, what the registry would refuse later or take wrongly."""

import math
import re
from collections.abc import Mapping

DAY = 86_400


def _text(value: object, pattern: str, most_bytes: int, form: str) -> str:
    text = value.strip() if isinstance(value, str) else ""
    if not re.fullmatch(pattern, text) or len(text.encode()) > most_bytes:
        raise ValueError(f"{form}, not {value!r}")
    return text


def app(value: object) -> str:
    return _text(value, r"[^/\x00-\x1f]+", 192, "app must be a name of 1 to 192 bytes, with no /")


def address(value: object) -> str:
    form = "address must be as 10.0.0.7:9999, in 1 to 255 bytes with no comma or space"
    # A port from the environment is text, and would be taken for a host.
    return _text(value, r"(?!:?\d+$)[^,\s\x00-\x1f]+", 255, form)


def whole_number(name: str, value: object, most: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
    return value


def seconds(name: str, value: object, least: int, most: int) -> float:
    if not isinstance(value, int | float) or not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most} seconds, not {value!r}")
    return value


def whole_seconds(name: str, value: object, least: int, most: int) -> int | None:
    return None if value is None else math.ceil(seconds(name, value, least, most))


def labels(name: str, value: object) -> dict[str, str]:
    given = {} if value is None else value
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) for pair in given.items() for text in pair
    ):
        raise ValueError(f"{name} must map text to text, as {{'zone': 'east'}}, not {value!r}")
    return dict(given)
