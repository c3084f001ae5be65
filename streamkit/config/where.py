"""What a `where` condition compares: text as it is spelt, and numbers however they are spelt."""

import re

from streamkit.api import Read
from streamkit.config.sections import Choice, Range

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


def numbers_among(choices: list[Choice]) -> list[float]:
    """`007` is no number, and neither is an identifier too long for a float to tell from its neighbours."""
    numbers = (float(choice) for choice in choices if isinstance(choice, str) and _NUMBER.fullmatch(choice))
    return [number for number in numbers if abs(number) < 2**53]


def condition_reads(field: str, condition: Range | list[Choice]) -> list[Read]:
    text, number = Read("where", "text", (field,)), Read("where", "number", (field,))
    if isinstance(condition, Range):
        return [number]
    return [text, number] if numbers_among(condition) else [text]
