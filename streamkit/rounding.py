"""Bounds as people read them: rounded to the side on which they stay true."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def up(value: float | Decimal, digits: int) -> str:
    return _rounded(value, Context(digits, ROUND_CEILING))


def down(value: float | Decimal, digits: int) -> str:
    return _rounded(value, Context(digits, ROUND_FLOOR))


def written(value: float | Decimal) -> Decimal:
    """The number as it is written in the output."""
    return Decimal(str(value))


def _rounded(value: float | Decimal, context: Context) -> str:
    rounded = context.normalize(written(value))
    return f"{rounded:,f}" if -6 < rounded.adjusted() < 12 else f"{rounded:e}"
